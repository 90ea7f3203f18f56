//! `arcprof diff`

use arcprof_profile::formats::native;
use arcprof_profile::{Ending, Profile, Scope, Unit};
use serde_json::{Value, json};

use crate::fixture::*;
use crate::support::Sandbox;

/// The total grows from 1,000 samples to 1,200.
fn before_and_after() -> Sandbox {
    let sandbox = Sandbox::new();
    let stacks = &[(0, "main|slower", 300), (0, "main|same", 600), (0, "main|gone", 100)];
    Recipe { stacks, arcs: &[("main", "slower", 10), ("main", "gone", 1)], ..EMPTY }
        .save(&sandbox, "old");
    let stacks = &[(0, "main|HOSTILE", 10), (0, "main|same", 590), (0, "main|slower", 600)];
    Recipe { stacks, arcs: &[("main", "slower", 25)], ..EMPTY }.save(&sandbox, "new");
    sandbox
}

fn function<'a>(diff: &'a Value, name: &str) -> &'a Value {
    diff["functions"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()
}

#[test]
fn changes_in_time_and_calls_are_told_from_noise() {
    let sandbox = before_and_after();
    let diff = sandbox.json("arcprof diff old new --json");
    assert_eq!(diff["total"]["change_percent"], 20.0);
    assert_eq!(diff["functions"][0]["name"], "slower");
    let facts = |name| {
        let row = function(&diff, name);
        json!([
            row["self"]["change"],
            row["self"]["within_noise"],
            row["old_calls"],
            row["new_calls"],
            row["in_new"]
        ])
    };
    assert_eq!(facts("slower"), json!([0.3, false, 10, 25, true]));
    assert_eq!(facts("same"), json!([-0.01, true, null, null, true]));
    assert_eq!(facts("gone"), json!([-0.1, false, 1, 0, false]));

    let text = sandbox.run("arcprof diff old new").stdout;
    let line = |name: &str| text.lines().find(|line| line.ends_with(name)).unwrap();
    assert!(
        line(" slower").contains("+300 ms (+100%)") && line(" slower").contains("+15"),
        "{text}"
    );
    assert!(
        line(" same").contains("(noise)") && line(&hostile_printed()).contains("(was 0)"),
        "{text}"
    );
}

#[test]
fn the_status_tells_whether_the_total_grew_too_much() {
    let sandbox = before_and_after();
    sandbox.fails("arcprof diff old new --fail-above 19.9", 1, &["more than 19.9%", "+20.0%"]);
    sandbox.run("arcprof diff old new --fail-above 20 && arcprof diff new old --fail-above 0");
    sandbox.fails(
        "mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; arcprof diff old new --json --fail-above 5 >&4",
        1,
        &["more than 5%"],
    );
    sandbox.fails("arcprof diff old new --fail-above nan", 2, &["from 0 up"]);
    Recipe { unit: Unit::Instructions, ..KNOWN }.save(&sandbox, "steps");
    sandbox.fails("arcprof diff old steps", 1, &["steps", "exact instructions", "CPU time"]);
}

#[test]
fn the_flame_graph_shows_what_grew_and_what_vanished() {
    let sandbox = before_and_after();
    let texts = sandbox.json("arcprof diff old new --flamegraph d.svg > /dev/null && python3 $SRC/export/svg_texts.py < d.svg");
    for title in [
        "slower: 300 ms → 600 ms, +100.0%",
        "gone: 100 ms → 0, -100.0%",
        "same: 600 ms → 590 ms, within noise",
    ] {
        assert!(texts.as_array().unwrap().contains(&json!(title)), "{texts}");
    }
}

#[test]
fn functions_are_matched_across_a_rebuild() {
    let sandbox = with_gmon();
    sandbox.run(
        "mv gmon.out old.gmon; (echo 'int moved(int a) { return a * 7; }'; sed 's/i < 30/i < 5/' $SRC/export/calls.c) > edited.c
        gcc -O2 -g -pg edited.c -o prog2 && ./prog2",
    );
    let diff =
        sandbox.json("arcprof diff old.gmon gmon.out --old-binary prog --new-binary prog2 --json");
    let work = function(&diff, "work");
    assert_eq!(
        json!([work["old_calls"], work["new_calls"], work["total_is_estimate"]]),
        json!([40, 15, true])
    );
}

/// Saves 1,000 samples of a whole command that succeeded, after `change`.
fn save_run(sandbox: &Sandbox, name: &str, change: impl FnOnce(&mut Profile)) {
    let mut profile = KNOWN.profile();
    profile.run.set_ending(Ending::Exited(0));
    profile.run.scopes.insert(Scope::default());
    change(&mut profile);
    sandbox.write(name, native::write(&profile).unwrap());
}

#[test]
fn a_gate_refuses_flawed_evidence_on_either_side() {
    let sandbox = Sandbox::new();
    save_run(&sandbox, "good", |_| {});
    sandbox.run("arcprof diff good good --fail-above 0");
    type Flaw = (&'static str, fn(&mut Profile));
    let flaws: [Flaw; 10] = [
        ("unfinished", |it| it.run.set_ending(Ending::Unfinished)),
        ("interrupted", |it| it.run.set_ending(Ending::Interrupted)),
        ("attached process", |it| it.run.set_ending(Ending::ProcessGone)),
        ("--duration", |it| it.run.set_ending(Ending::DurationOver)),
        ("SIGSEGV", |it| it.run.set_ending(Ending::Exited(139))),
        ("2 runs", |it| it.run.endings = [(Ending::Exited(0), 2)].into()),
        ("lost 11 samples", |it| it.run.lost_samples = 11),
        ("of CPU time", |it| it.run.cpu_ns = Some(2_000_000_000)),
        ("empty", |it| (it.samples, it.timeline) = Default::default()),
        ("--delay 2", |it| {
            it.run.scopes = [Scope { delay_ns: 2_000_000_000, ..Scope::default() }].into()
        }),
    ];
    for (reason, flaw) in flaws {
        save_run(&sandbox, "bad", flaw);
        for files in ["good bad", "bad good"] {
            let gate = format!("arcprof diff {files} --json --fail-above 500 --beyond-noise");
            let printed = sandbox.fails(&gate, 1, &["cannot be compared", reason]).stdout;
            let document: Value = serde_json::from_str(&printed).unwrap();
            assert_eq!(
                (&document["failed"], document["obstacles"].as_array().unwrap().len()),
                (&json!(true), 1)
            );
        }
    }
}

#[test]
fn profiles_that_tell_neither_scope_nor_ending_still_compare() {
    let sandbox = Sandbox::new();
    sandbox.run("cp $SRC/../fixtures/native-1.data first; arcprof diff first first --fail-above 0");
    save_run(&sandbox, "new", |_| {});
    KNOWN.save(&sandbox, "old");
    sandbox.fails("arcprof diff old new --fail-above 0", 0, &["old does not tell its scope"]);
}

#[test]
fn a_gate_can_allow_for_noise() {
    // Three standard errors are about 14%.
    let sandbox = before_and_after();
    sandbox.fails("arcprof diff old new --fail-above 10", 1, &["--beyond-noise"]);
    sandbox.fails("arcprof diff old new --fail-above 10 --beyond-noise", 0, &["limit is +24.7%"]);
    let beyond = sandbox.fails("arcprof diff old new --fail-above 5 --beyond-noise", 1, &["5%"]);
    assert!(!beyond.stderr.contains("noise"));
    sandbox.fails("arcprof diff old new --beyond-noise", 2, &["--fail-above"]);
}

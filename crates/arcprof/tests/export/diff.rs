//! `arcprof diff`

use arcprof_profile::Unit;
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

//! Summaries of probed calls, and their place in a profile.

use serde_json::{Value, json};

use crate::built;
use crate::live::{backends, hits};
use crate::support::Sandbox;

const SPEC: &str = "'handle%return kind=request->kind user=request->user'";

fn requests() -> Sandbox {
    built("gcc -O2 -g", "requests.c")
}

/// Each entry's `key` with its calls, in order.
fn calls(entries: &Value, key: &str) -> Value {
    let pair = |it: &Value| json!([it.pointer(key).unwrap(), it["calls"]]);
    let mut pairs = Vec::from_iter(entries.as_array().unwrap().iter().map(pair));
    pairs.sort_by_key(Value::to_string);
    pairs.into()
}

#[track_caller]
fn assert_is_whole(probe: &Value, runs: u64) {
    assert_eq!((&probe["name"], &probe["calls"]), (&json!("handle"), &json!(4000 * runs)));
    let by_caller = json!([["from_batch", 40 * runs], ["from_client", 3960 * runs]]);
    assert_eq!(calls(&probe["callers"], "/name"), by_caller);
    let by_kind = json!([[0, 1960 * runs], [1, 2000 * runs], [2, 40 * runs]]);
    assert_eq!(calls(&probe["groups"], "/values/kind"), by_kind);
    // No call is shorter than the program makes it, however busy the machine.
    for group in probe["groups"].as_array().unwrap() {
        let least = if group["values"]["kind"] == 2 { 4e-3 } else { 50e-6 };
        assert!(group["p50_seconds"].as_f64().unwrap() >= least * 0.98, "{group}");
    }
}

#[test]
fn a_summary_has_every_call_by_value_and_by_caller() {
    let sandbox = requests();
    for backend in backends() {
        let command =
            format!("arcprof probe --json --backend {backend} --by kind {SPEC} -- ./prog");
        assert_is_whole(&sandbox.json(&command)["probes"][0], 1);
    }
    let text = sandbox.run(&format!("arcprof probe --summary {SPEC} -- ./prog")).stdout;
    for word in ["p99", "4,000", "from_batch", "nightly"] {
        assert!(text.contains(word), "no {word} in\n{text}");
    }
}

#[test]
fn inlined_calls_are_not_passed_off_as_timed() {
    let sandbox = built("gcc -O2 -g", "shared_entry.c");
    let summary = sandbox.json("arcprof probe --json --summary outer -- ./prog");
    assert_eq!(summary["probes"][0]["calls"], 4);
    let caveat = summary["caveats"][0]["message"].as_str().unwrap();
    assert!(caveat.starts_with("Inlined calls of outer"), "{caveat}");
    let said = sandbox.run("arcprof probe --slower-than 1s outer -- ./prog").stderr;
    assert!(said.contains("--slower-than passed over 3 hits"), "{said}");
}

#[test]
fn hits_are_chosen_by_value_and_duration_and_have_whole_stacks() {
    let sandbox = requests();
    let chosen = hits(&sandbox, &format!("--where user!=web --stack {SPEC} -- ./prog"));
    assert_eq!(chosen.len(), 40);
    for hit in &chosen {
        let stack = hit["stack"].as_array().unwrap();
        assert_eq!(stack[..3], ["handle", "from_batch", "main"], "{hit}");
        assert_eq!(stack.last().unwrap(), "_start");
    }
    let slow = hits(&sandbox, &format!("--slower-than 3ms {SPEC} -- ./prog"));
    assert_eq!(slow.iter().filter(|hit| hit["args"][0]["value"] == 2).count(), 40);
    assert!(slow.iter().all(|hit| hit["duration_ns"].as_u64().unwrap() > 3_000_000));
}

#[test]
fn samples_carry_the_values_of_the_calls_that_they_fell_in() {
    let sandbox = requests();
    for options in ["", "--no-perf", "--wall", "--calls"] {
        let spec = "'handle%return kind=request->kind'";
        sandbox.run(&format!("arcprof record {options} --probe {spec} -- ./prog"));
        let all = sandbox.report("");
        assert_is_whole(&all.0["probes"][0], 1);
        assert_eq!(all.calls("look_up"), (options == "--calls").then_some(3960));
        let samples = |report: &crate::support::Report, name| {
            report.find(name).map_or(0, |row| row["total_samples"].as_u64().unwrap())
        };
        for (filter, kept, dropped) in
            [("kind=2", "scan_table", "look_up"), ("'kind<2'", "look_up", "scan_table")]
        {
            let report = sandbox.report(&format!("--where {filter}"));
            assert!(samples(&all, kept) > 0, "{options}");
            assert_eq!(samples(&report, kept), samples(&all, kept), "{options} {filter}");
            assert_eq!(samples(&report, dropped) + samples(&report, "tidy_up"), 0, "{options}");
        }
        let slow = sandbox.report("--slower-than 3ms");
        assert_eq!(samples(&slow, "scan_table"), samples(&all, "scan_table"), "{options}");
        assert_eq!(samples(&slow, "tidy_up"), 0);
    }
}

#[test]
fn a_call_that_ends_with_its_process_keeps_its_last_samples() {
    let sandbox = built("gcc -O2 -g", "quitters.c");
    sandbox.run("arcprof record --probe serve -- ./prog");
    let [all, labelled] = ["", "--where probe=serve"]
        .map(|filter| sandbox.report(filter).find("burn").unwrap()["total_samples"].clone());
    assert_eq!(labelled, all);
}

#[test]
fn every_command_knows_the_probes() {
    let sandbox = requests();
    sandbox.run(&format!(
        "for name in one two; do arcprof record -o $name --probe {SPEC} -- ./prog; done
        arcprof merge one two -o both"
    ));
    let probe = &sandbox.report("both").0["probes"][0];
    assert_eq!(probe["calls"], 8000);
    assert_eq!(sandbox.report("both --where kind=2").0["probes"][0]["calls"], 80);
    for (command, wanted) in [
        ("report one --probes", "from_batch"),
        ("report one --by label:user", "<b>nightly"),
        ("diff one two", "handle"),
        ("annotate scan_table one --where kind=2", "BURN(2000000)"),
        ("export one --format firefox -o one.json; gzip -cdf one.json", "nightly"),
    ] {
        let text = sandbox.run(&format!("arcprof {command}")).stdout;
        assert!(text.contains(wanted), "`{command}` lacks {wanted}:\n{text}");
    }
    let folded = sandbox
        .run("arcprof export one --format folded --where kind=2 -o folded; cat folded")
        .stdout;
    assert!(folded.contains("scan_table") && !folded.contains("look_up"), "{folded}");
    sandbox.run("arcprof export one --format pprof -o one.pb.gz");
    let exported = sandbox.report("one.pb.gz --where kind=2");
    assert!(exported.find("scan_table").is_some() && exported.find("look_up").is_none());
}

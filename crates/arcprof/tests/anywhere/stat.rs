//! `stat` and `list`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::rig::*;
use crate::support::*;

/// The count of each event in the output of `-x,`.
fn counts(text: &str) -> BTreeMap<String, Option<f64>> {
    let lines = text.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    let count = |line: &str| {
        let fields: Vec<_> = line.split(',').collect();
        (fields[2].trim_end_matches(":u").to_owned(), fields[0].parse().ok())
    };
    lines.map(count).collect()
}

/// `pair 3000` uses 0.3 s in three threads, and faults a little more than those pages in.
#[track_caller]
fn assert_whole_pair(text: &str) {
    let counts = counts(text);
    assert!((270.0..600.0).contains(&counts["task-clock"].unwrap()), "{text}");
    assert!((3000.0..3600.0).contains(&counts["page-faults"].unwrap()), "{text}");
}

#[test]
fn a_command_is_counted_with_or_without_perf_events_and_its_status_passes_through() {
    let sandbox = built("pair confine", "");
    for wrapper in ["", "./confine both"] {
        let script = format!("{wrapper} arcprof stat -x, ./pair 3000 </dev/null");
        let outcome = sandbox.fails(&as_user(&script), 5, &["CPUs utilized"]);
        assert!(outcome.stdout.starts_with("ready"));
        assert_whole_pair(&outcome.stderr);
        // Without the right to see the kernel, its counter would read 0.
        assert!(counts(&outcome.stderr)["context-switches"] >= Some(1.0), "{outcome:?}");
        if !wrapper.is_empty() {
            assert!(outcome.stderr.contains("<not supported>,,cycles,"), "{outcome:?}");
            assert!(outcome.stderr.contains("# Perf events were refused"), "{outcome:?}");
        }
    }
    let words =
        ["counter stats for 'sh -c", "msec task-clock", "seconds time elapsed", "seconds sys"];
    sandbox.fails("arcprof stat -d -- sh -c 'kill -TERM $$'", 143, &words);
    sandbox.fails("arcprof stat ./missing", 1, &["cannot run ./missing"]);
    sandbox.fails("arcprof stat -e nonsense true", 2, &["arcprof list"]);
}

#[test]
fn the_counts_and_fields_are_those_of_perf() {
    if !has_tools(&["perf"]) || !is_root() {
        return;
    }
    let sandbox = built("pair", "");
    let run = |tool: &str, flags: &str| {
        let script = format!(
            "{tool} stat {flags} -e faults,minor-faults,cycles -- ./pair 3000 </dev/null || true"
        );
        sandbox.run(&script).stderr
    };
    for flags in ["-x,", "-x, -i", "-x, -r 2"] {
        let (ours, theirs) = (run("arcprof", flags), run("perf", flags));
        let widths = |text: &str| Vec::from_iter(text.lines().map(|it| it.split(',').count()));
        assert_eq!(widths(&ours), widths(&theirs), "{ours}{theirs}");
        let (ours, theirs) = (counts(&ours), counts(&theirs));
        assert_near(ours["faults"].unwrap(), theirs["faults"].unwrap(), 40.0);
        assert_eq!(ours["cycles"].is_some(), theirs["cycles"].is_some());
    }
    let first: Value =
        serde_json::from_str(run("arcprof", "--json").lines().next().unwrap()).unwrap();
    assert_eq!((&first["event"], &first["pcnt-running"]), (&"faults".into(), &100.0.into()));
    assert_near(first["counter-value"].as_str().unwrap().parse().unwrap(), 3200.0, 200.0);
}

#[test]
fn running_processes_and_threads_are_counted() {
    let sandbox = built("pair", "");
    let count = |target: &dyn Fn([u32; 3]) -> String| {
        let (mut process, ids) = pair(&sandbox);
        let script = format!(
            r#"exec arcprof stat -x, -o counts {} -- sh -c "echo started; exec sleep 1000""#,
            target(ids)
        );
        let mut counter = Background::until(&sandbox, &as_user(&script), "started");
        assert_eq!((process.finish(), counter.finish()), (Some(5), Some(0)));
        sandbox.run("cat counts").stdout
    };
    if samplers().len() == 2 {
        assert_whole_pair(&count(&|[pid, _, child]| format!("-p {pid},{child}")));
        let thread = counts(&count(&|[_, second, _]| format!("-t {second}")));
        assert!((95.0..200.0).contains(&thread["task-clock"].unwrap()), "{thread:?}");
        assert!(thread["page-faults"].unwrap() < 100.0, "{thread:?}");
    }
}

#[test]
fn a_running_process_is_counted_where_perf_events_are_refused() {
    let sandbox = built("pair confine", "");
    sandbox.run("mkfifo go ended");
    let script = "echo ready; cat go; ./pair 3000 </dev/null || true; echo >ended; cat; true";
    let process = Background::until(&sandbox, script, "ready");
    let pid = process.0.id();
    let stat = format!("./confine both arcprof stat -x, -p {pid} -- sh -c 'echo >go; cat ended'");
    let counts = counts(&sandbox.run(&stat).stderr);
    assert!((250.0..700.0).contains(&counts["task-clock"].unwrap()), "{counts:?}");
    assert!((3000.0..4500.0).contains(&counts["page-faults"].unwrap()), "{counts:?}");
    assert_eq!(counts["context-switches"], None);
}

#[test]
fn intervals_add_up_to_the_whole() {
    let sandbox = built("pair", "");
    let text =
        sandbox.fails("arcprof stat -I 20 -x, -e faults ./pair 3000 </dev/null", 5, &[]).stderr;
    let faults = text.lines().filter_map(|line| line.split(',').nth(1)?.parse::<f64>().ok());
    assert_near(faults.sum(), 3300.0, 300.0);
}

#[test]
fn each_repetition_starts_as_the_first_did() {
    let sandbox = Sandbox::new();
    sandbox.write("show", "grep -E 'SigIgn|SigBlk' /proc/self/status; ulimit -n; ls /proc/self/fd");
    let setting = "trap '' INT USR1; ulimit -Sn 40";
    let plain = sandbox.run(&format!("{setting}; sh show")).stdout;
    let repeated = sandbox.run(&format!("{setting}; arcprof stat -r 3 sh show"));
    assert_eq!(repeated.stdout, plain.repeat(3));
    assert!(repeated.stderr.contains("(3 runs)") && repeated.stderr.contains("+-"));
    sandbox.run("ulimit -n 40; arcprof stat -n -r 50 true");
    sandbox.fails("arcprof stat -r 2 mkdir once", 1, &["(2 runs)"]);
}

#[test]
fn a_repetition_that_is_interrupted_is_in_no_mean() {
    let sandbox = Sandbox::new();
    sandbox.write("run", "echo >> runs; [ $(wc -l < runs) -lt 3 ] || kill $PPID");
    let text = sandbox.run("arcprof stat -n -r 5 sh run").stderr;
    assert!(text.contains("(2 runs)"), "{text}");
}

#[test]
fn intervals_reach_their_file_while_the_command_runs() {
    let wait = "until grep -qs task-clock load; do sleep 0.01; done";
    Sandbox::new()
        .run(&format!("arcprof stat -I 10 -e task-clock -o load timeout 60 sh -c '{wait}'"));
}

#[test]
fn counts_replace_or_join_only_other_counts() {
    let sandbox = Sandbox::new();
    let stat = "arcprof stat -e task-clock";
    sandbox.run(&format!(
        "{stat} -o counts true; {stat} -o counts true; {stat} --append -o counts true"
    ));
    assert_eq!(sandbox.run("grep -c msec counts").stdout, "2\n");
    sandbox.write("notes", "mine\n");
    sandbox.fails(&format!("{stat} -o notes touch ran"), 1, &["notes"]);
    assert!(sandbox.files("ran").is_empty());
}

#[test]
fn a_tracepoint_counts_each_system_call() {
    let sandbox = Sandbox::new();
    let event = "syscalls:sys_enter_write";
    if !is_root() || !available(sandbox.try_run(&format!("arcprof list {event}")).code == 0, event)
    {
        return;
    }
    let copy = "dd if=/dev/zero of=/dev/null count=23 status=none";
    let text = sandbox.run(&format!("arcprof stat -x, -e {event} {copy}")).stderr;
    assert_eq!(counts(&text)[event], Some(23.0));
    sandbox.run(&format!("arcprof record -c 1 -e {event} {copy}"));
    let report = sandbox.report("");
    assert_eq!(report.summary("samples"), 23.0);
}

#[test]
fn the_events_that_are_listed_can_be_counted_and_no_others() {
    let sandbox = built("confine", "");
    for wrapper in ["", "./confine both"] {
        let all = sandbox.json(&as_user(&format!("{wrapper} arcprof list --all --json")));
        for events in all.as_array().unwrap().chunks(30) {
            let names = Vec::from_iter(events.iter().map(|it| it["name"].as_str().unwrap()));
            let script = format!("{wrapper} arcprof stat -x, -e {} true", names.join(","));
            let text = sandbox.run(&as_user(&script)).stderr;
            let counted =
                text.lines().take(names.len()).map(|it| !it.starts_with("<not supported>"));
            assert!(counted.eq(events.iter().map(|it| it["can_count"] == true)), "{text}");
        }
    }
    let software = sandbox.run("arcprof list sw").stdout;
    assert!(software.contains("page-faults OR faults") && !software.contains("Hardware"));
    assert_eq!(sandbox.run("arcprof list 'm??or-faults'").stdout.lines().count(), 2);
    sandbox.fails("arcprof list nonsense", 1, &["no event fits"]);
}

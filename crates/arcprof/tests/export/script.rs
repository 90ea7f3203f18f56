//! `script`, compared with perf's and read by the readers of perf's.

use std::collections::BTreeMap;

use serde_json::json;

use crate::consumers::firefox_answers;
use crate::fixture::*;
use crate::support::{Sandbox, has_tools, is_root};

#[test]
fn the_fields_can_be_chosen() {
    let sandbox = known();
    let first = |flags: &str| {
        let text = sandbox.run(&format!("arcprof script --from 0.301 --to 0.302 {flags}")).stdout;
        Vec::from_iter(text.split_whitespace()).join(" ")
    };
    let frames = "13aa work (/nowhere/prog) 121b parse (/nowhere/prog) 11a5 main (/nowhere/prog)";
    assert_eq!(first(""), format!("first 100 0.301000: 1000000 cpu-clock: {frames}"));
    assert_eq!(
        first("-F +pid,-period,-ip,-dso --max-stack 2"),
        "first 100/100 0.301000: cpu-clock: work parse"
    );
    assert_eq!(
        first("-F time,sym,dso,srcline --ns --inline -G"),
        "0.301000000: step (inlined) prog.c:3"
    );
    assert_eq!(first("-F tid"), "100");
    sandbox.fails("arcprof script -F brstack", 2, &["brstack", "srcline"]);
    sandbox.run("for _ in 1 2; do arcprof export --format perf-script -o text; done; arcprof script | cmp - text");
}

#[test]
fn rows_without_times_keep_their_shares_and_say_that_their_times_are_made_up() {
    let sandbox = Sandbox::new();
    sandbox.write("few", "main;(anonymous namespace)::f 3\nmain 1\n");
    let few = sandbox.fails("arcprof script few", 0, &["made up"]).stdout;
    assert_eq!([" samples: \n", " {anonymous}::f "].map(|it| few.matches(it).count()), [4, 3]);
    sandbox.write("many", "main 1000000000000\n");
    let many = sandbox.fails("arcprof script many", 0, &["written once"]).stdout;
    assert!(many.contains(" 1000000000000 samples:") && many.lines().count() == 3, "{many}");
}

#[test]
fn a_recording_of_perfs_has_the_samples_that_perf_prints() {
    if !has_tools(&["perf"]) || !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -g -pthread $SRC/anywhere/pair.c -o pair
        perf record -q -N -e cpu-clock:u -F 500 -o perf.data ./pair </dev/null || true",
    );
    let samples = |tool: &str| {
        let script = format!("{tool} script -i perf.data -G -F pid,tid,period,event,ip,sym,symoff");
        let mut samples = BTreeMap::<_, u32>::new();
        for line in sandbox.run(&script).stdout.lines() {
            // perf prints run-time addresses.
            let [task, period, event, _, symbol] = line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                continue;
            };
            if ["left+", "right+", "in_child+"].iter().any(|name| symbol.starts_with(name)) {
                *samples.entry([task, period, event, symbol].join(" ")).or_default() += 1;
            }
        }
        samples
    };
    let theirs = samples("perf");
    assert!(theirs.len() >= 3, "{theirs:?}");
    assert_eq!(samples("arcprof"), theirs);
}

#[test]
fn speedscope_reads_it() {
    if !has_tools(&["chromium", "node24"]) || !has_npm_packages() {
        return;
    }
    let threads =
        known().json("arcprof script > perf.txt && node24 $SRC/export/speedscope.js perf.txt 2");
    let share = |name: &str| threads[0][name][0].as_str().unwrap().rsplit(' ').next().unwrap();
    assert_eq!(["main", "parse", "draw"].map(share), ["(100%)", "(50%)", "(44%)"], "{threads}");
    assert_eq!(threads[1]["work"][0], json!("199.00ms (100%)"));
}

#[test]
fn the_firefox_profiler_reads_it() {
    if !has_tools(&["node24"]) || !has_npm_packages() {
        return;
    }
    let sandbox = known();
    sandbox.run("arcprof script --header -F +pid > perf.txt");
    let answers = firefox_answers(
        &sandbox,
        "perf.txt",
        "pq thread functions --json --session test --thread t-0",
    );
    assert_eq!(answers[0]["threadCount"], 2);
    let rows = answers[1]["functions"].as_array().unwrap();
    let samples = |name: &str| {
        let row = rows.iter().find(|row| row["name"] == name).expect(name);
        ["selfSamples", "totalSamples"].map(|field| row[field].as_u64().unwrap())
    };
    assert_eq!(["main", "work", &hostile_printed()].map(samples), [[0, 800], [400, 500], [50, 50]]);
}

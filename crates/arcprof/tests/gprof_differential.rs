//! `arcprof gprof` against GNU gprof on generated call graphs.
//!
//! The functions fill whole buckets, so none of gprof's bugs applies and every byte must agree.
#![cfg(target_arch = "x86_64")]

mod gmon_support;
mod support;

use std::ops::Range;

use gmon_support::*;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use support::*;

const FUNCTIONS: usize = 24;

fn names() -> Vec<String> {
    let name = |index| match index % 6 {
        _ if index == 0 => "main".to_owned(),
        1 => format!("_under{index}"),
        2 => format!("f{index}_static"),
        3 => format!("_Z2f{}i", (b'a' + index as u8) as char),
        _ => format!("f{index}"),
    };
    (0..FUNCTIONS).map(name).collect()
}

/// `arcs` are (caller, callee, count), by index.
fn gmon(code: &Range<u64>, samples: &[u16], arcs: &[(usize, usize, u32)]) -> Vec<u8> {
    let start = |index: usize| code.start + FUNCTION_SIZE * index as u64;
    let samples: Vec<_> =
        samples.iter().enumerate().map(|(index, &count)| (start(index) + 12, count)).collect();
    let file = Gmon::new().histogram(code.clone(), 4, 100, &samples);
    let add = |file: Gmon, &(caller, callee, count): &(usize, usize, u32)| {
        file.arc(start(caller) + AFTER_CALL, start(callee) + AFTER_MCOUNT, count)
    };
    arcs.iter().fold(file, add).0
}

/// Options, with `F` and `G` standing for two functions.
const OPTIONS: [&str; 22] = [
    "",
    "-z",
    "-T",
    "-w 50",
    "--no-demangle",
    "-p",
    "-P",
    "-Q",
    "-pF -pG",
    "-PF -q",
    "-qF",
    "-QF",
    "-qF -QG",
    "-e F",
    "-E F",
    "-f F",
    "-F F",
    "-n F",
    "-N F",
    "-k F/G -k /G",
    "-qF/ -p",
    "-C -z",
];

#[test]
fn reports_are_the_same_byte_for_byte() {
    if !has_tools(&["gprof"]) {
        return;
    }
    let (sandbox, names) = (Sandbox::new(), names());
    let code = assemble(&sandbox, &names);
    // Small numbers make ties, and each function is reached from an earlier one, as in a real run.
    let count = || prop_oneof![1..3u32, 1..100_000u32];
    let samples = prop::collection::vec(prop_oneof![Just(0u16), 0..3u16, 0..5000u16], FUNCTIONS);
    let tree: Vec<_> = (1..FUNCTIONS).map(|callee| (0..callee, Just(callee), count())).collect();
    let others = prop::collection::vec((0..FUNCTIONS, 1..FUNCTIONS, count()), 0..30);
    let arcs = (tree, others).prop_map(|(tree, others)| [tree, others].concat()).prop_shuffle();
    let case = (samples, arcs, prop::sample::select(&OPTIONS[1..]), 0..FUNCTIONS, 0..FUNCTIONS);

    let config = ProptestConfig {
        cases: 120,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(config).run(&case, |(samples, arcs, options, f, g)| {
        sandbox.write("gmon.out", gmon(&code, &samples, &arcs));
        let options = options
            .replace("-F", "-%")
            .replace('F', &names[f])
            .replace('G', &names[g])
            .replace('%', "F");
        for options in [OPTIONS[0], &options] {
            let script = format!(
                "diff <(LC_ALL=C gprof -b {options} prog) <(arcprof gprof -b {options} prog)"
            );
            let outcome = sandbox.try_run(&script);
            prop_assert!(outcome.code == 0, "{script}\n{}{}", outcome.stdout, outcome.stderr);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(
        Columns::parse(&sandbox.run("arcprof gprof -b prog").stdout).calls.len(),
        FUNCTIONS - 1
    );
}

#[test]
fn a_cycle_through_main_keeps_its_entry() {
    let (sandbox, names) = (Sandbox::new(), names());
    let code = assemble(&sandbox, &names);
    sandbox.write("gmon.out", gmon(&code, &[100, 0, 0, 0, 300], &[(0, 4, 2), (4, 0, 1)]));
    let columns = Columns::parse(&sandbox.run("arcprof gprof -b prog").stdout);
    assert_eq!(columns.totals["<cycle 1 as a whole>"], 4.0);
}

#[test]
fn a_very_deep_chain_overflows_no_stack() {
    const DEPTH: u64 = 200_000;
    let sandbox = Sandbox::new();
    let start = |index: u64| 0x1000 + 16 * index;
    let listing: String =
        (0..DEPTH).map(|index| format!("{:016x} T f{index}\n", start(index))).collect();
    sandbox.write("listing", listing);
    let file = Gmon::new().histogram(start(0)..start(DEPTH), 4, 100, &[(start(DEPTH - 1), 700)]);
    let chain =
        (1..DEPTH).fold(file, |file, index| file.arc(start(index - 1) + 9, start(index) + 4, 1));
    sandbox.write("gmon.out", chain.0);
    let last = sandbox.run("arcprof gprof -bq -S listing gmon.out | grep '^\\[.* f0 '").stdout;
    assert_eq!(last, "[200000] 100.0    0.00    7.00                 f0 [200000]\n");
}

//! What the tests of patching on both architectures have in common.

use std::collections::BTreeMap;

use crate::support::Report;

/// The counted calls of the functions in `module`, by caller and callee.
pub fn arcs_into(report: &Report, module: &str) -> BTreeMap<(String, String), u64> {
    let arcs = report.0["arcs"].as_array().unwrap().iter();
    let counted = arcs.filter(|arc| arc["callee_module"] == module).filter_map(|arc| {
        let name = |end: &str| arc[end].as_str().unwrap_or_default().to_owned();
        Some(((name("caller"), name("callee")), arc["calls"].as_u64()?))
    });
    counted.collect()
}

/// What the caveats of this kind say.
pub fn caveats(report: &Report, kind: &str) -> Vec<String> {
    let all = report.0["summary"]["caveats"].as_array().unwrap().iter();
    all.filter(|it| it["kind"] == kind).map(|it| it["message"].as_str().unwrap().into()).collect()
}

/// Checks a recording of shapes.c, whose callees are in `module`.
#[track_caller]
pub fn assert_counts_shapes(report: &Report, module: &str, build: &str) {
    let from_main = [
        "one_byte",
        "reads_global",
        "loops_to_entry",
        "loops_to_second_byte",
        "loops_within_the_patch",
        "loops_through_a_table",
        "calls_at_once",
        "calls_its_argument",
        "jumps_short",
        "jumps_if_odd",
        "jumps_to_its_argument",
        "jumps_to_a_caller",
        "keeps_registers",
        "has_no_padding",
        "has_one_byte_only",
    ];
    let others = [
        ("calls_at_once", "return_address", 1000),
        ("calls_its_argument", "increment", 2000),
        ("jumps_short", "short_target", 1000),
        ("short_target", "increment", 1000),
        ("jumps_if_odd", "increment", 500),
        ("jumps_to_its_argument", "increment", 1000),
        ("jumps_to_a_caller", "calls_its_argument", 1000),
        ("keeps_registers", "increment", 1000),
        ("keeps_registers", "adds_the_carry", 1000),
    ];
    let expected = from_main.map(|callee| ("main", callee, 1000)).into_iter().chain(others);
    let expected: BTreeMap<_, _> = expected
        .map(|(caller, callee, calls)| ((caller.to_owned(), callee.to_owned()), calls))
        .collect();
    let mut found = arcs_into(report, module);
    found.retain(|(caller, callee), _| {
        caller == "main" || expected.keys().any(|it| it.1 == *callee)
    });
    assert_eq!(found, expected, "{build}");
    let [uncounted] = &caveats(report, "functions_uncounted")[..] else { panic!("{build}") };
    assert!(uncounted.contains("has_no_room"), "{uncounted}");
}

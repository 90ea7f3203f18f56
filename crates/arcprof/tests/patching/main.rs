//! `record --calls`, which counts calls by patching the program.
#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
mod support;

mod exact;
mod harmless;
mod probed;
mod running;
mod time;

use std::collections::BTreeMap;

use support::Report;

/// The two samplers, of which the second traces the program itself.
const SAMPLERS: [&str; 2] = ["", "--no-perf"];

/// The counted calls of the functions in `module`, by caller and callee.
fn arcs_into(report: &Report, module: &str) -> BTreeMap<(String, String), u64> {
    let arcs = report.0["arcs"].as_array().unwrap().iter();
    let counted = arcs.filter(|arc| arc["callee_module"] == module).filter_map(|arc| {
        let name = |end: &str| arc[end].as_str().unwrap_or_default().to_owned();
        Some(((name("caller"), name("callee")), arc["calls"].as_u64()?))
    });
    counted.collect()
}

/// What the caveats of this kind say.
fn caveats(report: &Report, kind: &str) -> Vec<String> {
    let all = report.0["summary"]["caveats"].as_array().unwrap().iter();
    all.filter(|it| it["kind"] == kind).map(|it| it["message"].as_str().unwrap().into()).collect()
}

//! The probed calls, apart by thread, caller and labels, for the page to add up.

use arcprof_profile::text::printable;
use arcprof_profile::*;
use arcprof_report::{FIGURE_HEADINGS, INFLATED};
use serde::Serialize;

use crate::labels::LabelSets;
use crate::threads::Tracks;

#[derive(Serialize)]
pub struct Probes {
    headings: [&'static str; FIGURE_HEADINGS.len()],
    footnote: &'static str,
    calls: Vec<Calls>,
}

#[derive(Serialize)]
struct Calls {
    probe: String,
    thread: usize,
    caller: Option<usize>,
    labels: usize,
    /// The nanoseconds that stand for each bucket, and its calls.
    buckets: Vec<(u64, u64)>,
    total: u64,
    longest: u64,
    overhead: u64,
    untimed: u64,
    unfinished: u64,
    lost: u64,
}

pub fn probes(profile: &Profile, tracks: &Tracks) -> Probes {
    let calls = profile.timed_calls.iter().map(|calls| {
        let &CallFigures { ref durations, overhead_ns, untimed, unfinished, lost } = &calls.figures;
        let buckets = durations.buckets.iter();
        Calls {
            probe: printable(&calls.probe).into(),
            thread: tracks.of(calls.thread),
            caller: calls.site.map(|site| profile.locations[site].frame.function.index()),
            labels: LabelSets::index_of(calls.labels),
            buckets: buckets.map(|(&least, &calls)| (Durations::rounded(least), calls)).collect(),
            total: durations.total_ns,
            longest: durations.longest_ns,
            overhead: overhead_ns,
            untimed,
            unfinished,
            lost,
        }
    });
    Probes { headings: FIGURE_HEADINGS, footnote: INFLATED, calls: calls.collect() }
}

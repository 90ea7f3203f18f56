//! The figures of each probe: in all, by values and by caller.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::*;

pub struct ProbeSummary<'a> {
    pub name: &'a str,
    pub all: CallFigures,
    /// In these three the most time comes first.
    pub groups: Vec<(&'a Labels, CallFigures)>,
    pub callers: Vec<(&'a Function, CallFigures)>,
    pub slowest: Vec<&'a SlowCall>,
}

#[derive(Default)]
struct Sums<'a> {
    all: CallFigures,
    groups: BTreeMap<&'a Labels, CallFigures>,
    callers: BTreeMap<FunctionId, CallFigures>,
}

/// The probe with the most time comes first.
pub fn probe_summaries(profile: &Profile) -> Vec<ProbeSummary<'_>> {
    let mut probes: BTreeMap<&str, Sums> = BTreeMap::new();
    for TimedCalls { probe, site, labels, figures, .. } in &profile.timed_calls {
        let sums = probes.entry(probe).or_default();
        sums.all.merge(figures);
        if let Some(labels) = labels {
            sums.groups.entry(&profile.labels[*labels]).or_default().merge(figures);
        }
        if let Some(site) = site {
            sums.callers.entry(profile.locations[*site].frame.function).or_default().merge(figures);
        }
    }
    let mut slow_calls: BTreeMap<&str, Vec<&SlowCall>> = BTreeMap::new();
    profile
        .slow_calls
        .iter()
        .for_each(|call| slow_calls.entry(&call.probe).or_default().push(call));
    let summaries = probes.into_iter().map(|(name, Sums { all, groups, callers })| {
        let callers = callers.into_iter().map(|(id, figures)| (&profile.functions[id], figures));
        let mut slowest = slow_calls.remove(name).unwrap_or_default();
        slowest.sort_by_key(|call| Reverse(call.duration_ns));
        ProbeSummary { name, all, groups: by_time(groups), callers: by_time(callers), slowest }
    });
    let mut summaries: Vec<_> = summaries.collect();
    summaries.sort_by_cached_key(|summary| rank(&summary.all));
    summaries
}

fn by_time<T>(rows: impl IntoIterator<Item = (T, CallFigures)>) -> Vec<(T, CallFigures)> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|(_, figures)| rank(figures));
    rows
}

fn rank(figures: &CallFigures) -> Reverse<(u64, u64)> {
    Reverse((figures.durations.total_ns, figures.calls()))
}

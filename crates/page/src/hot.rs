//! Chooses the functions whose code the page holds.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use arcprof_profile::analysis::{Flat, Grouping};
use arcprof_profile::*;
use rustc_hash::FxHashMap;

/// For each event, how many are chosen for their own time, and how many more for their total.
const BY_OWN: usize = 40;
const BY_TOTAL: usize = 20;
const INLINED: usize = 15;
/// How many more for leading a slice, and how many of each slice.
const LEADERS: usize = 60;
const LEADERS_OF_A_SLICE: usize = 3;
const PERIODS: u64 = 32;

/// The most wanted first: those of `first`, of the other `metrics`, and of slices.
pub fn hot_functions(profile: &Profile, first: MetricId, metrics: &[MetricId]) -> Vec<FunctionId> {
    let others = metrics.iter().filter(|&&id| id != first && profile.metrics[id].parts.is_none());
    let mut seen = BTreeSet::new();
    let mut is_new = |&id: &FunctionId| profile.functions[id].module.is_some() && seen.insert(id);
    let of_events = [&first].into_iter().chain(others).flat_map(|&id| of_event(profile, id));
    let mut functions: Vec<_> = of_events.filter(&mut is_new).collect();
    functions.extend(leaders(profile).into_iter().filter(is_new).take(LEADERS));
    functions
}

fn of_event(profile: &Profile, metric: MetricId) -> Vec<FunctionId> {
    let hottest = |grouping| -> Vec<(FunctionId, u64)> {
        let flat = Flat::new(profile, metric, grouping);
        let rows = flat.hottest(profile).into_iter();
        let rows =
            rows.filter_map(|id| Some((flat.group(id).function()?, flat.rows[id].total.weight)));
        let is_wanted = |function: &Function| {
            function.module.is_some()
                && (function.kind == FunctionKind::Inlined) == (grouping == Grouping::Inline)
        };
        rows.filter(|&(id, _)| is_wanted(&profile.functions[id])).collect()
    };
    if profile.modules.is_empty() {
        return Vec::new();
    }
    let mut functions = hottest(Grouping::Function);
    let by_own = functions.len().min(BY_OWN);
    functions[by_own..].sort_by_key(|&(_, total)| Reverse(total));
    functions.truncate(BY_OWN + BY_TOTAL);
    if profile.metrics[metric].has_stacks {
        functions.extend(hottest(Grouping::Inline).into_iter().take(INLINED));
    }
    functions.into_iter().map(|(id, _)| id).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Slice<'a> {
    Thread(ThreadId),
    Label(&'a (String, LabelValue)),
    Period(u64),
}

/// The functions with the most samples of a thread, a label or a part of the run.
fn leaders(profile: &Profile) -> Vec<FunctionId> {
    let mut counts: FxHashMap<(Slice, FunctionId), u64> = FxHashMap::default();
    let mut add = |slice, sample: &Sample, samples| {
        let function = profile.locations[profile.stacks[sample.stack].location].frame.function;
        let sum = counts.entry((slice, function)).or_default();
        *sum = sum.saturating_add(samples);
    };
    for sample in profile.samples.rows() {
        let labels = sample.labels.into_iter().flat_map(|id| &profile.labels[id]);
        for slice in labels.map(Slice::Label).chain([Slice::Thread(sample.thread)]) {
            add(slice, sample, sample.amount.samples);
        }
    }
    let period = profile.timeline.last().map_or(0, |last| last.microseconds) / PERIODS + 1;
    for moment in &profile.timeline {
        add(Slice::Period(moment.microseconds / period), &profile.samples[moment.sample], 1);
    }
    let mut counts: Vec<_> =
        counts.into_iter().map(|((slice, id), sum)| (slice, Reverse(sum), id)).collect();
    counts.sort_unstable();
    let slices = counts.chunk_by(|a, b| a.0 == b.0);
    let mut leaders: Vec<_> = slices.flat_map(|it| it.iter().take(LEADERS_OF_A_SLICE)).collect();
    leaders.sort_by_key(|&&(_, samples, _)| samples);
    leaders.into_iter().map(|&(_, _, id)| id).collect()
}

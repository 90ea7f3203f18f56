//! Keeps the samples of chosen threads, whose stacks pass through or avoid chosen functions, or that
//! have chosen labels.

use std::collections::BTreeSet;

use regex::Regex;

use super::{LabelTest, Tasks};
use crate::names::{Fit, Pattern};
use crate::*;

/// Each is tried on every thread or set of labels.
const MOST_CONDITIONS: usize = 1000;
/// Of a thread or process. The kernel keeps 15.
const LONGEST_TASK_NAME: usize = 256;

/// A function matches by the regular expression, or by being what its text names.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub tasks: Tasks,
    /// Keep only the stacks that hold a matching function.
    pub focus: Option<Regex>,
    /// Drop the stacks that hold a matching function.
    pub ignore: Option<Regex>,
    /// All must hold.
    pub tests: Vec<LabelTest>,
    /// Keep only what happened in probed calls that took more nanoseconds.
    pub slower_than: Option<u64>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && !self.chooses_stacks()
    }

    fn chooses_stacks(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some() || self.needs_labels()
    }

    pub(super) fn needs_labels(&self) -> bool {
        !self.tests.is_empty() || self.slower_than.is_some()
    }

    /// Fails if it is past a limit, which takes no profile to tell.
    pub fn check_size(&self) -> Result<(), String> {
        let mut names = self.tasks.threads.iter().chain(&self.tasks.processes);
        if names.clone().count() + self.tests.len() > MOST_CONDITIONS {
            let most = text::count(MOST_CONDITIONS as u64);
            return Err(format!(
                "--thread, --process and --where are given over {most} times; use a glob or a range of values"
            ));
        }
        match names.any(|name| name.len() > LONGEST_TASK_NAME) {
            true => Err(format!(
                "a name for --thread or --process is over {LONGEST_TASK_NAME} bytes long; shorten it"
            )),
            false => Ok(()),
        }
    }

    /// Fails if the profile lacks what a test is about, so that a slip does not read as no time.
    pub fn check(&self, profile: &Profile, metric: MetricId) -> Result<(), String> {
        self.tasks.check(profile)?;
        let has_durations = !profile.timed_calls.is_empty()
            || profile.labels.rows().iter().any(|labels| call_durations(labels).next().is_some());
        if self.slower_than.is_some() && !has_durations {
            return Err("the profile has no probed calls, which --slower-than needs; \
                record it with --probe 'FUNCTION%return'"
                .into());
        }
        self.tests.iter().try_for_each(|test| require_label(profile, &test.key))?;
        let metric = &profile.metrics[metric];
        match Intercepted::of(metric).is_some() && self.misses_intercepts(profile) {
            true => Err(format!(
                "the samples of `{}` lack the labels of probed calls, which this filter needs; \
                choose them with --focus FUNCTION",
                metric.name
            )),
            false => Ok(()),
        }
    }

    /// Whether it drops all allocations and waits for locks, for want of a label that is not theirs.
    fn misses_intercepts(&self, profile: &Profile) -> bool {
        let is_intercepted = profile.metrics.map(|metric| Intercepted::of(metric).is_some());
        let samples = profile.samples.rows().iter().filter(|it| is_intercepted[it.metric]);
        let ids = BTreeSet::from_iter(samples.map(|it| it.labels));
        let sets = || ids.iter().flatten().map(|&id| &profile.labels[id]);
        let keys = sets().flatten().map(|(key, _)| key.as_str());
        let keys = BTreeSet::from_iter(keys.chain([Intercepted::LOCK, Intercepted::VIA]));
        let lacks_key = self.tests.iter().any(|test| !keys.contains(test.key.as_str()));
        let lacks_times =
            self.slower_than.is_some() && sets().flat_map(call_durations).count() == 0;
        !ids.is_empty() && (lacks_key || lacks_times)
    }

    fn passes(&self, labels: &Labels) -> bool {
        self.tests.iter().all(|test| test.holds_for(labels))
    }

    fn choose_probed_calls(&self, profile: &mut Profile) {
        let Profile { labels, timed_calls, slow_calls, .. } = profile;
        let passes = |probe: &str, id: Option<LabelsId>, nanoseconds| {
            let mut labels = id.map(|id| labels[id].clone()).unwrap_or_default();
            labels.extend(labels_of_call(probe, nanoseconds));
            self.passes(&labels)
        };
        let is_slow = |nanoseconds| self.slower_than.is_none_or(|least| nanoseconds > least);
        slow_calls
            .retain(|it| is_slow(it.duration_ns) && passes(&it.probe, it.labels, it.duration_ns));
        timed_calls.retain_mut(|TimedCalls { probe, labels, figures, .. }| {
            let is_about_time = |test: &LabelTest| test.key == labels_of_call(probe, 0)[1].0;
            if self.slower_than.is_none() && !self.tests.iter().any(is_about_time) {
                return passes(probe, *labels, 0);
            }
            let durations = figures.durations.only(|it| is_slow(it) && passes(probe, *labels, it));
            let overhead_ns = (figures.overhead_ns / figures.durations.calls().max(1))
                .saturating_mul(durations.calls());
            *figures = CallFigures { durations, overhead_ns, ..CallFigures::default() };
            figures.calls() > 0
        });
    }

    /// A function that stays keeps all its calls, since calls are not counted by stack.
    /// The profile gains a caveat that says how much of `metric` is left.
    pub fn apply(&self, mut profile: Profile, metric: MetricId) -> Profile {
        if self.is_empty() {
            return profile;
        }
        let before = profile.total_of(metric);
        if self.needs_labels() && self.misses_intercepts(&profile) {
            profile.run.warn(Caveat::InterceptsFilteredOut);
        }
        if !self.tasks.is_empty() {
            self.tasks.cut(&mut profile);
        }
        if self.chooses_stacks() {
            self.choose_stacks(&mut profile);
        }
        profile.run.warn(what_is_left(&profile, metric, before));
        profile
    }

    fn choose_stacks(&self, profile: &mut Profile) {
        let matching = |regex: &Option<Regex>, absent: bool| {
            let Some(regex) = regex else { return profile.functions.map(|_| absent) };
            let name = Pattern::new(regex.as_str());
            profile.functions.map(|it| {
                regex.is_match(&it.name)
                    || name.fit(&it.name, &it.mangled).is_some_and(|fit| fit < Fit::Glob)
            })
        };
        let (focused, ignored) = (matching(&self.focus, true), matching(&self.ignore, false));
        let holds = |set: &Table<FunctionId, bool>| {
            profile.stacks_holding(|location| location.frames().any(|frame| set[frame.function]))
        };
        let (in_focus, in_ignored) = (holds(&focused), holds(&ignored));

        let is_chosen = profile.labels.map(|labels| {
            let is_slow = |least| call_durations(labels).any(|nanoseconds| nanoseconds > least);
            self.passes(labels) && self.slower_than.is_none_or(is_slow)
        });
        if self.needs_labels() {
            self.choose_probed_calls(profile);
        }

        let needs_labels = self.needs_labels();
        profile.retain_samples(|sample| {
            let has_labels = sample.labels.map_or(!needs_labels, |id| is_chosen[id]);
            has_labels && in_focus[sample.stack] && !in_ignored[sample.stack]
        });

        let sampled = profile.sampled_functions();
        let mut arcs = std::mem::take(&mut profile.arcs);
        arcs.retain(|arc| {
            let callee = profile.locations[arc.callee].frame.function;
            !ignored[callee] && ((focused[callee] && !self.needs_labels()) || sampled[callee])
        });
        profile.arcs = arcs;
        profile.run.cpu_ns = None;
    }
}

fn require_label(profile: &Profile, key: &str) -> Result<(), String> {
    let of_probes = profile.timed_calls.iter().map(|calls| &*calls.probe);
    let of_probes = BTreeSet::from_iter(of_probes).into_iter().flat_map(|it| labels_of_call(it, 0));
    let stored = profile.labels.rows().iter().flatten().map(|(key, _)| key);
    let mut keys: BTreeSet<String> = BTreeSet::from_iter(stored).into_iter().cloned().collect();
    keys.extend(of_probes.map(|(key, _)| key));
    match Vec::from_iter(keys) {
        keys if keys.iter().any(|it| it == key) => Ok(()),
        keys if keys.is_empty() => Err(format!(
            "the profile has no labels; record it with --probe 'FUNCTION%return {key}'"
        )),
        keys => Err(format!("the profile has no label `{key}`; it has: {}", keys.join(", "))),
    }
}

/// The samples and timed calls keep only their labels of this key.
pub fn keep_label(profile: &mut Profile, key: &str) -> Result<(), String> {
    require_label(profile, key)?;
    let (mut distinct, mut kept) = (Distinct::default(), Table::<LabelsId, Labels>::default());
    let first = profile.labels.len();
    let new_ids = profile.labels.map(|labels| {
        let labels: Labels = labels.iter().filter(|(own, _)| own == key).cloned().collect();
        let index = (!labels.is_empty()).then(|| distinct.intern(&mut kept, labels).index());
        index.map(|index| LabelsId::from_index(first + index))
    });
    for id in profile.samples.ids() {
        profile.samples[id].labels = profile.samples[id].labels.and_then(|id| new_ids[id]);
    }
    profile.timed_calls.iter_mut().for_each(|it| it.labels = it.labels.and_then(|id| new_ids[id]));
    kept.rows().iter().for_each(|labels| _ = profile.labels.push(labels.clone()));
    Ok(())
}

fn what_is_left(profile: &Profile, metric: MetricId, before: Amount) -> Caveat {
    let after = profile.total_of(metric);
    let Metric { name, unit, has_stacks, .. } = &profile.metrics[metric];
    Caveat::Filtered {
        event: name.clone(),
        noun: if *unit == Unit::Instructions { "instruction" } else { "sample" }.into(),
        samples: (after.samples, before.samples),
        weights: (after.weight, before.weight),
        has_stacks: *has_stacks,
        has_calls: !profile.arcs.is_empty()
            && !profile.run.caveats.contains(&Caveat::CallsOfWholeRun),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    fn kept(focus: Option<&str>, ignore: Option<&str>) -> (u64, usize) {
        let stacks = [("main;parse;read", 1), ("main;parse+scan", 2), ("main;draw", 4)];
        let whole = profile(&stacks, &[("parse", "read", 5), ("main", "draw", 1)]);
        let regex = |pattern| Regex::new(pattern).unwrap();
        let kept =
            Filter { focus: focus.map(regex), ignore: ignore.map(regex), ..Filter::default() }
                .apply(whole, MetricId::from_index(0));
        (kept.samples.rows().iter().map(|sample| sample.amount.samples).sum(), kept.arcs.len())
    }

    #[test]
    fn stacks_are_chosen_by_any_of_their_frames() {
        assert_eq!(kept(Some("^parse$"), None), (3, 1));
        assert_eq!(kept(Some("scan"), None), (2, 0));
        assert_eq!(kept(None, Some("read")), (6, 1));
        assert_eq!(kept(Some("parse"), Some("scan")), (1, 1));
    }

    #[test]
    fn a_filter_by_probed_calls_does_not_read_as_no_allocations() {
        let (mut whole, cpu) = (profile(&[("main;f", 1)], &[]), MetricId::from_index(0));
        let (first, host) =
            (SampleId::from_index(0), ("host".into(), LabelValue::Text("a".into())));
        let in_call = labels_of_call("f", 9).into_iter().chain([host.clone()]);
        whole.samples[first].labels = Some(whole.labels.push(in_call.collect()));
        let metric = whole.metrics.push(Intercepted::Allocated.metric(true));
        let labels = Some(whole.labels.push([host].into()));
        whole.samples.push(Sample { metric, labels, ..whole.samples[first] });

        let by = |test: &str| Filter { tests: vec![test.parse().unwrap()], ..Filter::default() };
        let slow = Filter { slower_than: Some(1), ..Filter::default() };
        for (filter, misses) in [(by("probe=f"), true), (slow, true), (by("host=a"), false)] {
            assert_eq!(filter.check(&whole, cpu), Ok(()));
            assert_eq!(filter.check(&whole, metric).is_err(), misses);
            let caveats = filter.apply(whole.clone(), cpu).run.caveats;
            assert_eq!(caveats.contains(&Caveat::InterceptsFilteredOut), misses);
        }
    }
}

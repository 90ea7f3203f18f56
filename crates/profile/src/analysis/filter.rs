//! Keeps the samples whose stacks pass through, or avoid, chosen functions.

use regex::Regex;

use crate::names::{Fit, Pattern};
use crate::*;

/// A function matches by the regular expression, or by being what its text names.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Keep only the stacks that hold a matching function.
    pub focus: Option<Regex>,
    /// Drop the stacks that hold a matching function.
    pub ignore: Option<Regex>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.focus.is_none() && self.ignore.is_none()
    }

    /// A function that stays keeps all its calls, since calls are not counted by stack.
    /// The profile gains a caveat that says how much of `metric` is left.
    pub fn apply(&self, mut profile: Profile, metric: MetricId) -> Profile {
        if self.is_empty() {
            return profile;
        }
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

        let mut samples = Table::default();
        let new_ids = profile.samples.map(|sample| {
            (in_focus[sample.stack] && !in_ignored[sample.stack]).then(|| samples.push(*sample))
        });
        let before = profile.total_of(metric);
        profile.samples = samples;
        profile
            .timeline
            .retain_mut(|moment| new_ids[moment.sample].map(|id| moment.sample = id).is_some());

        let sampled = sampled_functions(&profile);
        let mut arcs = std::mem::take(&mut profile.arcs);
        arcs.retain(|arc| {
            let callee = profile.locations[arc.callee].frame.function;
            !ignored[callee] && (focused[callee] || sampled[callee])
        });
        profile.arcs = arcs;

        profile.run.warn(what_is_left(&profile, metric, before));
        profile.run.cpu_ns = None;
        profile
    }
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
        has_calls: !profile.arcs.is_empty(),
    }
}

fn sampled_functions(profile: &Profile) -> Table<FunctionId, bool> {
    let mut used = profile.stacks.map(|_| false);
    profile.samples.rows().iter().for_each(|sample| used[sample.stack] = true);
    let mut sampled = profile.functions.map(|_| false);
    for (id, stack) in profile.stacks.iter().rev() {
        if used[id] {
            sampled[profile.locations[stack.location].frame.function] = true;
            stack.callers.inspect(|&callers| used[callers] = true);
        }
    }
    sampled
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    fn kept(focus: Option<&str>, ignore: Option<&str>) -> (u64, usize) {
        let stacks = [("main;parse;read", 1), ("main;parse+scan", 2), ("main;draw", 4)];
        let whole = profile(&stacks, &[("parse", "read", 5), ("main", "draw", 1)]);
        let regex = |pattern| Regex::new(pattern).unwrap();
        let kept = Filter { focus: focus.map(regex), ignore: ignore.map(regex) }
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
}

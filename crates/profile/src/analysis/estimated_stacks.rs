//! Stacks for a profile that has none, so that it can be drawn as a flame graph.
//!
//! They spell out the totals that [`Flat`] estimates from call counts, and are no more true.

use std::collections::BinaryHeap;

use super::{Flat, Group, Grouping};
use crate::*;

/// The chains of calls may be too many to list. The heaviest go first, and past so many frames a
/// call is followed only if it has this share of the whole.
const ENOUGH_FRAMES: usize = 20_000;
const SMALLEST_SHARE: f64 = 1.0 / 5000.0;

/// The function that stands for `group` in what [`with_estimated_stacks`] makes of `profile`.
pub fn function_in_estimate(profile: &Profile, group: Group) -> Option<FunctionId> {
    match group {
        Group::Cycle(number) => {
            Some(FunctionId::from_index(profile.functions.len() + number as usize - 1))
        }
        Group::Cut(function) => Some(function),
        _ => group.function(),
    }
}

/// Keeps the ids of the code, and those of its groups by function. The calls are left out, and
/// `metric` says that it has stacks.
pub fn with_estimated_stacks(profile: &Profile, metric: MetricId) -> Profile {
    let flat = Flat::new(profile, metric, Grouping::Function);
    let mut estimate = profile.clone();
    (estimate.stacks, estimate.samples, estimate.timeline, estimate.arcs) = Default::default();
    estimate.metrics[metric].has_stacks = true;
    let mut locate = |function: Option<FunctionId>, name: &str| {
        let made_up = || Function { name: name.into(), ..Function::default() };
        let function = function.unwrap_or_else(|| estimate.functions.push(made_up()));
        let frame = Frame { function, source: SourceLine::default() };
        estimate.locations.push(Location { address: ModuleAddress(0), frame, inlined: Vec::new() })
    };
    let locations = flat.groups.groups.map(|&group| match group {
        Group::Cut(function) => locate(Some(function), ""),
        _ => locate(group.function(), &group.name(profile)),
    });
    let small = locate(None, "[small calls]");
    let thread = estimate.threads.push(Thread::default());

    let mut callees = flat.rows.map(|_| Vec::new());
    let mut is_called = flat.rows.map(|_| false);
    let mut pending = BinaryHeap::new();
    for edge in flat.edges.iter().filter(|edge| edge.total.weight > 0) {
        is_called[edge.callee] = true;
        match edge.caller {
            Some(caller) => callees[caller].push(edge),
            None => pending.push((edge.total.weight, None, edge.callee)),
        }
    }
    let roots = flat.rows.iter().filter(|&(id, row)| !is_called[id] && row.total.weight > 0);
    pending.extend(roots.map(|(id, row)| (row.total.weight, None, id)));

    let mut add = |callers, location, weight: u64| {
        let stack = estimate.stacks.push(Stack { callers, location });
        let samples = (weight as f64 * flat.all.samples as f64 / flat.all.weight as f64).round();
        if weight > 0 {
            let amount = Amount::new(samples as u64, weight);
            estimate.samples.push(Sample { metric, thread, stack, labels: None, amount });
        }
        stack
    };
    let (smallest, mut frames) = ((flat.all.weight as f64 * SMALLEST_SHARE) as u64, 0);
    while let Some((weight, callers, id)) = pending.pop() {
        let row = &flat.rows[id];
        let part =
            |of_row: u64| (of_row as f64 * weight as f64 / row.total.weight as f64).round() as u64;
        let stack = Some(add(callers, locations[id], part(row.own.weight)));
        let mut in_small_calls = 0u64;
        for edge in &callees[id] {
            let weight = part(edge.total.weight);
            if weight > smallest || (weight > 0 && frames < ENOUGH_FRAMES) {
                pending.push((weight, stack, edge.callee));
                frames += 1;
            } else {
                in_small_calls = in_small_calls.saturating_add(weight);
            }
        }
        if in_small_calls > 0 {
            add(stack, small, in_small_calls);
        }
    }
    estimate
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::Edge;
    use crate::testing::{MILLISECOND, profile, seeded};

    fn stacks(own: &[(&str, u64)], arcs: &[(&str, &str, u64)]) -> Vec<(String, u64)> {
        let profile = with_estimated_stacks(&profile(own, arcs), MetricId::from_index(0));
        let stack = |sample: &Sample| {
            let names = profile.walk(sample.stack).map(|at| profile.function_at(at).name.as_str());
            (names.collect::<Vec<_>>().join(";"), sample.amount.weight)
        };
        let mut stacks: Vec<_> = profile.samples.rows().iter().map(stack).collect();
        stacks.sort();
        stacks
    }

    #[test]
    fn time_is_shared_out_by_calls_and_a_cycle_is_a_frame() {
        let arcs =
            [("main", "a", 1), ("a", "b", 9), ("b", "a", 8), ("b", "f", 3), ("main", "f", 1)];
        let expected = [
            ("a;<cycle 1>;main", 1),
            ("b;<cycle 1>;main", 2),
            ("f;b;<cycle 1>;main", 30),
            ("f;main", 10),
        ];
        assert_eq!(
            stacks(&[("a", 1), ("b", 2), ("f", 40)], &arcs),
            expected.map(|(stack, samples)| (stack.into(), samples * MILLISECOND))
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_time_is_lost_or_invented(
            own in prop::collection::vec(("[a-f]", 1..9000u64), 1..6),
            arcs in prop::collection::vec(("[a-f]?", "[a-f]", 1..9000u64), 0..12),
        ) {
            let own: Vec<_> = own.iter().map(|(name, n)| (name.as_str(), *n)).collect();
            let arcs: Vec<_> = arcs.iter().map(|(a, b, n)| (a.as_str(), b.as_str(), *n)).collect();
            let found: u64 = stacks(&own, &arcs).iter().map(|(_, weight)| weight).sum();
            let expected: u64 = own.iter().map(|(_, samples)| samples * MILLISECOND).sum();
            prop_assert!(found.abs_diff(expected) < 100, "{found} is not {expected}");
        }

        #[test]
        fn a_function_has_one_total_and_no_share_exceeds_its_whole(
            own in prop::collection::vec(("[a-h]", 1..90u64), 1..8),
            arcs in prop::collection::vec(("[a-h]?", "[a-h]", 0..90u64), 0..20),
        ) {
            let own: Vec<_> = own.iter().map(|(name, n)| (name.as_str(), *n)).collect();
            let arcs: Vec<_> = arcs.iter().map(|(a, b, n)| (a.as_str(), b.as_str(), *n)).collect();
            let (profile, metric) = (profile(&own, &arcs), MetricId::from_index(0));
            let flat = Flat::new(&profile, metric, Grouping::Function);
            let inline = Flat::new(&profile, metric, Grouping::Inline);
            let estimate = with_estimated_stacks(&profile, metric);
            let drawn = Flat::new(&estimate, metric, Grouping::Function);
            for (id, row) in flat.rows.iter() {
                let total = row.total.weight;
                prop_assert!(total <= flat.all.weight);
                prop_assert_eq!(inline.rows[id].total, row.total);
                prop_assert_eq!(drawn.group(id).function(), function_in_estimate(&profile, flat.group(id)));
                prop_assert!(drawn.rows[id].total.weight.abs_diff(total) <= 100);
                let sum = |test: &dyn Fn(&Edge) -> bool| -> u64 {
                    flat.edges.iter().filter(|edge| test(edge)).map(|edge| edge.total.weight).sum()
                };
                prop_assert!(sum(&|edge| edge.callee == id) <= total + 10);
                prop_assert!((row.own.weight + sum(&|edge| edge.caller == Some(id))).abs_diff(total) <= 10);
            }
        }
    }
}

//! Stacks for a profile that has none, so that it can be drawn as a flame graph.
//!
//! They spell out the totals that [`Flat`] estimates from call counts, and are no more true.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::{Edge, Flat, GroupId, Grouping};
use crate::*;

/// A call that stands for less than this share of the whole is not followed.
const SMALLEST_SHARE: f64 = 1.0 / 5000.0;

/// Keeps the ids of all but the stacks and samples. `metric` still says that it has no stacks.
pub fn with_estimated_stacks(profile: &Profile, metric: MetricId) -> Profile {
    let flat = Flat::new(profile, metric, Grouping::Function);
    let graph = Graph::new(&flat);
    let mut estimate = profile.clone();
    (estimate.stacks, estimate.samples, estimate.timeline) = Default::default();
    let name = "[small calls]".into();
    let small = estimate.functions.push(Function { name, ..Function::default() });
    let mut locate = |function| {
        let frame = Frame { function, source: SourceLine::default() };
        estimate.locations.push(Location { address: ModuleAddress(0), frame, inlined: Vec::new() })
    };
    let locations = flat.groups.groups.map(|group| locate(group.function().unwrap_or(small)));
    let small = locate(small);
    let thread = estimate.threads.push(Thread::default());

    let mut add = |callers, location, weight: f64| {
        let stack = estimate.stacks.push(Stack { callers, location });
        let samples = (weight * flat.all.samples as f64 / flat.all.weight as f64).round() as u64;
        let amount = Amount { samples, weight: weight.round() as u64 };
        if amount.weight > 0 {
            estimate.samples.push(Sample { metric, thread, stack, amount });
        }
        stack
    };
    let smallest = flat.all.weight as f64 * SMALLEST_SHARE;
    let mut pending: Vec<_> =
        graph.entries().map(|(entry, weight)| (None, entry, weight)).collect();
    while let Some((callers, entry, weight)) = pending.pop() {
        if weight < smallest && callers.is_some() {
            add(callers, small, weight);
            continue;
        }
        let scale = weight / graph.cycle_weights[graph.cycle_of[entry]];
        let mut stacks: Vec<StackId> = Vec::new();
        for (parent, member) in graph.cycle_from(entry, smallest / scale) {
            let callers = parent.map_or(callers, |parent| Some(stacks[parent]));
            let Some(member) = member.function else {
                stacks.push(add(callers, small, member.weight * scale));
                continue;
            };
            let stack =
                add(callers, locations[member], flat.rows[member].own.weight as f64 * scale);
            stacks.push(stack);
            let calls = graph.callees[member].iter().filter(|edge| edge.total.weight > 0);
            pending.extend(
                calls.map(|edge| (Some(stack), edge.callee, edge.total.weight as f64 * scale)),
            );
        }
    }
    estimate
}

/// A member of a cycle, or the members that are too small to show.
struct Part {
    function: Option<GroupId>,
    weight: f64,
}

/// The counted calls, with each function in a cycle of its own or with others.
struct Graph<'a> {
    flat: &'a Flat,
    callees: Table<GroupId, Vec<&'a Edge>>,
    cycle_of: Table<GroupId, usize>,
    cycle_weights: Vec<f64>,
}

impl<'a> Graph<'a> {
    fn new(flat: &'a Flat) -> Self {
        let mut graph = DiGraph::<GroupId, ()>::new();
        let nodes: Table<GroupId, _> = flat.rows.iter().map(|(id, _)| graph.add_node(id)).collect();
        let mut callees = flat.rows.map(|_| Vec::new());
        for edge in &flat.edges {
            if let (Some(caller), Some(1..)) = (edge.caller, edge.calls) {
                graph.add_edge(nodes[caller], nodes[edge.callee], ());
                callees[caller].push(edge);
            }
        }
        let mut cycle_of = flat.rows.map(|_| 0);
        let mut cycle_weights = Vec::new();
        for (cycle, members) in kosaraju_scc(&graph).iter().enumerate() {
            let members = members.iter().map(|&node| graph[node]);
            members.clone().for_each(|member| cycle_of[member] = cycle);
            cycle_weights.push(members.map(|id| flat.rows[id].total.weight as f64).sum());
        }
        Self { flat, callees, cycle_of, cycle_weights }
    }

    /// The outermost functions, each with the weight that no caller took.
    fn entries(&self) -> impl Iterator<Item = (GroupId, f64)> {
        let mut left = self.cycle_weights.clone();
        let mut entries: FxHashMap<usize, GroupId> = FxHashMap::default();
        for edge in &self.flat.edges {
            left[self.cycle_of[edge.callee]] -= edge.total.weight as f64;
            if edge.caller.is_none() {
                entries.entry(self.cycle_of[edge.callee]).or_insert(edge.callee);
            }
        }
        let mut is_called = vec![false; left.len()];
        for edge in self.flat.edges.iter().filter(|edge| edge.total.weight > 0) {
            is_called[self.cycle_of[edge.callee]] = true;
        }
        for (id, &cycle) in self.cycle_of.iter().filter(|(_, cycle)| !is_called[**cycle]) {
            entries.entry(cycle).or_insert(id);
        }
        let entries = entries.into_iter().map(move |(cycle, entry)| (entry, left[cycle]));
        entries.filter(|&(_, weight)| weight >= 1.0)
    }

    /// The cycle as a tree of the shortest call chains from `entry`: each part with the position
    /// of its caller. Branches that weigh less than `smallest` lose their names.
    fn cycle_from(&self, entry: GroupId, smallest: f64) -> Vec<(Option<usize>, Part)> {
        let mut members = vec![(None, entry)];
        let mut seen: rustc_hash::FxHashSet<_> = [entry].into_iter().collect();
        let mut next = 0;
        while let Some(&(_, caller)) = members.get(next) {
            let callees = self.callees[caller].iter().map(|edge| edge.callee);
            let inside = callees.filter(|&id| self.cycle_of[id] == self.cycle_of[entry]);
            members.extend(inside.filter(|&id| seen.insert(id)).map(|id| (Some(next), id)));
            next += 1;
        }
        let mut weights: Vec<_> =
            members.iter().map(|&(_, id)| self.flat.rows[id].total.weight as f64).collect();
        for (index, &(parent, _)) in members.iter().enumerate().rev() {
            parent.inspect(|&parent| weights[parent] += weights[index]);
        }

        let mut parts = vec![(None, Part { function: Some(entry), weight: weights[0] })];
        let mut positions = vec![Some(0)];
        for (&(parent, id), &weight) in members.iter().zip(&weights).skip(1) {
            let parent = parent.and_then(|parent| positions[parent]).filter(|_| weight > 0.0);
            let function = parent.and((weight >= smallest).then_some(id));
            positions.push(function.map(|_| parts.len()));
            parts.extend(parent.map(|parent| (Some(parent), Part { function, weight })));
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{MILLISECOND, profile, seeded};

    fn stacks(own: &[(&str, u64)], arcs: &[(&str, &str, u64)]) -> Vec<(String, u64)> {
        let profile = with_estimated_stacks(&profile(own, arcs), MetricId::from_index(0));
        let stack = |sample: &Sample| {
            let names = profile.walk(sample.stack).map(|at| profile.function_at(at).name.as_str());
            (names.collect::<Vec<_>>().join("<"), sample.amount.weight)
        };
        let mut stacks: Vec<_> = profile.samples.rows().iter().map(stack).collect();
        stacks.sort();
        stacks
    }

    #[test]
    fn time_is_shared_out_by_calls_and_a_cycle_is_entered_once() {
        let arcs =
            [("main", "a", 1), ("a", "b", 9), ("b", "a", 8), ("b", "f", 3), ("main", "f", 1)];
        let expected = [("a<main", 1), ("b<a<main", 2), ("f<b<a<main", 30), ("f<main", 10)];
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
    }
}

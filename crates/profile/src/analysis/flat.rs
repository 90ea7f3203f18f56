//! Time and calls for each row of a report, and between rows.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::rows::{Edge, Edges, Row, edge};
use super::{CallTree, Group, GroupId, Grouping, Groups, Visit, estimate};
use crate::*;

pub struct Flat {
    pub metric: MetricId,
    pub groups: Groups,
    pub tree: CallTree,
    pub rows: Table<GroupId, Row>,
    /// Most time first, then most calls.
    pub edges: Vec<Edge>,
    /// All the samples of the metric.
    pub all: Amount,
}

impl Flat {
    pub fn new(profile: &Profile, metric: MetricId, grouping: Grouping) -> Self {
        let mut groups = Groups::new(profile, grouping);
        let tree = CallTree::new(profile, metric, &groups);
        let mut rows = groups.groups.map(|_| Row::default());
        let mut edges = Edges::default();
        add_stacks(&tree, &mut rows, &mut edges);
        add_calls(profile, &groups, &mut rows, &mut edges);

        if !profile.metrics[metric].has_stacks && grouping.is_by_code() {
            estimate::propagate(profile, metric, &mut groups, &mut rows, &mut edges);
        }
        let mut edges: Vec<Edge> = edges.into_values().collect();
        edges.sort_unstable_by_key(|edge| {
            (Reverse((edge.total.weight, edge.calls)), edge.caller, edge.callee)
        });
        let all = profile.total_of(metric);
        Self { metric, groups, tree, rows, edges, all }
    }

    pub fn group(&self, id: GroupId) -> Group {
        self.groups.groups[id]
    }

    /// The rows that have time or calls, hottest first.
    pub fn hottest(&self, profile: &Profile) -> Vec<GroupId> {
        let shown = |id, row: &Row| {
            (row.total != Amount::default() || row.calls.is_some())
                && !matches!(self.group(id), Group::Cut(_))
        };
        let mut ids: Vec<_> =
            self.rows.iter().filter(|&(id, row)| shown(id, row)).map(|(id, _)| id).collect();
        ids.sort_by_cached_key(|&id| {
            let row = &self.rows[id];
            (Reverse((row.own.weight, row.total.weight, row.calls)), self.group(id).name(profile))
        });
        ids
    }
}

/// A row or edge that recurs in a stack gains that stack's time only where it first occurs.
fn add_stacks(tree: &CallTree, rows: &mut Table<GroupId, Row>, edges: &mut Edges) {
    // For each row, how often it is open, and the caller of its outermost frame. Only the edges
    // to its other frames need a map, which thus stays small.
    let mut open_rows = rows.map(|_| (0u32, None));
    let mut inner_edges: FxHashMap<_, u32> = FxHashMap::default();
    for visit in tree.walk(0) {
        let (Visit::Enter(id) | Visit::Leave(id)) = visit;
        let node = &tree.nodes[id];
        let caller = node.parent.map(|parent| tree.nodes[parent].group);
        let (open, outermost_caller) = &mut open_rows[node.group];
        if let Visit::Leave(_) = visit {
            *open -= 1;
            if *open > 0 {
                *inner_edges.entry((caller, node.group)).or_default() -= 1;
            }
            continue;
        }
        rows[node.group].own += node.own;
        let is_new_edge = if *open == 0 {
            rows[node.group].total += node.total;
            *outermost_caller = caller;
            true
        } else {
            let inner = inner_edges.entry((caller, node.group)).or_default();
            *inner += 1;
            *inner == 1 && caller != *outermost_caller
        };
        if is_new_edge && caller.is_some() {
            edge(edges, caller, node.group).total += node.total;
        }
        *open += 1;
    }
}

fn add_calls(
    profile: &Profile,
    groups: &Groups,
    rows: &mut Table<GroupId, Row>,
    edges: &mut Edges,
) {
    let add = |sum: &mut Option<u64>, calls| *sum = Some(sum.unwrap_or(0).saturating_add(calls));
    for arc in &profile.arcs {
        let Some(&callee) = groups.of_location[arc.callee].first() else { continue };
        let caller = arc.site.and_then(|site| groups.of_location[site].last().copied());
        add(&mut edge(edges, caller, callee).calls, arc.calls);
        let row = &mut rows[callee];
        add(&mut row.calls, arc.calls);
        let function = |location| profile.locations[location].frame.function;
        if arc.site.map(function) == Some(function(arc.callee)) {
            row.recursive_calls = row.recursive_calls.saturating_add(arc.calls);
        }
    }
    if groups.grouping == Grouping::Inline {
        for &inlined in groups.of_location.rows().iter().flat_map(|frames| &frames[1..]) {
            rows[inlined].has_inlined_copies = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{profile, seeded};

    /// (own samples, total samples, calls)
    fn row(profile: &Profile, grouping: Grouping, name: &str) -> (u64, u64, Option<u64>) {
        let flat = Flat::new(profile, MetricId::from_index(0), grouping);
        let mut named = flat.hottest(profile);
        named.retain(|&id| flat.group(id).name(profile) == name);
        assert_eq!(named.len(), 1);
        let row = flat.rows[named[0]];
        (row.own.samples, row.total.samples, row.calls)
    }

    #[test]
    fn total_time_follows_stacks_and_not_call_counts() {
        let arcs = [("cheap", "work", 99), ("dear", "work", 1), ("main", "cheap", 1)];
        let profile = profile(&[("main;dear;work", 50)], &arcs);
        assert_eq!(row(&profile, Grouping::Function, "dear"), (0, 50, None));
        assert_eq!(row(&profile, Grouping::Function, "cheap"), (0, 0, Some(1)));
        assert_eq!(row(&profile, Grouping::Function, "work"), (50, 50, Some(100)));
    }

    #[test]
    fn inlined_copies_share_a_row_that_keeps_its_calls() {
        let profile = profile(&[("main+f", 3), ("main;f", 4)], &[("main", "f", 1)]);
        assert_eq!(row(&profile, Grouping::Function, "f"), (4, 4, Some(1)));
        assert_eq!(row(&profile, Grouping::Inline, "f"), (7, 7, Some(1)));
        assert_eq!(row(&profile, Grouping::Inline, "main"), (0, 7, None));
    }

    #[test]
    fn without_stacks_time_is_shared_out_by_calls() {
        let arcs = [("main", "a", 1), ("main", "b", 1), ("a", "work", 3), ("b", "work", 1)];
        let profile = profile(&[("work", 40), ("a", 2)], &arcs);
        assert_eq!(row(&profile, Grouping::Function, "a"), (2, 32, Some(1)));
        assert_eq!(row(&profile, Grouping::Function, "main"), (0, 42, None));
    }

    #[test]
    fn a_cycle_passes_its_time_up_once() {
        let arcs = [("main", "a", 1), ("a", "b", 9), ("b", "a", 8), ("b", "leaf", 2)];
        let profile = profile(&[("a", 1), ("b", 2), ("leaf", 4)], &arcs);
        assert_eq!(row(&profile, Grouping::Function, "b"), (2, 6, Some(9)));
        assert_eq!(row(&profile, Grouping::Function, "<cycle 1>"), (0, 7, None));
        assert_eq!(row(&profile, Grouping::Function, "main"), (0, 7, None));
    }

    #[test]
    fn an_estimate_passes_through_inlined_callers() {
        let profile = profile(&[("work", 40), ("main+f", 2)], &[("main+f", "work", 3)]);
        assert_eq!(row(&profile, Grouping::Inline, "f"), (2, 42, None));
        for grouping in [Grouping::Function, Grouping::Inline, Grouping::Line] {
            assert_eq!(row(&profile, grouping, "main").1, 42);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn rows_match_a_direct_count(stacks in prop::collection::vec(("[a-d](;[a-d]){1,6}", 1..9u64), 1..12)) {
            let stacks: Vec<_> = stacks.iter().map(|(stack, samples)| (stack.as_str(), *samples)).collect();
            let profile = profile(&stacks, &[]);
            for name in ["a", "b", "c", "d"] {
                let sum = |test: &dyn Fn(&str) -> bool| -> u64 {
                    stacks.iter().filter(|(stack, _)| test(stack)).map(|(_, samples)| samples).sum()
                };
                let (own, total) = (sum(&|stack| stack.ends_with(name)), sum(&|stack| stack.contains(name)));
                if total > 0 {
                    prop_assert_eq!(row(&profile, Grouping::Function, name), (own, total, None));
                }
            }
            let flat = Flat::new(&profile, MetricId::from_index(0), Grouping::Function);
            for edge in &flat.edges {
                let [caller, callee] = [edge.caller.unwrap(), edge.callee].map(|id| flat.group(id).name(&profile));
                let holding = stacks.iter().filter(|(stack, _)| stack.contains(&format!("{caller};{callee}")));
                prop_assert_eq!(edge.total.samples, holding.map(|(_, samples)| samples).sum::<u64>());
            }
        }
    }
}

//! Total time where there are no stacks: a callee's time is shared out by call counts.
//!
//! That assumes that every call of a function costs the same, so the result is only an estimate.
//! Counts cannot say how time passes among functions that call each other in a cycle. The cycle
//! therefore gets a row, which stands between its callers and its members.

use std::cmp::Reverse;
use std::ops::AddAssign;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use super::rows::{Edges, Row, edge};
use super::{Group, GroupId, Grouping, Groups};
use crate::*;

/// An amount that is not yet rounded.
#[derive(Clone, Copy, Default)]
struct Share {
    samples: f64,
    weight: f64,
}

impl Share {
    fn of(amount: Amount) -> Self {
        Self { samples: amount.samples as f64, weight: amount.weight as f64 }
    }

    fn times(self, factor: f64) -> Self {
        Self { samples: self.samples * factor, weight: self.weight * factor }
    }

    fn rounded(self) -> Amount {
        Amount::new(self.samples.round() as u64, self.weight.round() as u64)
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight += other.weight;
    }
}

/// A cycle, or a function that is in none.
#[derive(Clone, Default)]
struct Component {
    members: Vec<usize>,
    total: Share,
    calls_from_outside: f64,
}

/// The time that passes along the counted calls. A node is a function, or a module.
struct Flow {
    node_of: Table<LocationId, usize>,
    /// For each node, its own time and that of its calls out of its component.
    totals: Vec<Share>,
    component_of: Vec<usize>,
    components: Vec<Component>,
}

impl Flow {
    fn new(profile: &Profile, metric: MetricId, groups: &Groups) -> Self {
        let (nodes, node_of) = match groups.grouping {
            Grouping::Module => (groups.groups.len(), groups.of_location.map(|it| it[0].index())),
            _ => (profile.functions.len(), profile.locations.map(|it| it.frame.function.index())),
        };
        let mut totals = vec![Share::default(); nodes];
        for sample in profile.samples_of(metric) {
            totals[node_of[profile.stacks[sample.stack].location]] += Share::of(sample.amount);
        }
        let mut graph = DiGraph::<(), &CallArc>::new();
        (0..nodes).for_each(|_| _ = graph.add_node(()));
        for arc in profile.arcs.iter().filter(|arc| arc.calls > 0) {
            if let Some(site) = arc.site {
                let [caller, callee] = [site, arc.callee].map(|at| NodeIndex::new(node_of[at]));
                graph.add_edge(caller, callee, arc);
            }
        }

        let mut flow = Self { node_of, totals, component_of: vec![0; nodes], components: vec![] };
        // Callees come first.
        for (index, members) in kosaraju_scc(&graph).into_iter().enumerate() {
            let members: Vec<_> = members.into_iter().map(NodeIndex::index).collect();
            members.iter().for_each(|&member| flow.component_of[member] = index);
            flow.components.push(Component { members, ..Component::default() });
        }
        for arc in &profile.arcs {
            if let Some(entered) = flow.entered_by(arc) {
                flow.components[entered].calls_from_outside += arc.calls as f64;
            }
        }
        for index in 0..flow.components.len() {
            for member in flow.components[index].members.clone() {
                for call in graph.edges(NodeIndex::new(member)) {
                    let along = flow.along(call.weight());
                    flow.totals[member] += along;
                }
                flow.components[index].total += flow.totals[member];
            }
        }
        flow
    }

    /// The callee's component, unless the call stays within it.
    fn entered_by(&self, arc: &CallArc) -> Option<usize> {
        let component = |location| self.component_of[self.node_of[location]];
        Some(component(arc.callee)).filter(|&callee| arc.site.map(component) != Some(callee))
    }

    fn along(&self, arc: &CallArc) -> Share {
        let Some(entered) = self.entered_by(arc) else { return Share::default() };
        let Component { total, calls_from_outside, .. } = self.components[entered];
        total.times(arc.calls as f64 / calls_from_outside.max(1.0))
    }

    /// The components that are cycles, the heaviest first.
    fn cycles(&self) -> Vec<usize> {
        let mut cycles: Vec<_> = (0..self.components.len()).collect();
        cycles.retain(|&index| self.components[index].members.len() > 1);
        cycles.sort_by_key(|&index| Reverse(self.components[index].total.rounded().weight));
        cycles
    }
}

/// Adds callees' time to the totals, and a group and a row for each cycle.
pub(super) fn propagate(
    profile: &Profile,
    metric: MetricId,
    groups: &mut Groups,
    rows: &mut Table<GroupId, Row>,
    edges: &mut Edges,
) {
    let flow = Flow::new(profile, metric, groups);
    // A call enters a function, and not one of its lines.
    let by_line = groups.grouping == Grouping::Line;
    let mut cycle_rows = FxHashMap::default();
    for (number, component) in (1..).zip(flow.cycles()).filter(|_| !by_line) {
        groups.groups.push(Group::Cycle(number));
        let total = flow.components[component].total.rounded();
        cycle_rows.insert(component, (number, rows.push(Row { total, ..Row::default() })));
    }

    let mut in_callees = rows.map(|_| Share::default());
    let mut along_edges: FxHashMap<_, Share> = FxHashMap::default();
    for arc in &profile.arcs {
        let (along, callee) = (flow.along(arc), groups.of_location[arc.callee][0]);
        let frames = arc.site.map_or(&[][..], |site| &groups.of_location[site]);
        for (depth, &frame) in frames.iter().enumerate() {
            if !frames[..depth].contains(&frame) {
                in_callees[frame] += along;
                if let Some(&outer) = frames[..depth].last() {
                    *along_edges.entry((Some(outer), frame)).or_default() += along;
                }
            }
        }
        let (caller, node) = (frames.last().copied(), flow.node_of[arc.callee]);
        let cycle = cycle_rows.get(&flow.component_of[node]);
        if let Some(&(number, cycle_row)) = cycle {
            rows[callee].cycle = Some(number);
            along_edges.insert((Some(cycle_row), callee), flow.totals[node]);
        }
        edge(edges, caller, callee).is_timed = cycle.is_none() && !by_line;
        if !by_line && flow.entered_by(arc).is_some() {
            let entered = cycle.map_or(callee, |&(_, cycle_row)| cycle_row);
            *along_edges.entry((caller, entered)).or_default() += along;
        }
    }

    // A function's inlined copy may lead to a call of itself, whose time must not count twice.
    let all = profile.total_of(metric);
    for (id, share) in in_callees.iter() {
        let row = &mut rows[id];
        row.total += share.rounded();
        (row.total, row.total_is_estimate) = (at_most(row.total, all), true);
    }
    for ((caller, callee), share) in along_edges {
        let edge = edge(edges, caller, callee);
        edge.total += share.rounded();
        let ends = caller.into_iter().chain([callee]);
        edge.total = ends.fold(edge.total, |total, end| at_most(total, rows[end].total));
    }
}

fn at_most(amount: Amount, limit: Amount) -> Amount {
    Amount::new(amount.samples.min(limit.samples), amount.weight.min(limit.weight))
}

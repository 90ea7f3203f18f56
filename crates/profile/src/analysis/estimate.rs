//! Total time where there are no stacks: a callee's time is shared out by call counts.
//!
//! That assumes that every call of a function costs the same, so the result is only an estimate.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Edge, GroupId, Row};
use crate::{Amount, Id, Table};

/// Functions that call each other in a cycle pass their time up as one.
#[derive(Clone, Default)]
struct Component {
    samples: f64,
    weight: f64,
    calls_from_outside: f64,
}

pub(super) fn propagate(rows: &mut Table<GroupId, Row>, edges: &mut [Edge]) {
    let mut graph = DiGraph::<(), usize>::new();
    (0..rows.len()).for_each(|_| _ = graph.add_node(()));
    let node = |group: GroupId| NodeIndex::new(group.index());
    for (index, edge) in edges.iter().enumerate() {
        if let (Some(caller), Some(1..)) = (edge.caller, edge.calls) {
            graph.add_edge(node(caller), node(edge.callee), index);
        }
    }

    let callees_first = kosaraju_scc(&graph);
    let mut component_of = rows.map(|_| 0);
    for (index, members) in callees_first.iter().enumerate() {
        members.iter().for_each(|member| component_of[GroupId::from_index(member.index())] = index);
    }
    let mut components = vec![Component::default(); callees_first.len()];
    let crosses = |edge: &Edge| {
        edge.caller.map(|caller| component_of[caller]) != Some(component_of[edge.callee])
    };
    for edge in edges.iter().filter(|edge| crosses(edge)) {
        components[component_of[edge.callee]].calls_from_outside += edge.calls.unwrap_or(0) as f64;
    }

    let rounded = |samples: f64, weight: f64| Amount {
        samples: samples.round() as u64,
        weight: weight.round() as u64,
    };
    for (index, member) in callees_first
        .iter()
        .enumerate()
        .flat_map(|(i, members)| members.iter().map(move |m| (i, *m)))
    {
        let row = &mut rows[GroupId::from_index(member.index())];
        let (mut samples, mut weight) = (row.total.samples as f64, row.total.weight as f64);
        for outgoing in graph.edges(member) {
            let edge = &mut edges[*outgoing.weight()];
            if crosses(edge) {
                let callee = &components[component_of[edge.callee]];
                let share = edge.calls.unwrap_or(0) as f64 / callee.calls_from_outside;
                edge.total = rounded(callee.samples * share, callee.weight * share);
                samples += callee.samples * share;
                weight += callee.weight * share;
            }
        }
        components[index].samples += samples;
        components[index].weight += weight;
        row.total = rounded(samples, weight);
        row.total_is_estimate = true;
    }
}

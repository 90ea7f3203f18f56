//! Takes the time along each arc from a recording's stacks, so that nothing is estimated.

use arcprof_profile::{StackId, Table};

use super::edges::Edges;
use super::nodes::Graph;
use crate::rows::Rows;
use crate::subject::{Scale, Subject};

/// For each sampled stack, the edge into its innermost frame.
pub type StackEdges = Table<StackId, Option<usize>>;

pub fn add_edges(subject: &Subject, edges: &mut Edges) -> StackEdges {
    let (stacks, rows) = (&subject.profile.stacks, edges.rows());
    let mut is_sampled = stacks.map(|_| false);
    subject.profile.samples_of(subject.metric).for_each(|sample| is_sampled[sample.stack] = true);
    for (id, stack) in stacks.iter().rev() {
        if let Some(callers) = stack.callers {
            is_sampled[callers] |= is_sampled[id];
        }
    }
    let row = |stack: StackId| rows.of_location[stacks[stack].location];
    let edge = |(id, stack): (StackId, &arcprof_profile::Stack)| {
        edges.add(row(stack.callers.filter(|_| is_sampled[id])?), row(id))
    };
    stacks.iter().map(edge).collect()
}

/// A stack crosses from one function or cycle to another at most once, so nothing counts twice.
pub fn measure(
    graph: &mut Graph,
    subject: &Subject,
    scale: &Scale,
    rows: &Rows,
    edges: &StackEdges,
) {
    let stacks = &subject.profile.stacks;
    // The time under each stack: in its innermost function or cycle, and further down.
    let mut times = stacks.map(|_| (0.0, 0.0));
    for sample in subject.profile.samples_of(subject.metric) {
        if graph.nodes[rows.of_location[stacks[sample.stack].location]].own > 0.0 {
            times[sample.stack].0 += scale.samples(sample.amount);
        }
    }
    for (id, stack) in stacks.iter().rev() {
        let (Some(callers), Some(edge)) = (stack.callers, edges[id]) else { continue };
        let (own, children) = times[id];
        if graph.is_inner(&graph.edges[edge]) {
            times[callers].0 += own;
            times[callers].1 += children;
        } else {
            graph.edges[edge].own += own;
            graph.edges[edge].children += children;
            times[callers].1 += own + children;
        }
    }
}

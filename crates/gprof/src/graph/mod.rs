//! The call graph: time and calls for each row, its cycles, and what passes along each arc.

mod adjacency;
mod cycles;
mod edges;
mod nodes;
mod propagate;
mod stacks;

use std::cmp::Reverse;

use arcprof_profile::Amount;

use crate::Options;
use crate::rows::Rows;
use crate::rows::row::first_bytes;
use crate::subject::{Scale, Subject};
use adjacency::Adjacency;
use edges::Edges;
pub use nodes::{Edge, Graph, Node};

impl Graph {
    pub fn new(subject: &Subject, scale: &Scale, rows: &Rows, options: &Options) -> Self {
        let profile = subject.profile;
        let is_measured = profile.metrics[subject.metric].has_stacks && !options.by_line;
        let mut edges = Edges::counted(profile, rows, options);
        let stack_edges = is_measured.then(|| stacks::add_edges(subject, &mut edges));
        if let Some(program) = subject.program.filter(|_| options.static_arcs) {
            edges.add_static(program);
        }

        let (count, edges) = (rows.all.len(), edges.all);
        let mut graph = Self {
            nodes: own_times(subject, scale, rows, options),
            callers: Adjacency::new(count, &edges, |edge| (edge.callee, edge.caller)),
            callees: Adjacency::new(count, &edges, |edge| (edge.caller, edge.callee)),
            edges,
            is_measured,
            ..Self::default()
        };
        let components = cycles::components(&graph);
        graph.add_cycles(&components);
        graph.count_calls();
        if let Some(stack_edges) = stack_edges {
            stacks::measure(&mut graph, subject, scale, rows, &stack_edges);
        }
        graph.propagate(&components, rows, options);
        graph.number(rows);
        graph
    }

    fn add_cycles(&mut self, components: &cycles::Components) {
        self.cycles =
            components.iter().filter(|members| members.len() > 1).map(<[_]>::to_vec).collect();
        self.cycles.sort_by_key(|members| members[0]);
        self.wholes = (0..(self.nodes.len() + self.cycles.len()) as u32).collect();
        for members in &self.cycles {
            members.iter().for_each(|&member| self.wholes[member] = self.nodes.len() as u32);
            self.nodes.push(Node::default());
        }
    }

    fn count_calls(&mut self) {
        for edge in &self.edges {
            let is_recursive = edge.caller == edge.callee;
            let cycle = self.cycle_of(edge.callee).filter(|_| !is_recursive);
            let cycle = cycle.map(|cycle| (cycle, self.whole(edge.caller) == cycle));
            for (node, is_inner) in cycle.into_iter().chain([(edge.callee, is_recursive)]) {
                let node = &mut self.nodes[node];
                let calls = if is_inner { &mut node.inner_calls } else { &mut node.calls };
                *calls = calls.saturating_add(edge.calls);
            }
        }
    }

    fn number(&mut self, rows: &Rows) {
        let key = |(position, node): (usize, &Node)| {
            let row = rows.all.get(position).map(|row| {
                (
                    row.name.starts_with('_') && !rows.had_underscores,
                    Reverse(node.calls),
                    first_bytes(&row.name),
                    row.name.as_str(),
                )
            });
            // Times are never negative, so their bits sort as they do.
            (Reverse(node.total().to_bits()), row, position)
        };
        let is_shown = |(position, _): &(usize, &Node)| {
            rows.all.get(*position).is_none_or(|row| !row.is_hidden)
        };
        let mut keys: Vec<_> = self.nodes.iter().enumerate().filter(is_shown).map(key).collect();
        keys.sort_unstable();
        self.order = keys.into_iter().map(|(.., position)| position).collect();
        for (index, &node) in self.order.iter().enumerate() {
            self.nodes[node].index = index + 1;
        }
    }
}

/// As in gprof, the time that `-p` and `-P` leave out of the flat profile is gone from the graph too.
fn own_times(subject: &Subject, scale: &Scale, rows: &Rows, options: &Options) -> Vec<Node> {
    let mut amounts = vec![Amount::default(); rows.all.len()];
    for sample in subject.profile.samples_of(subject.metric) {
        amounts[rows.of_location[subject.profile.stacks[sample.stack].location]] += sample.amount;
    }
    let node = |(row, amount)| Node {
        own: if options.flat.has(rows, row) { scale.samples(amount) } else { 0.0 },
        ..Node::default()
    };
    rows.all.iter().zip(amounts).map(node).collect()
}

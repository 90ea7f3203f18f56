//! The nodes and edges of the call graph.

use super::adjacency::Adjacency;

/// A row or, after the rows, a cycle as a whole. Times are in samples.
#[derive(Clone, Default)]
pub struct Node {
    pub own: f64,
    pub children: f64,
    /// From others, and for a cycle from outside it.
    pub calls: u64,
    /// From itself, and for a cycle among its members.
    pub inner_calls: u64,
    /// How much of its time `-n` and `-N` leave in the graph, from 0 to 1.
    pub(super) weight: f64,
    pub weighted_own: f64,
    pub weighted_children: f64,
    pub is_printed: bool,
    /// Its number in the report, from 1.
    pub index: usize,
}

impl Node {
    pub fn total(&self) -> f64 {
        self.weighted_own + self.weighted_children
    }
}

#[derive(Clone, Copy, Default)]
pub struct Edge {
    pub caller: usize,
    pub callee: usize,
    pub calls: u64,
    /// The caller's part of the callee's own time, and of its descendants'.
    pub own: f64,
    pub children: f64,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// For each node, its cycle's node or else itself. Apart from the nodes, so that it fits the cache.
    pub(super) wholes: Vec<u32>,
    pub edges: Vec<Edge>,
    pub callers: Adjacency,
    pub callees: Adjacency,
    /// The members of each cycle, in the order in which they were reached.
    pub cycles: Vec<Vec<usize>>,
    /// The nodes in the order of the report.
    pub order: Vec<usize>,
    /// Whether stacks gave the time along the arcs, which call counts otherwise estimate.
    pub is_measured: bool,
}

impl Graph {
    pub fn rows(&self) -> usize {
        self.nodes.len() - self.cycles.len()
    }

    /// From 1.
    pub fn cycle_number(&self, node: usize) -> usize {
        node - self.rows() + 1
    }

    /// The node's cycle, or else the node.
    pub fn whole(&self, node: usize) -> usize {
        self.wholes[node] as usize
    }

    /// The node of the cycle that it is a member of.
    pub fn cycle_of(&self, node: usize) -> Option<usize> {
        Some(self.whole(node)).filter(|&whole| whole != node)
    }

    /// Whether the edge stays in one function or cycle, so that it carries no time.
    pub fn is_inner(&self, edge: &Edge) -> bool {
        self.whole(edge.caller) == self.whole(edge.callee)
    }
}

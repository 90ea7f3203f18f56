//! Passes the options' choices down the graph, and time up it.
//!
//! Sums run over the newest arc first, as gprof's do, because their rounding decides its ties.

use super::cycles::Components;
use super::{Adjacency, Edge, Graph};
use crate::Options;
use crate::prefetch::{prefetch, upcoming};
use crate::rows::Rows;

impl Graph {
    pub(super) fn propagate(&mut self, components: &Components, rows: &Rows, options: &Options) {
        let components: Vec<_> = components.iter().collect();
        let firsts: Vec<_> = components.iter().rev().map(|members| members[0]).collect();
        for (position, members) in components.iter().rev().enumerate() {
            self.prefetch(upcoming(&firsts, position), &self.callers);
            self.inherit(members, rows, options);
        }
        let mut order = Vec::with_capacity(self.nodes.len());
        for members in components {
            let first = order.len();
            order.extend(members);
            order[first..].sort_unstable();
        }
        for (position, &row) in order.iter().enumerate() {
            self.prefetch(upcoming(&order, position), &self.callees);
            self.gather(row);
        }
    }

    /// Asks for a row, for the links of a nearer one, and for what those of the nearest lead to.
    fn prefetch(&self, [furthest, nearer, nearest]: [Option<usize>; 3], adjacency: &Adjacency) {
        if let Some(row) = furthest {
            adjacency.prefetch_bounds(row);
            prefetch(&self.nodes[row]);
            prefetch(&self.wholes[row]);
        }
        nearer.inspect(|&row| adjacency.prefetch_links(row));
        for (edge, far) in nearest.into_iter().flat_map(|row| adjacency.links(row)) {
            prefetch(&self.edges[edge]);
            prefetch(&self.nodes[far]);
            prefetch(&self.wholes[far]);
        }
    }

    fn entering(&self, members: &[usize]) -> impl Iterator<Item = &Edge> {
        let whole = self.whole(members[0]);
        let links = members.iter().flat_map(|&member| self.callers.links(member).rev());
        links
            .filter(move |&(_, caller)| self.whole(caller) != whole)
            .map(|(edge, _)| &self.edges[edge])
    }

    fn inherit(&mut self, members: &[usize], rows: &Rows, options: &Options) {
        let whole = self.whole(members[0]);
        let size = |edge: &Edge| {
            if self.is_measured { edge.own + edge.children } else { edge.calls as f64 }
        };
        let all: f64 = self.entering(members).map(size).sum();
        let (mut is_printed, mut weight) = (false, 0.0);
        for edge in self.entering(members) {
            let caller = &self.nodes[edge.caller];
            is_printed |= caller.is_printed;
            weight += if all > 0.0 { caller.weight * (size(edge) / all) } else { 0.0 };
        }
        if self.is_measured && options.time.is_empty() {
            weight = 1.0;
        }
        let mut own = 0.0;
        for &member in members {
            let matches = |spec: &crate::symspec::Symspec| spec.matches(rows, &rows.all[member]);
            let node = &mut self.nodes[member];
            node.is_printed = options.graph.admits(is_printed, matches);
            node.weight = match options.time.admits(weight > 0.0, matches) {
                true if weight > 0.0 => weight,
                admitted => admitted.into(),
            };
            node.weighted_own = node.own * node.weight;
            own += if node.weight > 0.0 { node.own } else { 0.0 };
        }
        if members.len() > 1 {
            // A cycle that nothing calls, such as one through `main`, is as visible as its members.
            if self.entering(members).next().is_none() {
                is_printed = members.iter().any(|&member| self.nodes[member].is_printed);
                weight =
                    members.iter().map(|&member| self.nodes[member].weight).fold(0.0, f64::max);
            }
            let cycle = &mut self.nodes[whole];
            (cycle.is_printed, cycle.weight) = (is_printed, weight);
            (cycle.own, cycle.weighted_own) = (own, own * weight);
        }
    }

    /// Gives a row its share of each callee, whose own total is complete by now.
    fn gather(&mut self, row: usize) {
        let weight = self.nodes[row].weight;
        for index in self.callees.of(row).rev() {
            let mut edge = self.edges[index];
            let callee = &self.nodes[self.whole(edge.callee)];
            if self.is_inner(&edge) || weight == 0.0 || self.nodes[edge.callee].weight == 0.0 {
                (edge.own, edge.children) = (0.0, 0.0);
            } else if !self.is_measured && edge.calls > 0 {
                let share = edge.calls as f64 / callee.calls as f64;
                (edge.own, edge.children) = (callee.own * share, callee.children * share);
            }
            let time = edge.own + edge.children;
            for node in self.cycle_of(row).into_iter().chain([row]) {
                self.nodes[node].children += time;
                self.nodes[node].weighted_children += weight * time;
            }
            self.edges[index] =
                Edge { own: edge.own * weight, children: edge.children * weight, ..edge };
        }
    }
}

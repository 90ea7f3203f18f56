//! Finds the functions that call each other in cycles, with no recursion of its own.
//!
//! gprof's cycle numbers and ties follow from the order of its search: roots by address, and the
//! newest arc first. A library's search would have another order.

use super::nodes::Graph;
use crate::prefetch::prefetch;

/// The strongly connected components, callees first, each in the order in which it was reached.
pub struct Components {
    members: Vec<usize>,
    edges: Vec<usize>,
}

impl Components {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[usize]> {
        self.edges.windows(2).map(|edges| &self.members[edges[0]..edges[1]])
    }
}

#[derive(Clone, Copy)]
enum State {
    Unseen,
    /// At this position among the rows whose component is still open.
    Open(u32),
    Closed,
}

/// Gabow's path-based search.
pub fn components(graph: &Graph) -> Components {
    let rows = graph.nodes.len();
    let mut found = Components { members: Vec::with_capacity(rows), edges: vec![0] };
    let mut states = vec![State::Unseen; rows];
    let (mut open, mut component_starts, mut path) = (Vec::new(), Vec::new(), Vec::new());
    let mut roots = 0..rows;
    loop {
        let next = match path.last_mut() {
            Some((_, callees)) => DoubleEndedIterator::next_back(callees),
            None => roots.next(),
        };
        match next.map(|row| (row, states[row])) {
            Some((row, State::Unseen)) => {
                states[row] = State::Open(open.len() as u32);
                component_starts.push(open.len());
                path.push((open.len(), graph.callees.neighbours(row)));
                open.push(row);
                for callee in graph.callees.neighbours(row) {
                    prefetch(&states[callee]);
                    graph.callees.prefetch_bounds(callee);
                }
            }
            Some((_, State::Open(position))) => {
                while component_starts.pop_if(|start| *start > position as usize).is_some() {}
            }
            Some((_, State::Closed)) => {}
            None => {
                let Some((position, _)) = path.pop() else { return found };
                if component_starts.pop_if(|start| *start == position).is_some() {
                    open[position..].iter().for_each(|&row| states[row] = State::Closed);
                    found.members.extend(open.drain(position..));
                    found.edges.push(found.members.len());
                }
            }
        }
    }
}

//! The edges at each row, in the order in which they first came.

use crate::prefetch::prefetch;

#[derive(Default)]
pub struct Adjacency {
    starts: Vec<u32>,
    /// Each edge's index with the row at its far end, so that a search need not read the edges.
    edges: Vec<(u32, u32)>,
}

impl Adjacency {
    /// `ends` gives the row under which an edge is listed, and the far one.
    pub fn new<E>(rows: usize, edges: &[E], ends: impl Fn(&E) -> (usize, usize)) -> Self {
        let mut starts = vec![0u32; rows + 1];
        edges.iter().for_each(|edge| starts[ends(edge).0] += 1);
        for row in 1..=rows {
            starts[row] += starts[row - 1];
        }
        let mut sorted = vec![(0, 0); edges.len()];
        for (index, (near, far)) in edges.iter().map(ends).enumerate().rev() {
            starts[near] -= 1;
            sorted[starts[near] as usize] = (index as u32, far as u32);
        }
        Self { starts, edges: sorted }
    }

    /// Each edge with the row at its far end.
    pub fn links(&self, row: usize) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let links = &self.edges[self.starts[row] as usize..self.starts[row + 1] as usize];
        links.iter().map(|&(edge, far)| (edge as usize, far as usize))
    }

    /// The first step to a row's links.
    #[inline]
    pub fn prefetch_bounds(&self, row: usize) {
        prefetch(&self.starts[row..row + 2]);
    }

    #[inline]
    pub fn prefetch_links(&self, row: usize) {
        prefetch(&self.edges[self.starts[row] as usize..self.starts[row + 1] as usize]);
    }

    pub fn of(&self, row: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.links(row).map(|(edge, _)| edge)
    }

    pub fn neighbours(&self, row: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.links(row).map(|(_, far)| far)
    }
}

//! The edges at each row, in the order in which they first came.

use super::Edge;

#[derive(Default)]
pub struct Adjacency {
    starts: Vec<u32>,
    /// Each edge's index with the row at its far end, so that a search need not read the edges.
    edges: Vec<(u32, u32)>,
}

impl Adjacency {
    /// `ends` gives the row under which an edge is listed, and the far one.
    pub fn new(rows: usize, edges: &[Edge], ends: impl Fn(&Edge) -> (usize, usize)) -> Self {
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

    fn at(&self, row: usize) -> &[(u32, u32)] {
        &self.edges[self.starts[row] as usize..self.starts[row + 1] as usize]
    }

    pub fn of(&self, row: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.at(row).iter().map(|&(edge, _)| edge as usize)
    }

    /// Each edge with the row at its far end.
    pub fn links(&self, row: usize) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.at(row).iter().map(|&(edge, far)| (edge as usize, far as usize))
    }

    pub fn neighbours(&self, row: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.at(row).iter().map(|&(_, far)| far as usize)
    }
}

//! Stacks merged from the root down, under whatever labels a format gives their frames.

use std::hash::Hash;

use arcprof_profile::*;
use rustc_hash::FxHashMap;

use crate::Subject;
use crate::numbering::Numbering;

/// A node is its parent, which has a lower number, and its label.
pub struct Trie<L> {
    nodes: Numbering<(Option<usize>, L)>,
    /// The node at which a stack ends, under each root.
    ends: FxHashMap<(Option<usize>, StackId), Option<usize>>,
}

impl<L> Default for Trie<L> {
    fn default() -> Self {
        Self { nodes: Numbering::default(), ends: FxHashMap::default() }
    }
}

impl<L: Copy + Eq + Hash> Trie<L> {
    pub fn nodes(&self) -> &[(Option<usize>, L)] {
        &self.nodes.values
    }

    pub fn child(&mut self, parent: Option<usize>, label: L) -> usize {
        self.nodes.number((parent, label))
    }

    /// Adds a stack under `root` and returns its last node. Each location has a label or more.
    pub fn insert<I: IntoIterator<Item = L>>(
        &mut self,
        profile: &Profile,
        root: Option<usize>,
        stack: StackId,
        mut labels: impl FnMut(LocationId) -> I,
    ) -> usize {
        let mut node = root;
        let mut unknown = Vec::new();
        for stack in std::iter::successors(Some(stack), |&stack| profile.stacks[stack].callers) {
            if let Some(&known) = self.ends.get(&(root, stack)) {
                node = known;
                break;
            }
            unknown.push(stack);
        }
        for stack in unknown.into_iter().rev() {
            for label in labels(profile.stacks[stack].location) {
                node = Some(self.child(node, label));
            }
            self.ends.insert((root, stack), node);
        }
        node.expect("every location has a label")
    }

    /// Call it before inserting the stacks of another profile.
    pub fn forget_stacks(&mut self) {
        self.ends.clear();
    }

    /// The labels from the root to `node`.
    pub fn path(&self, node: usize) -> Vec<L> {
        let nodes = std::iter::successors(Some(node), |&node| self.nodes()[node].0);
        let mut labels: Vec<L> = nodes.map(|node| self.nodes()[node].1).collect();
        labels.reverse();
        labels
    }

    /// The sum of `amounts` at each node.
    pub fn own(&self, amounts: &[(usize, Amount)]) -> Vec<Amount> {
        let mut own = vec![Amount::default(); self.nodes().len()];
        amounts.iter().for_each(|&(node, amount)| own[node] += amount);
        own
    }

    /// For each node, its own amount and that of all beneath it.
    pub fn totals(&self, own: &[Amount]) -> Vec<Amount> {
        let mut totals = own.to_vec();
        for (node, &(parent, _)) in self.nodes().iter().enumerate().rev() {
            let total = totals[node];
            parent.inspect(|&parent| totals[parent] += total);
        }
        totals
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Label {
    Thread(ThreadId),
    Function(FunctionId),
}

impl Subject<'_> {
    /// The sampled stacks, and the amount that ends at each node.
    pub fn stacks(&self) -> (Trie<Label>, Vec<Amount>) {
        let mut trie = Trie::default();
        let place = |sample: &Sample| {
            let root = self.by_thread.then(|| trie.child(None, Label::Thread(sample.thread)));
            let labels = |location| self.frames(location).map(Label::Function);
            (trie.insert(self.profile, root, sample.stack, labels), sample.amount)
        };
        let amounts: Vec<_> = self.profile.samples_of(self.metric).map(place).collect();
        let own = trie.own(&amounts);
        (trie, own)
    }
}

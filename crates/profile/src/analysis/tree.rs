//! The stacks of one metric, merged from the root down.

use std::cmp::Reverse;
use std::ops::BitOrAssign;

use rustc_hash::FxHashMap;

use super::{GroupId, Grouping, Groups};
use crate::*;

ids!(NodeId);

pub struct Node {
    pub group: GroupId,
    pub parent: Option<NodeId>,
    /// Heaviest first.
    pub children: Vec<NodeId>,
    pub own: Amount,
    pub total: Amount,
    pub marks: Marks,
}

/// What the frames that share a node were. Each holds if it holds for any of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub is_inlined: bool,
    pub is_out_of_line: bool,
    /// A recursion that returned to it was folded into it.
    pub is_recursive: bool,
}

impl BitOrAssign for Marks {
    fn bitor_assign(&mut self, other: Self) {
        self.is_inlined |= other.is_inlined;
        self.is_out_of_line |= other.is_out_of_line;
        self.is_recursive |= other.is_recursive;
    }
}

/// Parents have lower ids than their children. Only `roots` and `children` leave out the nodes
/// that have no samples.
#[derive(Default)]
pub struct CallTree {
    pub nodes: Table<NodeId, Node>,
    pub roots: Vec<NodeId>,
}

#[derive(Clone, Copy)]
pub enum Visit {
    Enter(NodeId),
    Leave(NodeId),
}

/// A tree whose nodes have only their own amounts so far.
pub(super) struct TreeBuilder {
    pub nodes: Table<NodeId, Node>,
    known: FxHashMap<(Option<NodeId>, GroupId), NodeId>,
}

impl TreeBuilder {
    pub fn with_capacity(nodes: usize) -> Self {
        let known = FxHashMap::with_capacity_and_hasher(nodes, Default::default());
        Self { nodes: Table::default(), known }
    }

    pub fn child(&mut self, parent: Option<NodeId>, group: GroupId) -> NodeId {
        *self.known.entry((parent, group)).or_insert_with(|| {
            let (children, own, total, marks) = Default::default();
            self.nodes.push(Node { group, parent, children, own, total, marks })
        })
    }

    pub fn add(&mut self, node: NodeId, amount: Amount) {
        self.nodes[node].own += amount;
        self.nodes[node].total += amount;
    }

    pub fn finish(self) -> CallTree {
        let mut nodes = self.nodes;
        let mut roots = Vec::new();
        for id in (0..nodes.len()).rev().map(NodeId::from_index) {
            let mut children = std::mem::take(&mut nodes[id].children);
            children.sort_by_key(|&child| (Reverse(nodes[child].total.weight), child));
            nodes[id].children = children;
            let Node { parent, total, .. } = nodes[id];
            match parent {
                _ if total == Amount::default() => {}
                Some(parent) => {
                    nodes[parent].total += total;
                    nodes[parent].children.push(id);
                }
                None => roots.push(id),
            }
        }
        roots.sort_by_key(|&root| (Reverse(nodes[root].total.weight), root));
        CallTree { nodes, roots }
    }
}

impl CallTree {
    pub fn new(profile: &Profile, metric: MetricId, groups: &Groups) -> Self {
        let has_stacks = profile.metrics[metric].has_stacks;
        let is_sampled = profile.stacks_under(profile.samples_of(metric));
        let is_step = |is_sampled: &&bool| **is_sampled && groups.grouping.is_by_code();
        let mut tree = TreeBuilder::with_capacity(is_sampled.rows().iter().filter(is_step).count());
        let mut of_stack: Table<StackId, Option<NodeId>> = Table::default();
        for (id, stack) in profile.stacks.iter() {
            let mut node = stack.callers.filter(|_| has_stacks).and_then(|it| of_stack[it]);
            let frames = if is_sampled[id] { &groups.of_location[stack.location][..] } else { &[] };
            for (depth, &group) in frames.iter().enumerate() {
                // Calls within a module are not a step in a tree of modules.
                let same = node.filter(|&it| {
                    groups.grouping == Grouping::Module && tree.nodes[it].group == group
                });
                let child = same.unwrap_or_else(|| tree.child(node, group));
                tree.nodes[child].marks |= Marks {
                    is_inlined: depth > 0,
                    is_out_of_line: depth == 0,
                    is_recursive: false,
                };
                node = Some(child);
            }
            of_stack.push(node);
        }
        let roots = groups.groups.ids().filter(|_| !groups.grouping.is_by_code());
        let roots: Table<GroupId, NodeId> = roots.map(|group| tree.child(None, group)).collect();
        for sample in profile.samples_of(metric) {
            if let Some(node) =
                groups.of_sample(sample).map(|id| roots[id]).or(of_stack[sample.stack])
            {
                tree.add(node, sample.amount);
            }
        }
        tree.finish()
    }

    /// The node, then its callers up to the root.
    pub fn ancestry(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// Walks depth first, without recursion, through the nodes that weigh at least `least`.
    pub fn walk(&self, least: u64) -> impl Iterator<Item = Visit> {
        let enter = move |nodes: &[NodeId], pending: &mut Vec<Visit>| {
            let heavy = nodes.iter().rev().filter(|&&node| self.nodes[node].total.weight >= least);
            pending.extend(heavy.map(|&node| Visit::Enter(node)));
        };
        let mut pending = Vec::new();
        enter(&self.roots, &mut pending);
        std::iter::from_fn(move || {
            let visit = pending.pop()?;
            if let Visit::Enter(node) = visit {
                pending.push(Visit::Leave(node));
                enter(&self.nodes[node].children, &mut pending);
            }
            Some(visit)
        })
    }
}

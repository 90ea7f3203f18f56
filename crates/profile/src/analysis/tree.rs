//! The stacks of one metric, merged from the root down.

use std::cmp::Reverse;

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

impl CallTree {
    pub fn new(profile: &Profile, metric: MetricId, groups: &Groups) -> Self {
        let mut nodes: Table<NodeId, Node> = Table::default();
        let mut known = FxHashMap::default();
        let mut descend = |parent: Option<NodeId>, group| {
            let inside = |parent: &NodeId| nodes[*parent].group == group;
            // Calls within a module are not a step in a tree of modules.
            if let Some(same) =
                parent.filter(|_| groups.grouping == Grouping::Module).filter(inside)
            {
                return same;
            }
            *known.entry((parent, group)).or_insert_with(|| {
                let none = Amount::default();
                nodes.push(Node { group, parent, children: Vec::new(), own: none, total: none })
            })
        };

        let has_stacks = profile.metrics[metric].has_stacks;
        let mut of_stack: Table<StackId, Option<NodeId>> = Table::default();
        for stack in profile.stacks.rows() {
            let callers = stack.callers.filter(|_| has_stacks).and_then(|it| of_stack[it]);
            let frames = groups.of_location[stack.location].iter();
            of_stack.push(frames.fold(callers, |parent, &group| Some(descend(parent, group))));
        }
        let roots = groups.groups.ids().filter(|_| !groups.grouping.is_by_code());
        let roots: Table<GroupId, NodeId> = roots.map(|group| descend(None, group)).collect();
        for sample in profile.samples_of(metric) {
            if let Some(node) =
                groups.of_sample(sample).map(|id| roots[id]).or(of_stack[sample.stack])
            {
                nodes[node].own += sample.amount;
                nodes[node].total += sample.amount;
            }
        }
        Self::link(nodes)
    }

    fn link(mut nodes: Table<NodeId, Node>) -> Self {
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
        Self { nodes, roots }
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

//! A call tree read from either end, one level at a time.
//!
//! The whole of an inverted tree can be far larger than the profile, so only the branches that
//! are looked at are made.

use std::cmp::Reverse;

use super::{CallTree, GroupId, Marks, NodeId};
use crate::*;

/// One path through the stacks: from the outermost frames down, or from a function up.
#[derive(Clone)]
pub struct Branch {
    /// What the path ends in.
    pub group: GroupId,
    /// The samples in that itself. Upwards, only a path's first function has any.
    pub own: Amount,
    /// The samples whose stacks hold the path.
    pub total: Amount,
    pub marks: Marks,
    ends: Ends,
}

#[derive(Clone)]
enum Ends {
    Down(NodeId),
    /// Each place that the path has reached, and the samples that it has brought there.
    Up(Vec<(NodeId, Amount)>),
}

impl CallTree {
    /// The outermost frames, heaviest first. Their children are their callees.
    pub fn outermost(&self) -> Vec<Branch> {
        self.roots.iter().map(|&root| self.downwards(root)).collect()
    }

    /// The sampled frames, heaviest first. Their children are their callers.
    pub fn innermost(&self) -> Vec<Branch> {
        let leaves = self.nodes.iter().filter(|(_, node)| node.own != Amount::default());
        let mut branches = self.upwards(leaves.map(|(id, node)| (id, node.own)).collect());
        branches.iter_mut().for_each(|branch| branch.own = branch.total);
        branches
    }

    /// The stacks that hold `group`, each from its innermost frame of it. The children are callers.
    pub fn callers_of(&self, group: GroupId) -> Branch {
        let mut nearest: Table<NodeId, Option<usize>> = Table::default();
        let (mut places, mut own) = (Vec::<(NodeId, Amount)>::new(), Amount::default());
        for (id, node) in self.nodes.iter() {
            let mut place = node.parent.and_then(|parent| nearest[parent]);
            if node.group == group {
                place = Some(places.len());
                places.push((id, Amount::default()));
                own += node.own;
            }
            place.inspect(|&place| places[place].1 += node.own);
            nearest.push(place);
        }
        places.retain(|(_, amount)| *amount != Amount::default());
        Branch { own, ..self.reached(group, places) }
    }

    /// Heaviest first.
    pub fn children(&self, branch: &Branch) -> Vec<Branch> {
        match &branch.ends {
            Ends::Down(node) => {
                self.nodes[*node].children.iter().map(|&child| self.downwards(child)).collect()
            }
            Ends::Up(places) => {
                let caller =
                    |&(node, amount): &(NodeId, _)| Some((self.nodes[node].parent?, amount));
                self.upwards(places.iter().filter_map(caller).collect())
            }
        }
    }

    pub fn has_children(&self, branch: &Branch) -> bool {
        match &branch.ends {
            Ends::Down(node) => !self.nodes[*node].children.is_empty(),
            Ends::Up(places) => places.iter().any(|&(node, _)| self.nodes[node].parent.is_some()),
        }
    }

    fn downwards(&self, id: NodeId) -> Branch {
        let node = &self.nodes[id];
        let (group, own, total, marks) = (node.group, node.own, node.total, node.marks);
        Branch { group, own, total, marks, ends: Ends::Down(id) }
    }

    /// A branch for each group among `places`.
    fn upwards(&self, mut places: Vec<(NodeId, Amount)>) -> Vec<Branch> {
        let group = |place: &(NodeId, Amount)| self.nodes[place.0].group;
        places.sort_by_cached_key(|place| (group(place), place.0));
        let alike = places.chunk_by(|a, b| group(a) == group(b));
        let mut branches: Vec<_> = alike.map(|it| self.reached(group(&it[0]), it.into())).collect();
        branches.sort_by_key(|branch| Reverse(branch.total.weight));
        branches
    }

    fn reached(&self, group: GroupId, places: Vec<(NodeId, Amount)>) -> Branch {
        let (mut total, mut marks) = <(Amount, Marks)>::default();
        for &(node, amount) in &places {
            total += amount;
            marks |= self.nodes[node].marks;
        }
        Branch { group, own: Amount::default(), total, marks, ends: Ends::Up(places) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::analysis::{Flat, Grouping};
    use crate::testing::{profile, seeded};

    /// The samples of each path, whose frames are letters.
    fn paths(profile: &Profile, flat: &Flat, roots: Vec<Branch>) -> BTreeMap<String, u64> {
        let mut found = BTreeMap::new();
        let mut pending = Vec::from_iter(roots.into_iter().map(|it| (String::new(), it)));
        while let Some((path, branch)) = pending.pop() {
            let path = path + &flat.group(branch.group).name(profile);
            let children = flat.tree.children(&branch);
            assert_eq!(flat.tree.has_children(&branch), !children.is_empty());
            pending.extend(children.into_iter().map(|child| (path.clone(), child)));
            assert!(found.insert(path, branch.total.samples).is_none());
        }
        found
    }

    fn prefixes(stacks: impl Iterator<Item = (String, u64)>) -> BTreeMap<String, u64> {
        let mut found = BTreeMap::new();
        for (stack, samples) in stacks {
            (1..=stack.len())
                .for_each(|end| *found.entry(stack[..end].into()).or_default() += samples);
        }
        found
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn paths_match_a_direct_count(
            stacks in prop::collection::vec(("[a-d](;[a-d]){1,6}", 1..9u64), 1..12),
        ) {
            let profile = profile(&Vec::from_iter(stacks.iter().map(|(it, n)| (&**it, *n))), &[]);
            let flat = Flat::new(&profile, MetricId::from_index(0), Grouping::Function);
            let down = stacks.iter().map(|(stack, n)| (stack.replace(';', ""), *n));
            let up = down.clone().map(|(stack, n)| (String::from_iter(stack.chars().rev()), n));
            prop_assert_eq!(paths(&profile, &flat, flat.tree.outermost()), prefixes(down));
            prop_assert_eq!(paths(&profile, &flat, flat.tree.innermost()), prefixes(up.clone()));
            for (id, row) in flat.rows.iter() {
                let (root, name) = (flat.tree.callers_of(id), flat.group(id).name(&profile));
                prop_assert_eq!((root.own, root.total), (row.own, row.total));
                let above = up.clone().filter_map(|(it, n)| Some((it[it.find(&*name)?..].into(), n)));
                prop_assert_eq!(paths(&profile, &flat, vec![root]), prefixes(above));
            }
        }
    }
}

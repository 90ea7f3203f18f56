//! Which functions a search means, and where they are in the tree.

use std::cmp::Reverse;

use arcprof_profile::analysis::{Group, GroupId, NodeId};
use arcprof_profile::names::{Fit, Pattern};
use arcprof_profile::{Amount, Profile, Table};
use arcprof_report::{Shape, Trees};

pub struct Query {
    lowered: String,
    pattern: Pattern,
}

impl Query {
    pub fn new(text: &str) -> Self {
        Self { lowered: text.to_lowercase(), pattern: Pattern::new(text) }
    }

    /// Whether the text names it, or is in its name or its module's. An empty text is in all.
    pub fn matches(&self, profile: &Profile, group: Group) -> bool {
        let holds = |text: &str| text.to_lowercase().contains(&self.lowered);
        let name = group.name(profile);
        self.lowered.is_empty()
            || holds(&name)
            || self.pattern.fit(&name, "").is_some()
            || group.module(profile).is_some_and(|module| holds(&module.name()))
    }

    /// Whether the text is its name, and not just a part of it.
    pub(crate) fn names(&self, profile: &Profile, group: Group) -> bool {
        self.pattern.fit(&group.name(profile), "").is_some_and(|fit| fit < Fit::Glob)
    }
}

/// What a search finds in a tree.
pub struct Found {
    pub is_match: Table<GroupId, bool>,
    /// The weight of the stacks that hold a match.
    pub weight: u64,
    /// Those that the text names come first, then the heaviest.
    pub places: Vec<NodeId>,
}

impl Found {
    pub fn new(trees: &Trees, shape: Shape, query: &Query) -> Self {
        let (profile, groups) = (trees.report.profile, &trees.report.flat.groups.groups);
        let nodes = &trees.tree.nodes;
        let is_match = groups.map(|&group| query.matches(profile, group));
        let is_named: Table<GroupId, bool> =
            groups.iter().map(|(id, &group)| is_match[id] && query.names(profile, group)).collect();

        let (mut is_inside, mut inside) = (Table::<NodeId, bool>::default(), Amount::default());
        for node in nodes.rows() {
            let id =
                is_inside.push(is_match[node.group] || node.parent.is_some_and(|it| is_inside[it]));
            inside += if is_inside[id] { node.own } else { Amount::default() };
        }
        let is_place =
            |&id: &NodeId| is_match[nodes[id].group] && nodes[id].total != Amount::default();
        let mut places: Vec<_> = nodes.ids().filter(is_place).collect();
        places
            .sort_by_cached_key(|&id| Reverse((is_named[nodes[id].group], nodes[id].total.weight)));
        // A function is all over an inverted tree, and its root there says the most.
        if shape == Shape::Inverted {
            let mut is_listed = groups.map(|_| false);
            places.retain(|&id| !std::mem::replace(&mut is_listed[nodes[id].group], true));
        }
        Self { is_match, weight: inside.weight, places }
    }
}

pub fn heaviest_place(trees: &Trees, group: GroupId) -> Option<NodeId> {
    let places = trees.tree.nodes.iter().filter(|(_, node)| node.group == group);
    places.min_by_key(|(_, node)| Reverse(node.total.weight)).map(|(id, _)| id)
}

/// The way from a root of the tree of this shape to the function of `place`.
pub fn path_to(trees: &Trees, shape: Shape, place: NodeId) -> Vec<Group> {
    let (flat, nodes) = (trees.report.flat, &trees.tree.nodes);
    let upwards: Vec<_> = match shape {
        Shape::Forward => trees.tree.ancestry(place).collect(),
        _ if flat.rows[nodes[place].group].own != Amount::default() => vec![place],
        _ => {
            let heaviest = |&id: &NodeId| {
                nodes[id].children.first().copied().filter(|_| nodes[id].own == Amount::default())
            };
            std::iter::successors(Some(place), heaviest).collect()
        }
    };
    upwards.into_iter().rev().map(|id| flat.group(nodes[id].group)).collect()
}

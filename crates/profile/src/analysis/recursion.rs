//! Folds the recursion in a call tree.
//!
//! A call that returns to a function on its stack goes back to that function's node, but only if
//! every function in between is also further out. So `a b a b a` becomes `a b a`, and not `a`,
//! which would take the sample from `b`. Each stack keeps its set of functions and its innermost
//! one, so each function keeps its self and total time; and no call is shown that was not made.

use super::tree::TreeBuilder;
use super::{CallTree, GroupId, NodeId, Visit};
use crate::*;

/// A circle of more calls is not folded, which bounds the work for each frame.
const LONGEST_CIRCLE: usize = 256;

impl CallTree {
    /// `groups` is the number of groups.
    pub fn with_recursion_folded(&self, groups: usize) -> Self {
        let mut folded = TreeBuilder::with_capacity(self.nodes.len());
        // For each folded node, whether its group is also further out.
        let mut is_repeat: Table<NodeId, bool> = Table::default();
        let mut open: Table<GroupId, u32> = std::iter::repeat_n(0, groups).collect();
        let mut path: Vec<NodeId> = Vec::new();
        for visit in self.walk(0) {
            let (Visit::Enter(id) | Visit::Leave(id)) = visit;
            let node = &self.nodes[id];
            if let Visit::Leave(_) = visit {
                open[node.group] -= 1;
                path.pop();
                continue;
            }
            let (caller, is_open) = (path.last().copied(), open[node.group] > 0);
            let outwards = |&it: &NodeId| folded.nodes[it].parent.filter(|_| is_repeat[it]);
            let earlier = std::iter::successors(caller.filter(|_| is_open), outwards)
                .take(LONGEST_CIRCLE)
                .find(|&it| folded.nodes[it].group == node.group);
            let place = earlier.unwrap_or_else(|| folded.child(caller, node.group));
            if place.index() == is_repeat.len() {
                is_repeat.push(is_open);
            }
            // How an inner frame was entered says nothing about the call that the node shows.
            match earlier {
                Some(_) => folded.nodes[place].marks.is_recursive = true,
                None => folded.nodes[place].marks |= node.marks,
            }
            folded.nodes[place].marks.is_recursive |= is_open;
            folded.add(place, node.own);
            open[node.group] += 1;
            path.push(place);
        }
        folded.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use crate::analysis::{Flat, Grouping};
    use crate::testing::{profile, seeded};
    use crate::*;

    /// Each letter is a frame.
    fn folded(stacks: &[(String, u64)]) -> BTreeMap<String, u64> {
        let spelled = |stack: &str| stack.chars().fold("m".into(), |all, c| format!("{all};{c}"));
        let stacks: Vec<(String, _)> = stacks.iter().map(|(it, n)| (spelled(it), *n)).collect();
        let profile = profile(&Vec::from_iter(stacks.iter().map(|(it, n)| (&**it, *n))), &[]);
        let flat = Flat::new(&profile, MetricId::from_index(0), Grouping::Function);
        let tree = flat.tree.with_recursion_folded(flat.rows.len());
        let leaves = tree.nodes.iter().filter(|(_, node)| node.own.samples > 0);
        let stack = |id| {
            let names = tree.ancestry(id).map(|it| flat.group(tree.nodes[it].group).name(&profile));
            names.collect::<String>().chars().rev().skip(1).collect()
        };
        leaves.map(|(id, node)| (stack(id), node.own.samples)).collect()
    }

    #[test]
    fn circles_are_gone_round_once() {
        for (stack, expected) in [
            ("aaaaax", "ax"),
            ("ababababx", "abx"),
            ("abababax", "abax"),
            ("abcabcabcab", "abcab"),
            ("aabbaabbx", "abx"),
            ("abaxa", "abaxa"),
        ] {
            assert_eq!(folded(&[(stack.into(), 3)]), [(expected.into(), 3)].into(), "{stack}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_function_keeps_its_time_and_no_call_is_made_up(
            stacks in prop::collection::vec(("[a-d]{1,14}", 1..9u64), 1..12),
        ) {
            let after = Vec::from_iter(folded(&stacks));
            for name in ['a', 'b', 'c', 'd'] {
                let figures = |stacks: &[(String, u64)]| {
                    let sum = |test: fn(&str, char) -> bool| -> u64 {
                        stacks.iter().filter(|it| test(&it.0, name)).map(|it| it.1).sum()
                    };
                    (sum(|it, name| it.ends_with(name)), sum(|it, name| it.contains(name)))
                };
                prop_assert_eq!(figures(&after), figures(&stacks));
            }
            let calls = |stacks: &[(String, u64)]| -> BTreeSet<Vec<u8>> {
                stacks.iter().flat_map(|it| it.0.as_bytes().windows(2)).map(Vec::from).collect()
            };
            prop_assert!(calls(&after).is_subset(&calls(&stacks)));
            prop_assert!(calls(&after).iter().all(|call| call[0] != call[1]));
        }
    }
}

//! The call graph, pruned to what a picture can hold.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arcprof_profile::analysis::{Flat, GroupId, Visit};
use arcprof_profile::*;

/// Functions below this share of the whole are left out, and links below a fifth of it.
const SMALLEST_SHARE: f64 = 0.005;

pub struct Link {
    pub caller: GroupId,
    pub callee: GroupId,
    pub weight: u64,
    pub calls: Option<u64>,
    /// All or part of the time passes through functions that were left out.
    pub is_indirect: bool,
}

pub struct Graph {
    pub nodes: Vec<GroupId>,
    /// Heaviest first.
    pub links: Vec<Link>,
}

impl Graph {
    /// `stacks` is `flat` itself, or the same analysis of its estimated stacks.
    pub fn new(profile: &Profile, flat: &Flat, stacks: &Flat, most_nodes: usize) -> Self {
        let nodes = choose(profile, flat, most_nodes);
        let mut is_kept = stacks.rows.map(|_| false);
        nodes.iter().for_each(|&node| is_kept[node] = true);

        let mut links = BTreeMap::new();
        for edge in flat.edges.iter().filter(|edge| is_kept[edge.callee]) {
            if let Some(caller) = edge.caller.filter(|&caller| is_kept[caller]) {
                let (callee, weight, calls) = (edge.callee, edge.total.weight, edge.calls);
                links.insert(
                    (caller, callee),
                    Link { caller, callee, weight, calls, is_indirect: false },
                );
            }
        }
        let least = (flat.all.weight as f64 * SMALLEST_SHARE / 5.0) as u64;
        for ((caller, callee), weight) in paths(stacks, &is_kept) {
            let none = Link { caller, callee, weight: 0, calls: None, is_indirect: false };
            let link = links.entry((caller, callee)).or_insert(none);
            if weight > link.weight.saturating_add(least) && caller != callee {
                (link.weight, link.is_indirect) = (weight, true);
            }
        }
        let mut links: Vec<Link> = links.into_values().collect();
        links.retain(|link| link.weight > 0 || link.calls.is_some());
        links.sort_by_key(|link| Reverse((link.weight, link.calls)));

        // Each function keeps its heaviest link in; the rest must earn their room.
        let mut has_caller = is_kept.map(|_| false);
        let mut spare = most_nodes / 2;
        links.retain(|link| {
            let is_first = link.caller != link.callee
                && !std::mem::replace(&mut has_caller[link.callee], true);
            let fits = !is_first && spare > 0 && (link.weight >= least || nodes.len() < most_nodes);
            spare -= usize::from(fits);
            is_first || fits
        });
        Self { nodes, links }
    }
}

/// If not all fit: half by their own time, and the rest by total, but for mere wrappers.
fn choose(profile: &Profile, flat: &Flat, most: usize) -> Vec<GroupId> {
    let mut nodes = flat.hottest(profile);
    if nodes.len() <= most {
        return nodes;
    }
    let least = (flat.all.weight as f64 * SMALLEST_SHARE) as u64;
    let mut heaviest_call = flat.rows.map(|_| 0);
    for edge in flat.edges.iter().rev().filter(|edge| edge.caller != Some(edge.callee)) {
        edge.caller.inspect(|&caller| heaviest_call[caller] = edge.total.weight);
    }
    nodes.retain(|&id| flat.rows[id].total.weight >= least);
    let mut rest = nodes.split_off(nodes.len().min(most.div_ceil(2)));
    rest.sort_by_cached_key(|&id| {
        let total = flat.rows[id].total.weight;
        let is_wrapper = total.saturating_sub(heaviest_call[id]) < least;
        (is_wrapper && flat.group(id).name(profile) != "main", Reverse(total))
    });
    nodes.extend(rest.into_iter().take(most - nodes.len()));
    nodes
}

/// The weight that passes from each kept function to the next kept one, directly or not.
fn paths(stacks: &Flat, is_kept: &Table<GroupId, bool>) -> BTreeMap<(GroupId, GroupId), u64> {
    // With each weight, how often the pair is open: a recursive stack counts once.
    let mut found: BTreeMap<_, (u64, u32)> = BTreeMap::new();
    let mut callers = Vec::new();
    for visit in stacks.tree.walk(0) {
        let (Visit::Enter(id) | Visit::Leave(id)) = visit;
        let node = &stacks.tree.nodes[id];
        if !is_kept[node.group] {
            continue;
        }
        let is_entry = matches!(visit, Visit::Enter(_));
        callers.pop_if(|_| !is_entry);
        if let Some(&caller) = callers.last() {
            let (weight, open) = found.entry((caller, node.group)).or_default();
            if is_entry && *open == 0 {
                *weight = weight.saturating_add(node.total.weight);
            }
            *open = if is_entry { *open + 1 } else { *open - 1 };
        }
        callers.extend(is_entry.then_some(node.group));
    }
    found.into_iter().map(|(pair, (weight, _))| (pair, weight)).collect()
}

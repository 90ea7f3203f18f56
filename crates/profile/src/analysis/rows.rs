//! The figures of one row of a report, and of what passes between two.

use rustc_hash::FxHashMap;

use super::GroupId;
use crate::Amount;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Row {
    pub own: Amount,
    /// Its own and its callees', with a recursive stack counted once.
    pub total: Amount,
    /// Whether `total` was shared out by call counts rather than measured in stacks.
    pub total_is_estimate: bool,
    /// Every entry, the recursive ones included. `None` where calls were not counted.
    pub calls: Option<u64>,
    pub recursive_calls: u64,
    /// The time includes that of inlined copies, which are never entered and so have no calls.
    pub has_inlined_copies: bool,
    /// The number of the cycle that it is in. Its total then leaves out the other members.
    pub cycle: Option<u32>,
}

/// What passed from a caller to a callee.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    /// `None` for calls from outside the profiled code.
    pub caller: Option<GroupId>,
    pub callee: GroupId,
    /// The callee's total while this caller called it.
    pub total: Amount,
    /// False where an estimate cannot tell the time, as for the calls of a cycle's member.
    pub is_timed: bool,
    pub calls: Option<u64>,
}

pub(super) type Edges = FxHashMap<(Option<GroupId>, GroupId), Edge>;

pub(super) fn edge(edges: &mut Edges, caller: Option<GroupId>, callee: GroupId) -> &mut Edge {
    let empty = Edge { caller, callee, total: Amount::default(), is_timed: true, calls: None };
    edges.entry((caller, callee)).or_insert(empty)
}

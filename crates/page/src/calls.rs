//! Counted calls, and the times that are estimated from them. Both are of the whole run.

use arcprof_formats::Subject;
use arcprof_profile::Id;
use arcprof_profile::analysis::{Flat, GroupId, Grouping, function_in_estimate};
use serde::Serialize;

/// Counts are decimal text, since JavaScript's numbers are exact only up to 2^53.
#[derive(Default, Serialize)]
pub struct Counts {
    /// Function, calls, recursive calls.
    rows: Vec<(usize, String, String)>,
    /// Caller, callee, calls.
    edges: Vec<(Option<usize>, usize, String)>,
}

/// The figures of `report` for a profile without stacks.
#[derive(Serialize)]
pub struct Estimate {
    /// The estimated stacks, as nodes of the tree with their own weights.
    stacks: Vec<(usize, u64)>,
    /// Function, own weight, total weight.
    rows: Vec<(usize, u64, u64)>,
    /// Caller, callee, weight if it is known.
    edges: Vec<(Option<usize>, usize, Option<u64>)>,
}

impl Counts {
    pub fn of_both_views(subject: &Subject) -> [Self; 2] {
        if subject.profile.arcs.is_empty() {
            return Default::default();
        }
        [Grouping::Function, Grouping::Inline].map(|grouping| Self::new(subject, grouping))
    }

    fn new(subject: &Subject, grouping: Grouping) -> Self {
        let flat = Flat::new(subject.profile, subject.metric, grouping);
        let function = |id| function_of(subject, &flat, id);
        let rows = flat.rows.iter().filter_map(|(id, row)| {
            Some((function(id), row.calls?.to_string(), row.recursive_calls.to_string()))
        });
        let edges = flat.edges.iter().filter_map(|edge| {
            Some((edge.caller.map(function), function(edge.callee), edge.calls?.to_string()))
        });
        Self { rows: rows.collect(), edges: edges.collect() }
    }
}

impl Estimate {
    pub fn new(subject: &Subject, stacks: Vec<(usize, u64)>) -> Self {
        let flat = Flat::new(subject.profile, subject.metric, Grouping::Function);
        let function = |id| function_of(subject, &flat, id);
        let rows =
            flat.rows.iter().map(|(id, row)| (function(id), row.own.weight, row.total.weight));
        let edges = flat.edges.iter().map(|edge| {
            let weight = edge.is_timed.then_some(edge.total.weight);
            (edge.caller.map(function), function(edge.callee), weight)
        });
        Self { stacks, rows: rows.collect(), edges: edges.collect() }
    }
}

fn function_of(subject: &Subject, flat: &Flat, id: GroupId) -> usize {
    let function = function_in_estimate(subject.profile, flat.group(id));
    function.expect("the page groups by function").index()
}

//! Cuts a listing into the regions that are worth reading, and puts them in order of heat.

use std::cmp::Reverse;
use std::ops::Range;

use arcprof_profile::Amount;

use crate::{Annotation, Cost};

/// The cold rows that are shown on each side of a hot one.
const CONTEXT: usize = 2;
/// A gap this short takes less room than the head of another region.
const SHORT_GAP: usize = 2;
/// Once this many rows are shown, only regions with a large enough share follow.
const ROOM_FOR_MINOR_REGIONS: usize = 100;
const MINOR_SHARE: f64 = 0.01;

#[derive(Debug, PartialEq, Eq)]
pub struct Region {
    /// Which of the runs it is in, and where.
    pub run: usize,
    pub rows: Range<usize>,
    pub own: Amount,
    total: u64,
    calls: u64,
}

/// Each of `runs` holds rows that follow each other, with the cost of those that have code.
pub fn choose(annotation: &Annotation, runs: &[Vec<Option<&Cost>>], whole: bool) -> Vec<Region> {
    let is_hot = |cost: &Option<&Cost>| cost.is_some_and(|cost| *cost != Cost::default());
    let whole = whole || !runs.iter().flatten().any(is_hot);
    let mut regions = Vec::new();
    for (run, costs) in runs.iter().enumerate() {
        let hot = (0..costs.len()).filter(|&row| whole || is_hot(&costs[row]));
        regions.extend(surroundings(hot, costs.len()).into_iter().map(|rows| {
            let costs = costs[rows.clone()].iter().flatten();
            let own = costs.clone().map(|cost| cost.own).sum();
            let total = costs.clone().map(|cost| cost.total).sum::<Amount>().weight;
            Region {
                run,
                rows,
                own,
                total,
                calls: costs.map(|cost| cost.call_count()).fold(0, u64::saturating_add),
            }
        }));
    }
    if whole {
        return regions;
    }
    // In a function that does little but call others, its own few samples say nothing.
    let mostly_calls = annotation.own.weight < annotation.total.weight / 20;
    regions.sort_by_key(|it| {
        Reverse((if mostly_calls { it.total } else { it.own.weight }, it.total, it.calls))
    });
    let all_calls = regions.iter().map(|region| region.calls).fold(0, u64::saturating_add);
    let mut shown = 0;
    regions.retain(|region| {
        let shares = [
            (region.own.weight, annotation.own.weight),
            (region.total, annotation.total.weight),
            (region.calls, all_calls),
        ];
        let is_major = shares.iter().any(|&(part, whole)| part as f64 > whole as f64 * MINOR_SHARE);
        let is_shown = is_major || shown < ROOM_FOR_MINOR_REGIONS;
        shown += region.rows.len();
        is_shown
    });
    regions
}

/// The ranges that hold the `hot` rows, which come in order, and their context.
fn surroundings(hot: impl Iterator<Item = usize>, length: usize) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for row in hot {
        let start = if row <= CONTEXT + SHORT_GAP { 0 } else { row - CONTEXT };
        let end = if row + 1 + CONTEXT + SHORT_GAP >= length { length } else { row + 1 + CONTEXT };
        match ranges.last_mut() {
            Some(last) if start <= last.end + SHORT_GAP => last.end = end,
            _ => ranges.push(start..end),
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::surroundings;

    #[test]
    fn only_long_gaps_are_folded() {
        assert_eq!(surroundings([4, 11, 30, 45].into_iter(), 50), [0..14, 28..33, 43..50]);
    }
}

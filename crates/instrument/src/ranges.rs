//! Searches in addresses, and in ranges of them, that are in order.

use std::ops::Range;

/// In order, with those that touch or overlap made one.
pub fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges
}

/// `ranges` must be disjoint.
pub fn overlap(ranges: &[Range<u64>], addresses: &Range<u64>) -> bool {
    let next = ranges.partition_point(|range| range.end <= addresses.start);
    ranges.get(next).is_some_and(|range| range.start < addresses.end)
}

pub fn within<'a>(addresses: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let later = &addresses[addresses.partition_point(|&address| address < range.start)..];
    &later[..later.partition_point(|&address| address < range.end)]
}

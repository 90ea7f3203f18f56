//! Where code that we add to a process may lie.

use std::ops::Range;

const PAGE: u64 = 4096;
/// A little less than a 32-bit distance reaches.
const REACH: u64 = (2 << 30) - (32 << 20);
const STRIDE: usize = 32 << 20;
/// Leaves alone the pages that catch null pointers.
const LOWEST: u64 = 1 << 28;

/// Whether `size` bytes at `start` reach all of `span`.
pub fn is_in_reach(span: &Range<u64>, start: u64, size: u64) -> bool {
    (start + size).max(span.end) - start.min(span.start) < REACH
}

/// Addresses from which `size` bytes reach all of `span`, the best first. They are far from it, and
/// below it if they can be, to leave room for the heap and the stack.
pub fn places_near(span: &Range<u64>, size: u64) -> impl Iterator<Item = u64> + use<> {
    let lowest = span.end.saturating_sub(REACH).next_multiple_of(PAGE).max(LOWEST);
    let highest = (span.start + REACH).saturating_sub(size);
    let start = span.start;
    let places: Vec<_> = (lowest..highest).step_by(STRIDE).collect();
    let (below, above): (Vec<_>, Vec<_>) = places.into_iter().partition(|&place| place < start);
    below.into_iter().chain(above.into_iter().rev())
}

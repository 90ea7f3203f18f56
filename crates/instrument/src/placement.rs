//! Where code that we add to a process may lie.

use std::ops::Range;

use arcprof_symbols::Binary;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
/// Addresses and sizes that are multiples of this suit every kernel.
pub const LARGEST_PAGE: u64 = if IS_AARCH64 { 64 << 10 } else { 4096 };
const STRIDE: usize = if IS_AARCH64 { 1 << 20 } else { 32 << 20 };
/// A little less than a jump reaches.
const REACH: u64 = if IS_AARCH64 { 128 << 20 } else { 2 << 30 } - STRIDE as u64;
/// Leaves alone the pages that catch null pointers.
const LOWEST: u64 = if IS_AARCH64 { 1 << 20 } else { 1 << 28 };

/// The part of a module that our code must be near. On aarch64 data is reached from much further.
pub fn reached_part(binary: &Binary) -> Range<u64> {
    if IS_AARCH64 { binary.text().start.0..binary.text().end.0 } else { binary.span() }
}

/// Whether `size` bytes at `start` reach all of `span`.
pub fn is_in_reach(span: &Range<u64>, start: u64, size: u64) -> bool {
    (start + size).max(span.end) - start.min(span.start) < REACH
}

/// Addresses from which `size` bytes reach all of `span`, the best first. They are far from it, and
/// below it if they can be, to leave room for the heap and the stack.
pub fn places_near(span: &Range<u64>, size: u64) -> impl Iterator<Item = u64> + use<> {
    let lowest = span.end.saturating_sub(REACH).next_multiple_of(LARGEST_PAGE).max(LOWEST);
    let highest = (span.start + REACH).saturating_sub(size);
    let start = span.start;
    let places: Vec<_> = (lowest..highest).step_by(STRIDE).collect();
    let (below, above): (Vec<_>, Vec<_>) = places.into_iter().partition(|&place| place < start);
    below.into_iter().chain(above.into_iter().rev())
}

/// Where `size` bytes lie as close below `address` as they can.
pub fn place_below(address: u64, size: u64) -> Option<u64> {
    let start = address.checked_sub(size)?;
    Some(start - start % LARGEST_PAGE).filter(|&start| start >= LOWEST)
}

/// The free addresses from which `size` bytes reach all of `reached`, the best first. `taken` are the
/// mappings of the process, in order, and `module` holds `reached`.
pub fn places_between(
    taken: &[Range<u64>],
    (module, reached): (&Range<u64>, &Range<u64>),
    size: u64,
) -> Vec<u64> {
    let ends = [0].into_iter().chain(taken.iter().map(|mapping| mapping.end));
    let gaps: Vec<_> = ends.zip(taken).map(|(end, next)| end..next.start).collect();
    let below = gaps.iter().rev().filter_map(|gap| place_below(gap.end.min(module.start), size));
    // A heap grows up from a program at a fixed address, and a stack down to the libraries.
    let far = places_near(reached, size).filter(|_| module.start < 1 << 32);
    let above = gaps.iter().map(|gap| gap.start.max(module.end).next_multiple_of(LARGEST_PAGE));
    let is_free = |start: u64| {
        let gap = gaps.get(gaps.partition_point(|gap| gap.end < start + size));
        gap.is_some_and(|gap| gap.start <= start)
            && (start + size <= module.start || start >= module.end)
    };
    let all = below.chain(far).chain(above);
    all.filter(|&start| is_in_reach(reached, start, size) && is_free(start)).collect()
}

//! Ranges that all share an address, in the order in which they came.
//!
//! The span of any of them has no gaps, so it tells exactly whether one of them holds an address.
//! Spans are kept as in a Fenwick tree, which lets a search pass over long runs at once.

use std::ops::Range;

#[derive(Default)]
pub(super) struct Pile(Vec<Member>);

struct Member {
    entry: usize,
    addresses: Range<u64>,
    /// Of the `run_length` members that end with this one.
    span: Range<u64>,
}

fn run_length(position: usize) -> usize {
    1 << position.trailing_ones()
}

impl Pile {
    pub fn push(&mut self, entry: usize, addresses: Range<u64>) {
        let position = self.0.len();
        let parts = (0..position.trailing_ones()).map(|bit| &self.0[position - (1 << bit)].span);
        let span = parts.fold(addresses.clone(), |a, b| a.start.min(b.start)..a.end.max(b.end));
        // Most piles never get a second.
        self.0.reserve_exact(self.0.is_empty().into());
        self.0.push(Member { entry, addresses, span });
    }

    /// The entries that hold `address`: the last that `is_past`, and all the later ones.
    pub fn around(
        &self,
        address: u64,
        is_past: impl Fn(usize) -> bool,
    ) -> (Option<usize>, impl Iterator<Item = usize>) {
        let divide = self.0.partition_point(|member| is_past(member.entry));
        let next = move |&position: &usize| self.first_from(position + 1, address);
        let later = std::iter::successors(self.first_from(divide, address), next);
        let entry = |position: usize| self.0[position].entry;
        (self.last_before(divide, address).map(entry), later.map(entry))
    }

    fn last_before(&self, mut end: usize, address: u64) -> Option<usize> {
        loop {
            let position = end.checked_sub(1)?;
            let Member { addresses, span, .. } = &self.0[position];
            if addresses.contains(&address) {
                return Some(position);
            }
            end -= if span.contains(&address) { 1 } else { run_length(position) };
        }
    }

    fn first_from(&self, mut position: usize, address: u64) -> Option<usize> {
        while !self.0.get(position)?.addresses.contains(&address) {
            let is_passed = |length: &usize| {
                let last = position + length - 1;
                run_length(last) == *length
                    && self.0.get(last).is_some_and(|member| !member.span.contains(&address))
            };
            position +=
                (1..usize::BITS).map(|bit| 1 << bit).take_while(is_passed).last().unwrap_or(1);
        }
        Some(position)
    }
}

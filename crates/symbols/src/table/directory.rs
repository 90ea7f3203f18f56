//! Finds an address in a sorted list in about one step. A binary search of a large table misses the
//! cache at every level.

use std::ops::Range;

#[derive(Default)]
pub struct Directory {
    lowest: u64,
    /// A cell covers `1 << shift` addresses.
    shift: u32,
    /// How many of the list's addresses lie below each cell, and then in all.
    below: Vec<u32>,
}

impl Directory {
    pub fn new<T>(sorted: &[T], address: impl Fn(&T) -> u64) -> Self {
        let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else {
            return Self::default();
        };
        let (lowest, span) = (address(first), address(last) - address(first));
        let shift = ((span / sorted.len() as u64).checked_ilog2().unwrap_or(0) + 1).min(63);
        let mut below = Vec::with_capacity((span >> shift) as usize + 2);
        for (position, row) in sorted.iter().enumerate() {
            below.resize(((address(row) - lowest) >> shift) as usize + 1, position as u32);
        }
        below.push(sorted.len() as u32);
        Self { lowest, shift, below }
    }

    /// The rows before this range lie below `address`, and those after it above.
    #[inline]
    pub fn around(&self, address: u64) -> Range<usize> {
        let Some(last) = self.below.len().checked_sub(2) else { return 0..0 };
        let cell = (address.saturating_sub(self.lowest) >> self.shift).min(last as u64) as usize;
        self.below[cell] as usize..self.below[cell + 1] as usize
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::Directory;

    fn address() -> impl Strategy<Value = u64> {
        prop_oneof![0..300u64, any::<u64>(), u64::MAX - 9..=u64::MAX]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_range_holds_the_address(mut list in prop::collection::vec(address(), 0..20), wanted in address()) {
            list.sort_unstable();
            let directory = Directory::new(&list, |address| *address);
            for wanted in list.iter().copied().chain([wanted]) {
                let range = directory.around(wanted);
                prop_assert!(list[..range.start].iter().all(|&address| address < wanted));
                prop_assert!(list[range.end..].iter().all(|&address| address > wanted));
            }
        }
    }
}

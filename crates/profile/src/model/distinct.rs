//! Finds a row in a list without keeping a second copy of it.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{Id, Table};

/// The positions of a list's rows, with their hashes. At eight bytes a row it stays in the cache
/// and grows without reading the rows.
#[derive(Default)]
pub struct Distinct(HashTable<(u32, u32)>);

/// The table takes its bucket from the low bits and its tag from the high ones.
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn hash(key: impl Hash) -> u32 {
    FxBuildHasher.hash_one(key) as u32
}

impl Distinct {
    /// The position of the row with this key, which `has_key` confirms. If there is none, the caller
    /// must append it to the list.
    pub fn find_or_add(
        &mut self,
        key: impl Hash,
        has_key: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (hash, next) = (hash(key), self.0.len());
        let is_same = |&(other, row): &(u32, u32)| other == hash && has_key(row as usize);
        let entry = self.0.entry(spread(hash), is_same, |&(hash, _)| spread(hash));
        let row = entry.or_insert((hash, next as u32)).get().1 as usize;
        (row != next).then_some(row)
    }

    pub fn intern<I: Id, T: Eq + Hash>(&mut self, table: &mut Table<I, T>, row: T) -> I {
        match self.find_or_add(&row, |position| table.rows()[position] == row) {
            Some(position) => I::from_index(position),
            None => table.push(row),
        }
    }

    pub fn reserve(&mut self, rows: usize) {
        self.0.reserve(rows, |&(hash, _)| spread(hash));
    }
}

/// The same for rows that often come in order, as a large program's functions do. Each has a rank,
/// which must follow from its key. One that ranks above all before it is new for certain, so the
/// index, which would outgrow the cache, is built only when a row comes out of order.
#[derive(Default)]
pub struct RankedDistinct {
    index: Distinct,
    highest: u64,
    /// The hashes of the last rows, which are not in the index yet.
    unindexed: Vec<u32>,
}

impl RankedDistinct {
    pub fn find_or_add(
        &mut self,
        rank: u64,
        key: impl Hash,
        has_key: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let rows = self.index.0.len() + self.unindexed.len();
        if rank > self.highest || rows == 0 {
            self.highest = rank;
            self.unindexed.push(hash(key));
            return None;
        }
        if !self.unindexed.is_empty() && has_key(rows - 1) {
            return Some(rows - 1);
        }
        self.index.reserve(self.unindexed.len());
        for hash in std::mem::take(&mut self.unindexed) {
            let row = (hash, self.index.0.len() as u32);
            self.index.0.insert_unique(spread(hash), row, |&(hash, _)| spread(hash));
        }
        self.index.find_or_add(key, has_key)
    }

    pub fn intern<I: Id, T: Eq + Hash>(&mut self, table: &mut Table<I, T>, rank: u64, row: T) -> I {
        match self.find_or_add(rank, &row, |position| table.rows()[position] == row) {
            Some(position) => I::from_index(position),
            None => table.push(row),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::RankedDistinct;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn rows_are_found_in_any_order(steps in prop::collection::vec(-6..9i64, 0..60)) {
            let (mut distinct, mut rows, mut key) = (RankedDistinct::default(), Vec::new(), 0u64);
            for step in steps {
                key = key.saturating_add_signed(step);
                let found = distinct.find_or_add(key / 2, key, |row| rows[row] == key);
                prop_assert_eq!(found, rows.iter().position(|&row| row == key));
                rows.extend(found.is_none().then_some(key));
            }
        }
    }
}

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

impl Distinct {
    /// The position of the row with this key, which `has_key` confirms. If there is none, the caller
    /// must append it to the list.
    pub fn find_or_add(
        &mut self,
        key: impl Hash,
        has_key: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (hash, next) = (FxBuildHasher.hash_one(key) as u32, self.0.len());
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

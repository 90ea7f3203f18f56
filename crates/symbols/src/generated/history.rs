//! Which listed code was at an address at a given time.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pile::Pile;

/// Of a name in a dump, and of a line of a map. The code of a longer one has no name.
pub(super) const LONGEST_NAME: usize = 1 << 16;

/// More names than this are not told apart.
const MOST_CANDIDATES: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub addresses: Range<u64>,
    /// Empty for code that has no name, which still ends the names of what was there before.
    pub name: Arc<str>,
    /// It was listed between these times. They are equal if that is known exactly.
    pub written_ns: Range<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Meaning<'a> {
    Unlisted,
    Code(&'a Entry),
    /// Nothing tells which was there at that time. Their names differ, and the last is the latest.
    OneOf(Vec<&'a Entry>),
}

#[derive(Default)]
pub(super) struct History {
    /// In order of time.
    entries: Vec<Entry>,
    /// Each entry is under the smallest aligned block that holds it, and so reaches across its middle.
    blocks: FxHashMap<(u32, u64), Pile>,
    /// A bit for each size of block that is in use.
    sizes: u128,
}

/// The block of 2^`bits` bytes that holds `address`.
fn block(bits: u32, address: u64) -> (u32, u64) {
    (bits, address.unbounded_shr(bits))
}

impl History {
    pub fn push(&mut self, mut entry: Entry) {
        let Range { start, end } = entry.addresses;
        let Some(last) = end.checked_sub(1).filter(|&last| last >= start) else { return };
        if let Some(before) = self.last_written_ns() {
            let Range { start, end } = entry.written_ns;
            entry.written_ns = start.max(before.start)..end.max(before.end);
        }
        let bits = u64::BITS - (start ^ last).leading_zeros();
        self.sizes |= 1 << bits;
        self.blocks.entry(block(bits, start)).or_default().push(self.entries.len(), start..end);
        self.entries.push(entry);
    }

    /// The list goes on, but cannot be read, so any code may have been replaced.
    pub fn end_names(&mut self, written_ns: Range<u64>) {
        self.push(Entry { addresses: 0..u64::MAX, name: "".into(), written_ns });
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn last_written_ns(&self) -> Option<Range<u64>> {
        self.entries.last().map(|entry| entry.written_ns.clone())
    }

    pub fn at(&self, address: u64, time_ns: u64) -> (Meaning<'_>, Range<u64>) {
        let (mut before, mut after) = (None, Vec::new());
        let sizes = (0..=u64::BITS).filter(|bits| self.sizes >> bits & 1 == 1);
        for pile in sizes.filter_map(|bits| self.blocks.get(&block(bits, address))) {
            let is_past = |index: usize| self.entries[index].written_ns.end <= time_ns;
            let (last, later) = pile.around(address, is_past);
            before = before.max(last);
            after.extend(later.take(16 * MOST_CANDIDATES));
        }
        after.sort_unstable();
        let before = before.map(|index| &self.entries[index]);
        let mut after = after.into_iter().map(|index| &self.entries[index]).peekable();
        let since_ns = before.map_or(0, |entry| entry.written_ns.end);
        let Some(next) = after.peek().map(|entry| entry.written_ns.clone()) else {
            return (one_of(before.into_iter()), since_ns..u64::MAX);
        };
        match before {
            Some(_) if time_ns < next.start => (one_of(before.into_iter()), since_ns..next.start),
            // Code that nothing has been listed for is among the next to be listed there.
            _ => {
                let since_ns = if before.is_some() { next.start.max(since_ns) } else { 0 };
                let together = after.take_while(|entry| entry.written_ns == next);
                (one_of(before.into_iter().chain(together)), since_ns..next.end)
            }
        }
    }
}

fn one_of<'a>(entries: impl Iterator<Item = &'a Entry>) -> Meaning<'a> {
    let mut distinct: Vec<&Entry> = Vec::new();
    for entry in entries {
        distinct.retain(|other| other.name != entry.name);
        distinct.push(entry);
    }
    match distinct[..] {
        _ if !(1..=MOST_CANDIDATES).contains(&distinct.len()) => Meaning::Unlisted,
        _ if distinct.iter().any(|entry| entry.name.is_empty()) => Meaning::Unlisted,
        [only] => Meaning::Code(only),
        _ => Meaning::OneOf(distinct),
    }
}

//! Which listed code was at an address at a given time.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// Each entry is kept under the blocks that it touches, of the first of these sizes that is as large.
const BLOCK_BITS: [u32; 6] = [9, 13, 18, 26, 40, 63];
/// More names than this are not told apart.
const MOST_CANDIDATES: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub addresses: Range<u64>,
    pub name: Box<str>,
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
    blocks: FxHashMap<(u32, u64), Vec<usize>>,
}

impl History {
    pub fn push(&mut self, mut entry: Entry) {
        let Range { start, end } = entry.addresses;
        let Some(last) = end.checked_sub(1).filter(|&last| last >= start) else { return };
        if let Some(before) = self.last_written_ns() {
            let Range { start, end } = entry.written_ns;
            entry.written_ns = start.max(before.start)..end.max(before.end);
        }
        let bits = BLOCK_BITS.into_iter().find(|bits| (last - start) >> bits == 0).unwrap_or(63);
        for block in start >> bits..=last >> bits {
            self.blocks.entry((bits, block)).or_default().push(self.entries.len());
        }
        self.entries.push(entry);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn last_written_ns(&self) -> Option<Range<u64>> {
        self.entries.last().map(|entry| entry.written_ns.clone())
    }

    pub fn at(&self, address: u64, time_ns: u64) -> (Meaning<'_>, Range<u64>) {
        let covers = |&&index: &&usize| self.entries[index].addresses.contains(&address);
        let (mut before, mut after) = (None, Vec::new());
        for block in BLOCK_BITS.iter().filter_map(|&bits| self.blocks.get(&(bits, address >> bits)))
        {
            let is_past = |&index: &usize| self.entries[index].written_ns.end <= time_ns;
            let (past, rest) = block.split_at(block.partition_point(is_past));
            before = before.max(past.iter().rfind(covers));
            after.extend(rest.iter().filter(covers).take(16 * MOST_CANDIDATES).copied());
        }
        after.sort_unstable();
        let before = before.map(|&index| &self.entries[index]);
        let mut after = after.into_iter().map(|index| &self.entries[index]).peekable();
        let since_ns = before.map_or(0, |entry| entry.written_ns.end);
        let Some(next) = after.peek().map(|entry| entry.written_ns.clone()) else {
            return (before.map_or(Meaning::Unlisted, Meaning::Code), since_ns..u64::MAX);
        };
        match before {
            Some(entry) if time_ns < next.start => (Meaning::Code(entry), since_ns..next.start),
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
        [only] => Meaning::Code(only),
        _ if distinct.len() > MOST_CANDIDATES => Meaning::Unlisted,
        _ => Meaning::OneOf(distinct),
    }
}

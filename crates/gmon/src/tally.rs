//! The sum of one module's files, at link-time addresses.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Range;

use arcprof_profile::Amount;
use rustc_hash::FxHashMap;

use crate::fit::Shift;
use crate::format::{GmonFile, Histogram};
use crate::program::{Code, Instructions};

/// Counts by key, in the order in which the keys first came.
pub struct Counts<K> {
    positions: FxHashMap<K, usize>,
    pub rows: Vec<(K, u64)>,
}

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self { positions: FxHashMap::default(), rows: Vec::new() }
    }
}

impl<K: Copy + Eq + Hash> Extend<(K, u64)> for Counts<K> {
    fn extend<I: IntoIterator<Item = (K, u64)>>(&mut self, counts: I) {
        let counts = counts.into_iter();
        self.positions.reserve(counts.size_hint().0.saturating_sub(self.rows.len()));
        for (key, count) in counts {
            let position = *self.positions.entry(key).or_insert(self.rows.len());
            match self.rows.get_mut(position) {
                Some((_, sum)) => *sum = sum.saturating_add(count),
                None => self.rows.push((key, count)),
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArcKey {
    /// 0 for a caller outside the module.
    pub caller: u64,
    pub callee: u64,
    pub precision: Precision,
}

/// What a caller's address means.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Precision {
    ReturnAddress,
    /// A return address, or as in gprof's sums the start of the calling function or line.
    Unrounded,
    /// The return address lies within so many bytes from it.
    Rounded(u8),
}

/// The places that a bucket's samples may have hit, and what each has been given.
pub struct Bucket {
    pub addresses: Vec<u64>,
    shares: Vec<u64>,
    pub amounts: Vec<Amount>,
}

impl Bucket {
    /// A sample hits the start of an instruction, and padding between functions never runs.
    fn new(range: &Range<u64>, code: Code, instructions: &mut Instructions) -> Self {
        let parts = code.owners(range.clone()).into_iter().map(|(part, _)| part);
        let mut places = Vec::new();
        for part in parts.clone() {
            places.extend(instructions.starting_in(part).iter().map(|&address| (address, 1)));
        }
        if places.is_empty() {
            places.extend(parts.map(|part| (part.start, part.end - part.start)));
        }
        if places.is_empty() {
            places.push((range.start, 1));
        }
        let amounts = vec![Amount::default(); places.len()];
        let (addresses, shares) = places.into_iter().unzip();
        Self { addresses, shares, amounts }
    }

    /// Whole samples are shared out file by file, so that sums do not depend on order or grouping.
    fn add(&mut self, samples: u64, histogram: &Histogram) {
        for (amount, samples) in self.amounts.iter_mut().zip(apportion(samples, &self.shares)) {
            *amount += Amount { samples, weight: weight(samples, histogram) };
        }
    }
}

#[derive(Default)]
pub struct Tally {
    pub buckets: FxHashMap<Range<u64>, Bucket>,
    pub arcs: Counts<ArcKey>,
    pub blocks: BTreeMap<u64, u64>,
}

impl Tally {
    pub fn add(&mut self, file: &GmonFile, shift: Shift, code: Code) {
        let mut instructions = Instructions::new(code);
        for histogram in &file.histograms {
            for (range, samples) in histogram.hit_ranges(file.shape) {
                let range = shift.apply_range(&range);
                let bucket = self
                    .buckets
                    .entry(range)
                    .or_insert_with_key(|range| Bucket::new(range, code, &mut instructions));
                bucket.add(samples, histogram);
            }
        }
        let precision = match file.caller_rounding() {
            1 if file.build_hash.is_some() => Precision::ReturnAddress,
            1 => Precision::Unrounded,
            bytes => Precision::Rounded(bytes as u8),
        };
        self.arcs.extend(file.arcs.iter().map(|arc| {
            let caller = shift.apply_to_caller(arc.caller);
            (ArcKey { caller, callee: shift.apply(arc.callee), precision }, arc.count)
        }));
        self.add_blocks(file.blocks.iter().map(|block| (shift.apply(block.address), block.count)));
    }

    fn add_blocks(&mut self, blocks: impl IntoIterator<Item = (u64, u64)>) {
        for (address, count) in blocks {
            let sum = self.blocks.entry(address).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn join(&mut self, other: Self) {
        for (range, theirs) in other.buckets {
            match self.buckets.entry(range) {
                Entry::Vacant(entry) => _ = entry.insert(theirs),
                Entry::Occupied(ours) => {
                    let pairs = ours.into_mut().amounts.iter_mut().zip(theirs.amounts);
                    pairs.for_each(|(ours, theirs)| *ours += theirs);
                }
            }
        }
        self.arcs.extend(other.arcs.rows);
        self.add_blocks(other.blocks);
    }
}

/// Whole numbers in proportion to `shares`, which add up to `count`.
pub fn apportion(count: u64, shares: &[u64]) -> impl Iterator<Item = u64> {
    let whole: f64 = shares.iter().map(|&share| share as f64).sum();
    let (mut so_far, mut given) = (0.0, 0);
    shares.iter().map(move |&share| {
        so_far += share as f64;
        let due =
            if so_far < whole { (count as f64 * so_far / whole).round() as u64 } else { count };
        due.min(count) - std::mem::replace(&mut given, due.min(count))
    })
}

/// Nanoseconds for a histogram of time; other histograms count their own events.
pub fn weight(samples: u64, histogram: &Histogram) -> u64 {
    if histogram.unit != Histogram::SECONDS {
        return samples;
    }
    (samples as f64 * 1e9 / f64::from(histogram.rate)).round() as u64
}

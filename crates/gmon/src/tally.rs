//! The sum of one module's files, at link-time addresses.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Range;

use arcprof_profile::Amount;
use rustc_hash::FxHashMap;

use crate::fit::Shift;
use crate::format::{GmonFile, Histogram};
use crate::program::Code;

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

/// A part of a bucket that belongs to one function.
pub struct Piece {
    pub address: u64,
    pub function: u64,
    share: u64,
    pub amount: Amount,
}

#[derive(Default)]
pub struct Tally {
    pub buckets: FxHashMap<Range<u64>, Vec<Piece>>,
    pub arcs: Counts<ArcKey>,
    pub blocks: BTreeMap<u64, u64>,
}

impl Tally {
    pub fn add(&mut self, file: &GmonFile, shift: Shift, code: Code) {
        for histogram in &file.histograms {
            for (range, samples) in histogram.hit_ranges(file.shape) {
                let range = shift.apply_range(&range);
                let pieces =
                    self.buckets.entry(range).or_insert_with_key(|range| pieces(range, code));
                share_out(pieces, samples, histogram);
            }
        }
        let precision = match file.caller_rounding() {
            1 if file.build_hash.is_some() => Precision::ReturnAddress,
            1 => Precision::Unrounded,
            bytes => Precision::Rounded(bytes as u8),
        };
        self.arcs.extend(file.arcs.iter().map(|arc| {
            let caller = if arc.caller == 0 { 0 } else { shift.apply(arc.caller) };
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
                    let pairs = ours.into_mut().iter_mut().zip(theirs);
                    pairs.for_each(|(ours, theirs)| ours.amount += theirs.amount);
                }
            }
        }
        self.arcs.extend(other.arcs.rows);
        self.add_blocks(other.blocks);
    }
}

/// Padding between functions never runs, so it gets no share.
fn pieces(bucket: &Range<u64>, code: Code) -> Vec<Piece> {
    let piece =
        |address, function, share| Piece { address, function, share, amount: Amount::default() };
    let owners = code.owners(bucket.clone());
    if owners.is_empty() {
        return vec![piece(bucket.start, bucket.start, 1)];
    }
    owners
        .into_iter()
        .map(|(part, function)| piece(part.start, function.start.0, part.end - part.start))
        .collect()
}

/// Whole samples are shared out file by file, so that sums do not depend on order or grouping.
fn share_out(pieces: &mut [Piece], samples: u64, histogram: &Histogram) {
    let whole: u128 = pieces.iter().map(|piece| u128::from(piece.share)).sum();
    let (mut shares, mut given) = (0, 0);
    for piece in pieces {
        shares += u128::from(piece.share);
        let due = if shares == whole {
            samples
        } else {
            ((u128::from(samples) * shares + whole / 2) / whole) as u64
        };
        let samples = due - std::mem::replace(&mut given, due);
        piece.amount += Amount { samples, weight: weight(samples, histogram) };
    }
}

/// Nanoseconds for a histogram of time; other histograms count their own events.
pub fn weight(samples: u64, histogram: &Histogram) -> u64 {
    if histogram.unit != Histogram::SECONDS {
        return samples;
    }
    (samples as f64 * 1e9 / f64::from(histogram.rate)).round() as u64
}

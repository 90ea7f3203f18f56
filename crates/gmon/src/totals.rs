//! The sum of one module's files, at link-time addresses.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;

use arcprof_profile::{Amount, Distinct, RankedDistinct};

use crate::fit::Shift;
use crate::format::{GmonFile, Histogram};
use crate::program::{Code, Instructions};

/// Counts by key, in the order in which the keys first came.
pub struct Counts<K> {
    positions: Distinct,
    pub rows: Vec<(K, u64)>,
}

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self { positions: Distinct::default(), rows: Vec::new() }
    }
}

impl<K: Copy + Eq + Hash> Extend<(K, u64)> for Counts<K> {
    fn extend<I: IntoIterator<Item = (K, u64)>>(&mut self, counts: I) {
        let counts = counts.into_iter();
        let more = counts.size_hint().0.saturating_sub(self.rows.len());
        self.positions.reserve(more);
        self.rows.reserve(more);
        for (key, count) in counts {
            match self.positions.find_or_add(key, |row| self.rows[row].0 == key) {
                Some(row) => self.rows[row].1 = self.rows[row].1.saturating_add(count),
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

/// An address that a bucket's samples may have hit, and what it has been given.
pub struct BucketShare {
    pub address: u64,
    share: u64,
    pub amount: Amount,
}

struct Bucket {
    range: Range<u64>,
    /// Its part of the totals's places.
    places: Range<usize>,
}

/// A sample hits the start of an instruction, and padding between functions never runs.
fn add_places(
    places: &mut Vec<BucketShare>,
    range: &Range<u64>,
    code: Code,
    instructions: &mut Instructions,
) {
    let place = |address, share| BucketShare { address, share, amount: Amount::default() };
    let (parts, first) = (code.table.parts_of(range.clone()).map(|(part, _)| part), places.len());
    for part in parts.clone() {
        places.extend(instructions.starting_in(part).iter().map(|&address| place(address, 1)));
    }
    if places.len() == first {
        places.extend(parts.map(|part| place(part.start, part.end - part.start)));
    }
    if places.len() == first {
        places.push(place(range.start, 1));
    }
}

#[derive(Default)]
pub struct Totals {
    known: RankedDistinct,
    buckets: Vec<Bucket>,
    places: Vec<BucketShare>,
    /// Most reports are of one file, whose arcs need no adding up.
    first_arcs: Vec<(ArcKey, u64)>,
    arcs: Counts<ArcKey>,
    pub blocks: BTreeMap<u64, u64>,
}

impl Totals {
    /// The places of each bucket.
    pub fn buckets(&self) -> impl Iterator<Item = &[BucketShare]> {
        self.buckets.iter().map(|bucket| &self.places[bucket.places.clone()])
    }

    /// The places of the bucket at `range`, which `fill` appends if the bucket is new.
    fn bucket(
        &mut self,
        range: &Range<u64>,
        fill: impl FnOnce(&mut Vec<BucketShare>),
    ) -> &mut [BucketShare] {
        let known =
            self.known.find_or_add(range.start, range, |row| self.buckets[row].range == *range);
        let row = known.unwrap_or_else(|| {
            let first = self.places.len();
            fill(&mut self.places);
            self.buckets.push(Bucket { range: range.clone(), places: first..self.places.len() });
            self.buckets.len() - 1
        });
        &mut self.places[self.buckets[row].places.clone()]
    }

    /// Whole samples are shared out file by file, so that sums do not depend on order or grouping.
    pub fn add(&mut self, file: &GmonFile, shift: Shift, code: Code) {
        let (mut instructions, mut shares) = (Instructions::new(code), Vec::new());
        for histogram in &file.histograms {
            for (range, samples) in histogram.hit_ranges(file.shape) {
                let range = shift.apply_range(&range);
                let places = self
                    .bucket(&range, |places| add_places(places, &range, code, &mut instructions));
                shares.clear();
                shares.extend(places.iter().map(|place| place.share));
                for (place, samples) in places.iter_mut().zip(apportion(samples, &shares)) {
                    place.amount += Amount::new(samples, weight(samples, histogram));
                }
            }
        }
        let precision = match file.caller_rounding() {
            1 if file.build_hash.is_some() => Precision::ReturnAddress,
            1 => Precision::Unrounded,
            bytes => Precision::Rounded(bytes as u8),
        };
        self.add_arcs(file.arcs.iter().map(|arc| {
            let caller = shift.apply_to_caller(arc.caller);
            (ArcKey { caller, callee: shift.apply(arc.callee), precision }, arc.count)
        }));
        self.add_blocks(file.blocks.iter().map(|block| (shift.apply(block.address), block.count)));
    }

    fn add_arcs(&mut self, arcs: impl IntoIterator<Item = (ArcKey, u64)>) {
        if self.first_arcs.is_empty() && self.arcs.rows.is_empty() {
            return self.first_arcs.extend(arcs);
        }
        self.arcs.extend(std::mem::take(&mut self.first_arcs).into_iter().chain(arcs));
    }

    /// In the order in which they first came. One file may list an arc twice.
    pub fn take_arcs(&mut self) -> Vec<(ArcKey, u64)> {
        std::mem::take(if self.first_arcs.is_empty() {
            &mut self.arcs.rows
        } else {
            &mut self.first_arcs
        })
    }

    fn add_blocks(&mut self, blocks: impl IntoIterator<Item = (u64, u64)>) {
        for (address, count) in blocks {
            let sum = self.blocks.entry(address).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn join(&mut self, mut other: Self) {
        for (bucket, theirs) in other.buckets.iter().zip(other.buckets()) {
            let empty =
                theirs.iter().map(|place| BucketShare { amount: Amount::default(), ..*place });
            let ours = self.bucket(&bucket.range, |places| places.extend(empty));
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| ours.amount += theirs.amount);
        }
        self.add_arcs(other.take_arcs());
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

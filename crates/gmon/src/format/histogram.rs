//! Sample counts by address, and which addresses each bucket stands for.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::records::Shape;

/// A bucket that is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    pub bucket: u32,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    pub range: Range<u64>,
    pub buckets: u32,
    /// Samples for each `unit`.
    pub rate: u32,
    pub unit: String,
    /// In order of address.
    pub hits: Vec<Hit>,
}

/// `profil` puts an address into bucket `offset / 2 * scale / SCALE_ONE`.
const SCALE_ONE: u64 = 65536;

/// How a writer mapped addresses to buckets. The range divided by the number of buckets is only the
/// last resort: it drifts from what `profil` did by up to three buckets.
#[derive(Clone, Copy)]
enum Spacing {
    Scaled(u64),
    Fixed(u64),
    Even,
}

impl Histogram {
    pub const SECONDS: &str = "seconds";
    pub const INSTRUCTIONS: &str = "instructions";

    pub fn samples(&self) -> u64 {
        self.hits.iter().fold(0, |sum, hit| sum.saturating_add(hit.count))
    }

    fn length(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether it has the number of buckets that glibc's `monstartup` gives its range.
    pub(crate) fn is_sized_by_glibc(&self, shape: Shape) -> bool {
        let buffer = (self.length() / 2).next_multiple_of(shape.address_size() as u64);
        buffer > 0 && buffer == 2 * u64::from(self.buckets) && self.length().is_multiple_of(4)
    }

    fn spacing(&self, shape: Shape) -> Spacing {
        let (length, buckets) = (self.length(), u64::from(self.buckets));
        if self.is_sized_by_glibc(shape) {
            // In single precision and truncated, as glibc has it.
            let scale = (2 * buckets) as f32 / length as f32 * SCALE_ONE as f32;
            return Spacing::Scaled((scale as u64).min(SCALE_ONE));
        }
        let fits = |width: &u64| buckets == length / width || buckets == length.div_ceil(*width);
        (0..12).map(|power| 1 << power).find(fits).map_or(Spacing::Even, Spacing::Fixed)
    }

    pub fn bytes_per_bucket(&self, shape: Shape) -> f64 {
        match self.spacing(shape) {
            Spacing::Scaled(scale) => 2.0 * SCALE_ONE as f64 / scale as f64,
            Spacing::Fixed(width) => width as f64,
            Spacing::Even => self.length() as f64 / f64::from(self.buckets.max(1)),
        }
    }

    /// The addresses and the count of each bucket that is not empty.
    pub fn hit_ranges(&self, shape: Shape) -> impl Iterator<Item = (Range<u64>, u64)> {
        let spacing = self.spacing(shape);
        let start_of = move |bucket: u64| {
            self.range.start.saturating_add(match spacing {
                Spacing::Scaled(scale) => 2 * (SCALE_ONE * bucket).div_ceil(scale),
                Spacing::Fixed(width) => width * bucket,
                Spacing::Even => (u128::from(self.length()) * u128::from(bucket))
                    .div_ceil(self.buckets.into()) as u64,
            })
        };
        self.hits.iter().map(move |hit| {
            let (start, end) = (start_of(hit.bucket.into()), start_of(u64::from(hit.bucket) + 1));
            (start..end.max(start.saturating_add(1)), hit.count)
        })
    }
}

/// Adds up the histograms that have the same buckets and count the same thing.
#[derive(Default)]
pub(crate) struct Histograms(BTreeMap<Layout, FxHashMap<u32, u64>>);

/// A histogram's start, end, buckets, rate and unit.
type Layout = (u64, u64, u32, u32, String);

impl Histograms {
    pub fn add(&mut self, Histogram { range, buckets, rate, unit, hits }: Histogram) {
        let counts = self.0.entry((range.start, range.end, buckets, rate, unit)).or_default();
        for hit in hits {
            let sum = counts.entry(hit.bucket).or_default();
            *sum = sum.saturating_add(hit.count);
        }
    }

    /// In order of address.
    pub fn finish(self) -> Vec<Histogram> {
        let histogram =
            |((start, end, buckets, rate, unit), counts): (Layout, FxHashMap<u32, u64>)| {
                let mut hits: Vec<_> =
                    counts.into_iter().map(|(bucket, count)| Hit { bucket, count }).collect();
                hits.sort_unstable_by_key(|hit| hit.bucket);
                Histogram { range: start..end, buckets, rate, unit, hits }
            };
        self.0.into_iter().map(histogram).collect()
    }
}

/// The counters of `size` bytes that are not zero. Nearly all are, so it skips whole runs.
pub(super) fn hits(counters: &[u8], size: usize, shape: Shape) -> Vec<Hit> {
    const RUN: usize = 64;
    let mut hits = Vec::new();
    let mut scan = |first: usize, run: &[u8]| {
        for (index, counter) in run.chunks_exact(size).enumerate() {
            match shape.number(counter) {
                0 => {}
                count => hits.push(Hit { bucket: (first / size + index) as u32, count }),
            }
        }
    };
    let (runs, rest) = counters.as_chunks::<RUN>();
    for (index, run) in runs.iter().enumerate() {
        if run.iter().fold(0, |bits, byte| bits | byte) != 0 {
            scan(index * RUN, run);
        }
    }
    scan(runs.len() * RUN, rest);
    hits
}

//! What a gmon file holds, whichever dialect it is written in.

use std::ops::Range;

use super::histogram::{Histogram, Histograms};
use super::notes::Notes;
use super::records::{Block, Dialect, RawArc, Shape};

#[derive(Clone, Debug, PartialEq)]
pub struct GmonFile {
    pub dialect: Dialect,
    pub shape: Shape,
    /// 0 where the dialect has none.
    pub version: u32,
    pub histograms: Vec<Histogram>,
    /// In the file's order, without arcprof's notes.
    pub arcs: Vec<RawArc>,
    pub blocks: Vec<Block>,
    pub block_records: usize,
    /// Present if arcprof wrote the file, and 0 if the module had no build id.
    pub build_hash: Option<u64>,
    pub(crate) notes: Notes,
}

impl GmonFile {
    pub fn new(dialect: Dialect, shape: Shape, version: u32) -> Self {
        Self {
            dialect,
            shape,
            version,
            histograms: Vec::new(),
            arcs: Vec::new(),
            blocks: Vec::new(),
            block_records: 0,
            build_hash: None,
            notes: Notes::default(),
        }
    }

    /// One histogram for each range, with its repeated records added up.
    pub fn summed_histograms(&self) -> Vec<Histogram> {
        let mut sum = Histograms::default();
        self.histograms.iter().cloned().for_each(|histogram| sum.add(histogram));
        sum.finish()
    }

    /// The histograms over the program's own code. Mac OS X adds one for each library.
    pub(crate) fn own_histograms(&self) -> impl Iterator<Item = &Histogram> {
        let is_own = |histogram: &&Histogram| {
            self.dialect != Dialect::MacOs || histogram.range == self.histograms[0].range
        };
        self.histograms.iter().filter(is_own)
    }

    /// The addresses that were profiled, if there is a histogram to tell.
    pub(crate) fn span(&self) -> Option<Range<u64>> {
        let ranges = self.own_histograms().map(|histogram| histogram.range.clone());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// C libraries round a return address down to a multiple of this many bytes from the range's
    /// start. It is 1 where the addresses are exact.
    pub(crate) fn caller_rounding(&self) -> u64 {
        let usual = match self.dialect {
            Dialect::Gnu if self.build_hash.is_none() => 2 * self.shape.address_size() as u64,
            Dialect::OldBsd | Dialect::Bsd44 => 4,
            _ => return 1,
        };
        let Some(span) = self.span() else { return 1 };
        let callers = self.arcs.iter().map(|arc| arc.caller).filter(|&caller| caller != 0);
        let bits = callers.fold(usual, |bits, caller| bits | caller.wrapping_sub(span.start));
        match 1 << bits.trailing_zeros() {
            rounding if rounding == usual => usual,
            _ => 1,
        }
    }
}

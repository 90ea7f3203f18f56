//! What a gmon file holds, whichever dialect it is written in.

mod bsd;
mod cursor;
mod gnu;
mod histogram;
mod macos;
mod notes;
mod write;

use std::ops::Range;

pub use cursor::Damage;
pub(crate) use histogram::Histograms;
pub use histogram::{Histogram, Hit};
pub(crate) use notes::{Notes, Processes, stamped_hash};
pub use notes::{Origin, build_hash, origin};

/// The size and byte order of addresses, which no file states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub is_64: bool,
    pub is_big_endian: bool,
}

impl Shape {
    pub const LITTLE_64: Self = Self { is_64: true, is_big_endian: false };
    const ALL: [Self; 4] = [
        Self::LITTLE_64,
        Self { is_64: false, is_big_endian: false },
        Self { is_64: true, is_big_endian: true },
        Self { is_64: false, is_big_endian: true },
    ];

    pub fn address_size(self) -> usize {
        if self.is_64 { 8 } else { 4 }
    }

    pub(crate) fn largest_address(self) -> u64 {
        if self.is_64 { u64::MAX } else { u32::MAX.into() }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let order = if self.is_big_endian { "big" } else { "little" };
        write!(out, "{}-bit {order}-endian", self.address_size() * 8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Gnu,
    LdProfile,
    OldBsd,
    /// As FreeBSD, NetBSD, MinGW, Cygwin and Cygwin's profiler write it.
    Bsd44,
    /// 4.4BSD's layout from Cygwin's single-stepper, whose samples are instructions.
    Ssp,
    MacOs,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gnu => "GNU",
            Self::LdProfile => "LD_PROFILE",
            Self::OldBsd => "old BSD",
            Self::Bsd44 => "4.4BSD",
            Self::Ssp => "4.4BSD from ssp",
            Self::MacOs => "Mac OS X",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawArc {
    /// A return address, perhaps rounded down; 0 for a caller outside the module.
    pub caller: u64,
    pub callee: u64,
    pub count: u64,
}

/// How often the basic block at an address ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub count: u64,
}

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

/// Whether a file that starts with `head` is a gmon file, whole or not.
pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(gnu::MAGIC) || macos::shape(head).is_some() || bsd::shape(head).is_some()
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

    pub fn read(bytes: &[u8]) -> Result<Self, Damage> {
        if bytes.is_empty() {
            Err(Damage::new(0, "the file is empty (0 bytes)"))
        } else if bytes.starts_with(gnu::MAGIC) {
            gnu::read(bytes)
        } else if let Some(shape) = macos::shape(bytes) {
            macos::read(bytes, shape)
        } else if let Some(shape) = bsd::shape(bytes) {
            bsd::read(bytes, shape)
        } else {
            Err(Damage::foreign(bytes.len()))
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

#[cfg(test)]
mod tests;

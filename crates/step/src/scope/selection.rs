//! The part of one file that is counted. Addresses here are link-time addresses.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arcprof_instrument::pieces::{Piece, piece_at, pieces, v8_builtins};
pub use arcprof_instrument::ranges::joined;
use arcprof_instrument::ranges::overlap;
use arcprof_symbols::{Binary, ModuleSymbols};
use rustc_hash::FxHashSet;

pub enum Choice {
    Range(Range<u64>),
    /// By their entry addresses.
    Functions(FxHashSet<u64>),
}

#[derive(Clone)]
pub struct Selection {
    pub binary: Arc<Binary>,
    /// Disjoint and in order. An instruction is counted if it starts in one.
    pub ranges: Vec<Range<u64>>,
    /// All of the file's code, in order.
    pub pieces: Rc<[Piece]>,
    /// Code that the program reads, and which must therefore stay as it is.
    pub v8_builtins: Option<Range<u64>>,
    /// Where the file's functions start.
    entries: Rc<Entries>,
}

/// It is asked about every block, so a bit for the low part of each address answers first.
struct Entries {
    filter: Vec<u64>,
    addresses: FxHashSet<u64>,
}

impl Entries {
    const FILTER_WORDS: u64 = 1 << 14;

    fn new(addresses: FxHashSet<u64>) -> Self {
        let mut filter = vec![0; Self::FILTER_WORDS as usize];
        for address in &addresses {
            filter[(address / 64 % Self::FILTER_WORDS) as usize] |= 1 << (address % 64);
        }
        Self { filter, addresses }
    }

    fn contains(&self, address: u64) -> bool {
        self.filter[(address / 64 % Self::FILTER_WORDS) as usize] & 1 << (address % 64) != 0
            && self.addresses.contains(&address)
    }
}

impl Selection {
    pub fn new(binary: Arc<Binary>, symbols: &ModuleSymbols, choice: &Choice) -> Self {
        let pieces = pieces(&binary, symbols);
        let chosen = pieces.iter().map(|Piece { addresses, function, .. }| match choice {
            Choice::Range(range) => range.start.max(addresses.start)..range.end.min(addresses.end),
            Choice::Functions(starts) if function.is_some_and(|at| starts.contains(&at)) => {
                addresses.clone()
            }
            Choice::Functions(_) => 0..0,
        });
        let ranges = joined(chosen.collect());
        let entry = |piece: &Piece| piece.function.filter(|start| piece.addresses.contains(start));
        let entries = Rc::new(Entries::new(pieces.iter().filter_map(entry).collect()));
        let v8_builtins = v8_builtins(symbols, &pieces);
        Self { binary, ranges, pieces: pieces.into(), v8_builtins, entries }
    }

    /// The same, together with the pieces that lie so near before or after these addresses.
    pub fn widened(&self, around: &[u64], (before, after): (u64, u64)) -> Self {
        let mut ranges = self.ranges.clone();
        for &address in around {
            let first =
                self.pieces.partition_point(|piece| piece.addresses.end + before <= address);
            let near = self.pieces[first..].iter().map(|piece| piece.addresses.clone());
            ranges.extend(near.take_while(|piece| piece.start < address + after));
        }
        Self { ranges: joined(ranges), ..self.clone() }
    }

    /// The same, less these addresses.
    pub fn without(&self, holes: &[Range<u64>]) -> Self {
        let (holes, mut ranges) = (joined(holes.to_vec()), Vec::new());
        for &Range { mut start, end } in &self.ranges {
            let later = &holes[holes.partition_point(|hole| hole.end <= start)..];
            for hole in later.iter().take_while(|hole| hole.start < end) {
                ranges.push(start..hole.start);
                start = hole.end;
            }
            ranges.push(start..end);
        }
        let ranges = joined(ranges);
        Self { ranges, ..self.clone() }
    }

    pub fn covers(&self, addresses: &Range<u64>) -> bool {
        let next = self.ranges.partition_point(|range| range.end < addresses.end);
        self.ranges.get(next).is_some_and(|range| range.start <= addresses.start)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.overlaps(&(address..address.saturating_add(1)))
    }

    pub fn overlaps(&self, addresses: &Range<u64>) -> bool {
        overlap(&self.ranges, addresses)
    }

    pub fn piece_at(&self, address: u64) -> Option<&Piece> {
        piece_at(&self.pieces, address)
    }

    pub fn function_at(&self, address: u64) -> Option<u64> {
        self.piece_at(address)?.function
    }

    /// Whether a counted function starts here.
    pub fn is_entry(&self, address: u64) -> bool {
        self.entries.contains(address) && self.contains(address)
    }

    pub fn is_in_stub(&self, address: u64) -> bool {
        self.piece_at(address).is_some_and(|piece| piece.is_stub)
    }
}

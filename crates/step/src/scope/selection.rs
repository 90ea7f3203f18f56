//! The part of one file that is counted. Addresses here are link-time addresses.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{Binding, SymbolKind};
use arcprof_symbols::unwind::UnwindTable;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{Object, ObjectSection, SectionKind};
use rustc_hash::{FxHashMap, FxHashSet};

pub enum Choice {
    Range(Range<u64>),
    /// By their entry addresses.
    Functions(FxHashSet<u64>),
}

/// How sure it is that an instruction starts at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    Likely,
    Certain,
}

/// The bytes between two symbols or unwind entries.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub struct Piece {
    pub addresses: Range<u64>,
    /// The entry address of the function that it belongs to.
    pub function: Option<u64>,
    pub is_stub: bool,
    pub start: Evidence,
}

#[derive(Clone)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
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
    #[cfg(target_arch = "x86_64")]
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
    #[cfg(target_arch = "x86_64")]
    pub fn without(&self, holes: &[Range<u64>]) -> Self {
        let mut ranges = self.ranges.clone();
        for hole in holes {
            let parts = |Range { start, end }: Range<u64>| {
                [start..end.min(hole.start), start.max(hole.end)..end]
            };
            ranges = joined(ranges.into_iter().flat_map(parts).collect());
        }
        Self { ranges, ..self.clone() }
    }

    #[cfg(target_arch = "x86_64")]
    pub fn covers(&self, addresses: &Range<u64>) -> bool {
        let next = self.ranges.partition_point(|range| range.end < addresses.end);
        self.ranges.get(next).is_some_and(|range| range.start <= addresses.start)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.overlaps(&(address..address.saturating_add(1)))
    }

    pub fn overlaps(&self, addresses: &Range<u64>) -> bool {
        let next = self.ranges.partition_point(|range| range.end <= addresses.start);
        self.ranges.get(next).is_some_and(|range| range.start < addresses.end)
    }

    pub fn piece_at(&self, address: u64) -> Option<&Piece> {
        let next = self.pieces.partition_point(|piece| piece.addresses.end <= address);
        self.pieces.get(next).filter(|piece| piece.addresses.contains(&address))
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

/// In order, with those that touch or overlap made one.
pub fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges
}

/// V8 maps these pages a second time, and aborts unless both mappings are equal. In a stripped file
/// they are the longest stretch without unwind entries.
fn v8_builtins(symbols: &ModuleSymbols, pieces: &[Piece]) -> Option<Range<u64>> {
    const PAGE: u64 = 4096;
    let named =
        |prefix| symbols.table.symbols().iter().filter(move |it| it.name.starts_with(prefix));
    named("_ZN2v87Isolate").next()?;
    let starts = named("Builtins_").map(|symbol| symbol.start.0);
    let code = match starts.min().zip(named("Builtins_").map(|symbol| symbol.end().0).max()) {
        Some((start, end)) => start..end,
        None => {
            let unknown = pieces.iter().filter(|piece| piece.function.is_none());
            unknown.map(|piece| piece.addresses.clone()).max_by_key(|code| code.end - code.start)?
        }
    };
    Some(code.start..code.end.next_multiple_of(PAGE))
}

/// The executable sections; a segment may hold constants too, so it is only the last resort.
fn code_sections(binary: &Binary) -> Vec<Range<u64>> {
    let mut sections: Vec<_> = binary.with_object(|object| {
        let code = object.sections().filter(|section| section.kind() == SectionKind::Text);
        code.map(|section| section.address()..section.address().saturating_add(section.size()))
            .collect()
    });
    if sections.is_empty() {
        sections.push(binary.text().start.0..binary.text().end.0);
    }
    sections
        .retain(|code| binary.bytes_at(ModuleAddress(code.start), code.end - code.start).is_some());
    sections.sort_by_key(|section| section.start);
    sections.dedup_by(|later, earlier| later.start < earlier.end);
    sections
}

fn pieces(binary: &Arc<Binary>, symbols: &ModuleSymbols) -> Vec<Piece> {
    let mut starts = FxHashMap::from_iter([(binary.entry().0, Evidence::Certain)]);
    let mut edges = vec![binary.entry().0];
    for symbol in symbols.table.symbols() {
        let evidence = match (symbol.kind, symbol.binding) {
            (SymbolKind::Label, Binding::Local) => Evidence::None,
            (SymbolKind::Label, _) => Evidence::Likely,
            _ => Evidence::Certain,
        };
        let known = starts.entry(symbol.start.0).or_insert(evidence);
        *known = evidence.max(*known);
        edges.extend([symbol.start.0, symbol.end().0]);
    }
    edges.sort_unstable();

    let unwind = UnwindTable::new(binary.clone(), DebugSearch::default());
    let mut pieces = Vec::new();
    for section in code_sections(binary) {
        let mut at = section.start;
        while at < section.end {
            let edge = edges.get(edges.partition_point(|&edge| edge <= at));
            let addresses = at..edge.map_or(section.end, |&edge| edge.min(section.end));
            let start = starts.get(&at).copied().unwrap_or(Evidence::None);
            let piece = match symbols.table.find(ModuleAddress(at)) {
                Some(owner) => {
                    let is_stub = owner.kind == SymbolKind::Stub;
                    Piece { addresses, function: Some(owner.start.0), is_stub, start }
                }
                None if is_padding(binary, &unwind, &addresses) => {
                    Piece { addresses, function: None, is_stub: false, start }
                }
                None => unnamed_piece(&unwind, addresses, start),
            };
            at = piece.addresses.end;
            pieces.push(piece);
        }
    }
    pieces
}

/// Spares a search for an unwind entry at each byte between two functions.
fn is_padding(binary: &Binary, unwind: &UnwindTable, addresses: &Range<u64>) -> bool {
    /// Those of x86's no-ops and `int3`. No function can end with only these.
    const PADDING_BYTES: [u8; 11] = [0, 0x0f, 0x1f, 0x2e, 0x40, 0x44, 0x66, 0x80, 0x84, 0x90, 0xcc];
    let Range { start, end } = *addresses;
    let bytes = binary.bytes_at(ModuleAddress(start), end - start);
    bytes.is_some_and(|bytes| bytes.iter().all(|byte| PADDING_BYTES.contains(byte)))
        && [start, end - 1].iter().all(|&at| unwind.function_extent(ModuleAddress(at)).is_none())
}

/// The first piece of a stretch without symbols, where only unwind entries tell functions apart.
fn unnamed_piece(unwind: &UnwindTable, mut addresses: Range<u64>, mut start: Evidence) -> Piece {
    let extent = |address| unwind.function_extent(ModuleAddress(address));
    let function = extent(addresses.start);
    addresses.end = match &function {
        Some(function) => function.end.0.clamp(addresses.start + 1, addresses.end),
        None => addresses.clone().find(|&at| extent(at).is_some()).unwrap_or(addresses.end),
    };
    let function = function.map(|function| function.start.0);
    if function == Some(addresses.start) {
        start = start.max(Evidence::Likely);
    }
    Piece { addresses, function, is_stub: false, start }
}

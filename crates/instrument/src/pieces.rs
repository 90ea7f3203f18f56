//! Divides a file's code among its functions.

use std::ops::Range;
use std::sync::Arc;

use arcprof_isa::aarch64::encode::NOP;
use arcprof_isa::aarch64::instruction::words;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{Binding, SymbolKind};
use arcprof_symbols::unwind::UnwindTable;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{Architecture, Object, ObjectSection, SectionKind};
use rustc_hash::FxHashMap;

/// How sure it is that an instruction starts at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    Likely,
    Certain,
}

/// The bytes between two symbols or unwind entries.
pub struct Piece {
    pub addresses: Range<u64>,
    /// The entry address of the function that it belongs to.
    pub function: Option<u64>,
    pub is_stub: bool,
    pub start: Evidence,
}

/// An error is why no patches or copies are planned for the file. Planning keeps a few bits or bytes
/// for each address of its code, and a jump must cross both that and what is added.
pub fn check_span(binary: &Binary) -> Result<(), &'static str> {
    const LONGEST: u64 = 1 << 30;
    const HIGHEST_ADDRESS: u64 = 1 << 56;
    let Range { start: ModuleAddress(start), end: ModuleAddress(end) } = binary.text();
    (end - start <= LONGEST).then_some(()).ok_or("its code is spread over more than 1 GiB")?;
    (end <= HIGHEST_ADDRESS).then_some(()).ok_or("its code lies at addresses that no program has")
}

pub fn piece_at(pieces: &[Piece], address: u64) -> Option<&Piece> {
    let next = pieces.partition_point(|piece| piece.addresses.end <= address);
    pieces.get(next).filter(|piece| piece.addresses.contains(&address))
}

/// V8 maps these pages a second time, and aborts unless both mappings are equal. In a stripped file
/// they are the longest stretch without unwind entries.
pub fn v8_builtins(symbols: &ModuleSymbols, pieces: &[Piece]) -> Option<Range<u64>> {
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
    let is_loaded = |code: &Range<u64>| {
        let text = binary.text();
        (text.start.0 <= code.start && code.end <= text.end.0)
            && binary.bytes_at(ModuleAddress(code.start), code.end - code.start).is_some()
    };
    sections.retain(is_loaded);
    sections.sort_by_key(|section| section.start);
    sections.dedup_by(|later, earlier| later.start < earlier.end);
    sections
}

pub fn pieces(binary: &Arc<Binary>, symbols: &ModuleSymbols) -> Vec<Piece> {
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
    let alignment = if binary.architecture() == Architecture::Aarch64 { 4 } else { 1 };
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
                None => unnamed_piece(&unwind, addresses, start, alignment),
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
    const ALIGNMENT: u64 = 16;
    let Range { start, end } = *addresses;
    let bytes = binary.bytes_at(ModuleAddress(start), end - start);
    let is_filler = |bytes: &[u8]| match binary.architecture() {
        Architecture::Aarch64 => words(bytes).all(|word| [0, NOP].contains(&word)),
        _ => bytes.iter().all(|byte| PADDING_BYTES.contains(byte)),
    };
    bytes.is_some_and(is_filler)
        && (end - start < ALIGNMENT
            || [start, end - 1]
                .iter()
                .all(|&at| unwind.function_extent(ModuleAddress(at)).is_none()))
}

/// The first piece of a stretch without symbols, where only unwind entries tell functions apart.
fn unnamed_piece(
    unwind: &UnwindTable,
    mut addresses: Range<u64>,
    mut start: Evidence,
    alignment: usize,
) -> Piece {
    let extent = |address| unwind.function_extent(ModuleAddress(address));
    let function = extent(addresses.start);
    addresses.end = match &function {
        Some(function) => function.end.0.clamp(addresses.start + 1, addresses.end),
        None => addresses
            .clone()
            .step_by(alignment)
            .find(|&at| extent(at).is_some())
            .unwrap_or(addresses.end),
    };
    let function = function.map(|function| function.start.0);
    if function == Some(addresses.start) {
        start = start.max(Evidence::Likely);
    }
    Piece { addresses, function, is_stub: false, start }
}

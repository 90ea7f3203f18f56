//! The functions of a Go program that has no symbols.

use rustc_hash::FxHashSet;

use super::symbol::{Binding, Symbol};
use crate::Binary;
use crate::go::{GoTable, LONGEST_NAME};

/// Those that are not among `known`.
pub fn functions(binary: &Binary, known: &[Symbol]) -> Vec<Symbol> {
    let Some(table) = GoTable::read(binary) else { return Vec::new() };
    // Names may not dwarf the file, as in the other tables.
    let (text, mut room) = (binary.text(), 8 * binary.bytes().len());
    let known: FxHashSet<_> = known.iter().map(|symbol| symbol.start).collect();
    let lacking = table.functions(binary).filter(|function| !known.contains(&function.entry));
    let named = lacking.map_while(|function| {
        let name = function.name();
        // The search for the end of a name costs as much if it fails.
        room = room.checked_sub(
            name.as_ref().map_or(LONGEST_NAME.min(binary.bytes().len()), |it| it.len()),
        )?;
        Some(name.map(|name| (name, function.extent())))
    });
    let in_code = named.flatten().filter(|(_, it)| text.contains(&it.start) && it.end <= text.end);
    let symbols = in_code.map(|(name, extent)| Symbol {
        name: name.into_owned(),
        start: extent.start,
        size: extent.end.0 - extent.start.0,
        limit: extent.end,
        binding: Binding::Local,
        ..Symbol::default()
    });
    symbols.collect()
}

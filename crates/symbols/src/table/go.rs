//! The functions of a Go program that has no symbols.

use rustc_hash::FxHashSet;

use super::symbol::{Binding, Symbol};
use crate::Binary;
use crate::go::GoTable;

/// Those that are not among `known`.
pub fn functions(binary: &Binary, known: &[Symbol]) -> Vec<Symbol> {
    let Some(table) = GoTable::read(binary) else { return Vec::new() };
    // Names may not dwarf the file, as in the other tables.
    let (text, mut room) = (binary.text(), 8 * binary.bytes().len());
    let known: FxHashSet<_> = known.iter().map(|symbol| symbol.start).collect();
    let lacking = table.functions(binary).filter(|function| !known.contains(&function.entry));
    let symbols = lacking.filter_map(|function| {
        let (name, extent) = (function.name()?.into_owned(), function.extent());
        (text.contains(&extent.start) && extent.end <= text.end).then(|| Symbol {
            name,
            start: extent.start,
            size: extent.end.0 - extent.start.0,
            limit: extent.end,
            binding: Binding::Local,
            ..Symbol::default()
        })
    });
    let fits = |symbol: &Symbol| {
        room = room.saturating_sub(symbol.name.len());
        room > 0
    };
    symbols.take_while(fits).collect()
}

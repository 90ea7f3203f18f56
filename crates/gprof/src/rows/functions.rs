//! Which of a program's symbols are rows.
//!
//! gprof numbers every symbol that it knows, printed or not. To give the same numbers, the rows
//! are its symbols plus whichever others were measured.

use arcprof_gmon::program::Program;
use arcprof_profile::{Function, FunctionKind};
use arcprof_symbols::table::{Binding, Symbol, SymbolKind};

use super::row::{Row, measured_row};
use crate::{Options, Section};

/// Whether gprof knows a local symbol of this name: no suffixes but `.N`, `.clone.N` and `.constprop.N`.
fn is_plain(name: &str) -> bool {
    let is_known =
        |part: &str| matches!(part, "clone" | "constprop") || part.parse::<u32>().is_ok();
    !name.contains('$') && name.split('.').skip(1).all(is_known)
}

/// gprof's choice among the names of one address; the first in the table wins a tie.
fn preference(symbol: &Symbol) -> impl Ord + use<> {
    let underscores = symbol.name.bytes().take(2).take_while(|&byte| byte == b'_').count();
    let is_local = symbol.binding == Binding::Local;
    (symbol.start, is_local, is_local && !is_plain(&symbol.name), symbol.kind, underscores)
}

/// In order of address, as `measured` is.
pub fn rows(program: &Program, measured: &[&Function], options: &Options) -> Vec<Row> {
    let table = &program.symbols.table;
    let mut symbols = program.symbols_in_file_order();
    symbols.retain(|symbol| {
        !matches!(symbol.kind, SymbolKind::Stub | SymbolKind::Indirect)
            && !symbol.name.starts_with(".plt")
    });
    symbols.sort_by_cached_key(preference);
    symbols.dedup_by_key(|symbol| symbol.start);

    let wants_all = options.show_unused
        || options.static_arcs
        || options.by_line
        || options.wants(Section::FunctionOrder)
        || options.wants(Section::Source);
    let mut rows = Vec::with_capacity(symbols.len());
    let mut measured =
        measured.iter().filter(|function| function.kind != FunctionKind::Inlined).peekable();
    for symbol in symbols {
        while let Some(function) = measured.next_if(|function| function.start < symbol.start) {
            rows.push(measured_row(function));
        }
        let function = measured.next_if(|function| function.start == symbol.start);
        let is_static = symbol.binding == Binding::Local;
        // Labels and cold parts belong to their functions.
        let is_part = || table.find(symbol.start).is_some_and(|owner| owner.start != symbol.start);
        if function.is_none() && (is_part() || is_static && !wants_all && !is_plain(&symbol.name)) {
            continue;
        }
        let is_hidden =
            options.hide_statics || options.hide_untyped && symbol.kind == SymbolKind::Label;
        rows.push(Row {
            name: symbol.name,
            address: symbol.start.0,
            is_static,
            is_entry: true,
            is_hidden: is_static && is_hidden,
            ..Row::default()
        });
    }
    rows.extend(measured.map(|function| measured_row(function)));
    rows.dedup_by_key(|row| row.address);
    rows
}

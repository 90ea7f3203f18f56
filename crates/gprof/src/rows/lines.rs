//! The rows of `-l`.

use std::cell::OnceCell;

use arcprof_gmon::program::Program;
use arcprof_profile::{LocationId, ModuleAddress, Profile, Table};
use arcprof_symbols::dwarf::FileLine;
use rustc_hash::FxHashMap;

use super::line_table::LineTable;
use super::row::{Row, Rows};

/// Adds a row wherever the line changes within a function.
pub fn add_stretches(rows: &mut Vec<Row>, table: &LineTable, program: &Program) {
    let row_at = |address: u64| rows.binary_search_by_key(&address, |row| row.address).ok();
    let stretch = |&(address, place): &(u64, Option<FileLine>)| {
        let place = place.filter(|_| row_at(address).is_none())?;
        let function = program.symbols.table.find(ModuleAddress(address))?;
        let entry = rows[row_at(function.start.0)?].clone();
        Some(Row { address, file: Some(place.file), line: place.line, is_entry: false, ..entry })
    };
    let stretches: Vec<Row> = table.0.iter().filter_map(stretch).collect();
    rows.extend(stretches);
    rows.sort_by_key(|row| row.address);
}

pub fn of_locations(
    rows: &mut Rows,
    profile: &Profile,
    program: Option<&Program>,
) -> Table<LocationId, usize> {
    let mut foreign = FxHashMap::default();
    let mut is_named = vec![false; rows.own];
    profile.locations.map(|location| {
        let (function, address) = (location.frame.function, location.address);
        let entry = rows.of_function[function];
        if let Some(program) = program.filter(|_| entry < rows.own) {
            let start =
                |address| program.symbols.table.find(address).map(|function| function.start);
            let is_same_function =
                |&row: &usize| start(ModuleAddress(rows.all[row].address)) == start(address);
            let row = rows.own_row_at(address.0).filter(is_same_function).unwrap_or(entry);
            if row != entry && !std::mem::replace(&mut is_named[row], true) {
                name_after_inlined(&mut rows.all[row], program);
            }
            return row;
        }
        let innermost = location.innermost();
        if innermost.source.file.is_none()
            || innermost.source == profile.functions[function].declared
        {
            return entry;
        }
        let row =
            *foreign.entry((function, innermost.function, innermost.source)).or_insert_with(|| {
                let row = rows.add_foreign(
                    profile,
                    &profile.functions[innermost.function],
                    innermost.source,
                    address,
                );
                rows.all[row].is_entry = false;
                row
            });
        rows.all[row].address = rows.all[row].address.min(address.0);
        row
    })
}

/// A line of inlined code goes under the name of the function that it was written in.
fn name_after_inlined(row: &mut Row, program: &Program) {
    let Some(debug) = &program.symbols.debug else { return };
    let mut innermost = None;
    debug.frames(ModuleAddress(row.address), |frame| {
        innermost.get_or_insert_with(|| frame.is_inlined.then(|| (frame.declaration)().name)?);
    });
    if let Some(name) = innermost.flatten() {
        (row.name, row.demangled) = (name, OnceCell::new());
    }
}

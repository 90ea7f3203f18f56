//! A program's DWARF line tables as one list, without the cost of reading its functions.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use arcprof_profile::ModuleAddress;
use arcprof_profile::text::path_as_text;
use arcprof_symbols::dwarf::{DebugInfo, FileLine, Reader, stretches};
use gimli::UnitRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::row::Paths;

/// Where each stretch of one line starts, by address. Code without a line has none; files are numbered by `Paths`.
pub struct LineTable(pub Vec<(u64, Option<FileLine>)>);

impl LineTable {
    /// Reads the units that hold the `wanted` addresses, or all.
    pub fn read(debug: &DebugInfo, wanted: Option<&[u64]>, paths: &mut Paths) -> Self {
        let mut sequences: Vec<Vec<_>> = Vec::new();
        debug.with_units(|units| {
            let read = |unit: UnitRef<Reader>| {
                let mut files = FxHashMap::default();
                let mut place = |FileLine { file, line }| {
                    let file = *files
                        .entry(file)
                        .or_insert_with(|| Some(paths.intern(&path(unit, file.into())?)));
                    Some(FileLine { file: file?, line }).filter(|_| line > 0)
                };
                units.for_each_sequence(unit, |rows, range| {
                    let inside = stretches(rows).into_iter().filter(|it| it.0 != range.end);
                    let mut sequence: Vec<_> =
                        inside.map(|(start, at)| (start, place(at))).collect();
                    sequence.dedup_by_key(|(_, place)| *place);
                    sequence.push((range.end, None));
                    sequences.push(sequence);
                });
            };
            let Some(wanted) = wanted else { return units.for_each(read) };
            let mut seen = FxHashSet::default();
            let holders = wanted.iter().filter_map(|&address| units.at(ModuleAddress(address)));
            holders.filter(|unit| seen.insert(std::ptr::from_ref(unit.unit))).for_each(read);
        });
        sequences.sort_by_key(|sequence| sequence[0].0);
        let mut table: Vec<(u64, Option<FileLine>)> = Vec::new();
        for sequence in sequences {
            if table.last().is_none_or(|(end, _)| *end <= sequence[0].0) {
                table.extend(sequence);
            }
        }
        Self(table)
    }

    pub fn at(&self, address: u64) -> Option<FileLine> {
        self.0[self.0.partition_point(|(start, _)| *start <= address).checked_sub(1)?].1
    }
}

/// Spelled as gprof does, which keeps each `./`.
fn path(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let has_folder = header.version() >= 5 || file.directory_index() != 0;
    let folder =
        file.directory(header).filter(|_| has_folder).and_then(|name| unit.attr_string(name).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
    let parts = parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice()));
    Some(path_as_text(&parts.collect::<PathBuf>()))
}

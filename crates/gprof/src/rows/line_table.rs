//! A program's DWARF line tables as one list, without the cost of reading its functions.

use arcprof_profile::ModuleAddress;
use arcprof_symbols::dwarf::{DebugInfo, Reader};
use gimli::UnitRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::row::Paths;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub file: u32,
    pub line: u32,
}

/// Where each stretch of one line starts, by address. Code without a line has no place.
pub struct LineTable(pub Vec<(u64, Option<Place>)>);

impl LineTable {
    /// Reads the units that hold the `wanted` addresses, or all.
    pub fn read(
        debug: &DebugInfo,
        code_start: u64,
        wanted: Option<&[u64]>,
        paths: &mut Paths,
    ) -> Self {
        let mut sequences = Vec::new();
        // Damage in a unit loses only that unit's remaining lines.
        let mut read = |unit: UnitRef<Reader>| _ = read_unit(unit, paths, &mut sequences);
        debug.with_units(|units| match wanted {
            None => units.for_each(read),
            Some(wanted) => {
                let mut seen = FxHashSet::default();
                let holders = wanted.iter().filter_map(|&address| units.at(ModuleAddress(address)));
                holders
                    .filter(|unit| seen.insert(std::ptr::from_ref(unit.unit)))
                    .for_each(&mut read);
            }
        });
        // The linker leaves the lines of the code that it discards at address 0.
        sequences.retain(|sequence| sequence[0].0 >= code_start.max(1));
        sequences.sort_by_key(|sequence| sequence[0].0);
        let mut table: Vec<(u64, Option<Place>)> = Vec::new();
        for sequence in sequences {
            if table.last().is_none_or(|(end, _)| *end <= sequence[0].0) {
                table.extend(sequence);
            }
        }
        Self(table)
    }

    pub fn at(&self, address: u64) -> Option<Place> {
        self.0[self.0.partition_point(|(start, _)| *start <= address).checked_sub(1)?].1
    }
}

fn read_unit(
    unit: UnitRef<Reader>,
    paths: &mut Paths,
    sequences: &mut Vec<Vec<(u64, Option<Place>)>>,
) -> gimli::Result<()> {
    let Some(program) = unit.line_program.clone() else { return Ok(()) };
    let mut files = FxHashMap::default();
    let mut sequence: Vec<(u64, Option<Place>)> = Vec::new();
    let mut rows = program.rows();
    while let Some((_, row)) = rows.next_row()? {
        let index = row.file_index();
        let file = *files.entry(index).or_insert_with(|| Some(paths.intern(&path(unit, index)?)));
        let line = row.line().filter(|_| !row.end_sequence());
        let place = file.zip(line).map(|(file, line)| Place { file, line: line.get() as u32 });
        sequence.pop_if(|(address, _)| *address == row.address());
        if row.end_sequence() || sequence.last().is_none_or(|(_, last)| *last != place) {
            sequence.push((row.address(), place));
        }
        if row.end_sequence() {
            sequences.push(std::mem::take(&mut sequence));
        }
    }
    Ok(())
}

/// Spelled as gprof does, which keeps each `./`.
fn path(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let has_folder = header.version() >= 5 || file.directory_index() != 0;
    let folder =
        file.directory(header).filter(|_| has_folder).and_then(|name| unit.attr_string(name).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
    let parts = parts.iter().flatten().map(|part| part.to_string_lossy().into_owned());
    parts.collect::<std::path::PathBuf>().into_os_string().into_string().ok()
}

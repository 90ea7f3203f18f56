//! The line table of one unit.

use std::cell::OnceCell;
use std::path::{Component, PathBuf};

use gimli::{Range, UnitRef};

use super::spans::Spans;
use super::store::Reader;

#[derive(Default)]
pub struct Lines {
    sequences: Spans<Vec<Row>>,
    /// By the index that the unit uses.
    paths: Vec<OnceCell<Option<String>>>,
}

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    place: Place,
}

/// A line, and the index of its file in the unit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub file: u32,
    pub line: u32,
}

impl Lines {
    pub fn read(unit: UnitRef<Reader>, code_start: u64) -> gimli::Result<Self> {
        let Some(program) = unit.line_program.clone() else { return Ok(Self::default()) };
        let (mut sequences, mut sequence) = (Vec::new(), Vec::<Row>::new());
        let mut rows = program.rows();
        while let Some((_, row)) = rows.next_row()? {
            let address = row.address();
            if row.end_sequence() {
                let begin = sequence.first().map_or(address, |first| first.address);
                sequences.push((Range { begin, end: address }, std::mem::take(&mut sequence)));
                continue;
            }
            let line = row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
            let place = Place { file: row.file_index().try_into().unwrap_or(u32::MAX), line };
            // Of several rows for one address, the last describes the instruction.
            sequence.pop_if(|last| last.address == address);
            if sequence.last().is_none_or(|last| last.place != place) {
                sequence.push(Row { address, place });
            }
        }
        let paths = vec![OnceCell::new(); rows.header().file_names().len() + 1];
        Ok(Self { sequences: Spans::new(sequences, code_start), paths })
    }

    pub fn at(&self, address: u64) -> Option<Place> {
        let rows = self.sequences.at(address).next()?;
        let after = rows.partition_point(|row| row.address <= address);
        Some(rows[after.checked_sub(1)?].place)
    }

    pub fn path(&self, unit: UnitRef<Reader>, file: u32) -> Option<&str> {
        self.paths.get(file as usize)?.get_or_init(|| file_path(unit, file.into())).as_deref()
    }
}

/// The path of the file with this index in the unit's line program.
pub fn file_path(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    (index > 0 || header.version() >= 5).then_some(())?;
    let file = header.file(index)?;
    // Folder 0 is that of the compilation, which a partial unit may know in no other way.
    let folder = |index| header.directory(index).and_then(|name| unit.attr_string(name).ok());
    let own = folder(file.directory_index()).filter(|_| file.directory_index() != 0);
    let parts =
        [unit.comp_dir.or_else(|| folder(0)), own, Some(unit.attr_string(file.path_name()).ok()?)];
    let path: PathBuf =
        parts.into_iter().flatten().map(|part| part.to_string_lossy().into_owned()).collect();
    // `..` stays, since the folder before it may be a link.
    let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    tidy.into_os_string().into_string().ok()
}

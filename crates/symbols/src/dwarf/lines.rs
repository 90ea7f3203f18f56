//! The line table of one unit.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, PathBuf};

use arcprof_profile::text::path_as_text;
use gimli::{Range, UnitRef};

use super::spans::Spans;
use super::store::Reader;

/// A line, and the index of its file in the unit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FileLine {
    pub file: u32,
    pub line: u32,
}

#[derive(Clone, Copy)]
pub struct LineRow {
    pub address: u64,
    /// An index in the unit's files.
    pub file: u64,
    /// 0 where the code has none.
    pub line: u64,
    pub is_statement: bool,
    pub ends_prologue: bool,
}

/// Gathers the rows of each run of code that the linker kept, and visits them with its addresses.
fn read_sequences<T>(
    unit: UnitRef<Reader>,
    code_start: u64,
    add: impl Fn(&mut Vec<T>, LineRow),
    mut visit: impl FnMut(&mut Vec<T>, Range),
) -> gimli::Result<()> {
    let Some(program) = unit.line_program.clone() else { return Ok(()) };
    let (mut rows, mut sequence, mut first) = (program.rows(), Vec::new(), None);
    while let Some((_, row)) = rows.next_row()? {
        let address = row.address();
        if !row.end_sequence() {
            let (file, line) = (row.file_index(), row.line().map_or(0, Into::into));
            let (is_statement, ends_prologue) = (row.is_stmt(), row.prologue_end());
            add(&mut sequence, LineRow { address, file, line, is_statement, ends_prologue });
            first.get_or_insert(address);
            continue;
        }
        if let Some(begin) = first.take().filter(|&first| first >= code_start) {
            visit(&mut sequence, Range { begin, end: address });
        }
        sequence.clear();
    }
    Ok(())
}

pub(super) fn for_each_sequence(
    unit: UnitRef<Reader>,
    code_start: u64,
    mut visit: impl FnMut(&[LineRow], Range),
) -> gimli::Result<()> {
    read_sequences(unit, code_start, Vec::push, |rows, range| visit(rows, range))
}

/// Where each stretch of one line starts.
pub fn stretches(rows: &[LineRow]) -> Vec<(u64, FileLine)> {
    let mut stretches = Vec::new();
    rows.iter().for_each(|&row| add_to_stretches(&mut stretches, row));
    stretches
}

#[inline]
fn add_to_stretches(stretches: &mut Vec<(u64, FileLine)>, row: LineRow) {
    let source = FileLine {
        file: row.file.try_into().unwrap_or(u32::MAX),
        line: row.line.try_into().unwrap_or(0),
    };
    // Of several rows for one address, the last describes the instruction.
    stretches.pop_if(|(start, _)| *start == row.address);
    if stretches.last().is_none_or(|(_, last)| *last != source) {
        stretches.push((row.address, source));
    }
}

#[derive(Default)]
pub struct Lines {
    sequences: Spans<Vec<(u64, FileLine)>>,
    /// By the index that the unit uses.
    paths: Vec<OnceCell<Option<String>>>,
}

impl Lines {
    pub fn read(unit: UnitRef<Reader>, code_start: u64) -> gimli::Result<Self> {
        let mut sequences = Vec::new();
        read_sequences(unit, code_start, add_to_stretches, |stretches, range| {
            sequences.push((range, std::mem::take(stretches)))
        })?;
        let files = unit.line_program.as_ref().map_or(0, |it| it.header().file_names().len() + 1);
        Ok(Self {
            sequences: Spans::new(sequences, code_start),
            paths: vec![OnceCell::new(); files],
        })
    }

    pub fn at(&self, address: u64) -> Option<FileLine> {
        let rows = self.sequences.at(address).next()?;
        let after = rows.partition_point(|(start, _)| *start <= address);
        Some(rows[after.checked_sub(1)?].1)
    }

    pub fn path(&self, unit: UnitRef<Reader>, file: u32) -> Option<&str> {
        self.paths.get(file as usize)?.get_or_init(|| file_path(unit, file.into())).as_deref()
    }
}

/// The path of the file with this index in the unit's line program, as `path_as_text` spells it.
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
        parts.into_iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect();
    // `..` stays, since the folder before it may be a link.
    let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    Some(path_as_text(&tidy))
}

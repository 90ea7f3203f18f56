//! The rows of a report, however they were chosen.

use std::cell::OnceCell;

use arcprof_profile::*;

#[derive(Clone, Default)]
pub struct Row {
    /// Mangled.
    pub name: String,
    pub(super) demangled: OnceCell<String>,
    pub address: u64,
    /// An index into the paths, and 0 for a line that is not known.
    pub file: Option<u32>,
    pub line: u32,
    pub is_static: bool,
    /// False for a function's later lines.
    pub is_entry: bool,
    /// Hidden rows keep their time and calls, which would be wrong anywhere else.
    pub is_hidden: bool,
}

impl Row {
    /// As GNU's tools spell it, where a clone is `f(int) [clone .isra.0]`.
    pub fn demangled(&self) -> &str {
        if !self.name.starts_with('_') {
            return &self.name;
        }
        self.demangled.get_or_init(|| {
            let name = arcprof_symbols::demangle(&self.name);
            let suffix =
                self.name.find('.').map(|dot| &self.name[dot..]).filter(|_| name != self.name);
            let Some((function, suffix)) =
                suffix.and_then(|suffix| Some((name.strip_suffix(suffix)?, suffix)))
            else {
                return name.into_owned();
            };
            let mut spelled = function.to_owned();
            for part in suffix.split('.').skip(1) {
                if part.starts_with(|c: char| c.is_ascii_digit()) && spelled.len() > function.len()
                {
                    spelled.insert_str(spelled.len() - 1, &format!(".{part}"));
                } else {
                    spelled += &format!(" [clone .{part}]");
                }
            }
            spelled
        })
    }
}

#[derive(Default)]
pub struct Paths {
    pub(super) all: Vec<String>,
    known: Distinct,
}

impl Paths {
    pub(super) fn intern(&mut self, path: &str) -> u32 {
        let known = self.known.find_or_add(path, |index| self.all[index] == path);
        known.unwrap_or_else(|| {
            self.all.push(path.to_owned());
            self.all.len() - 1
        }) as u32
    }
}

pub struct Rows {
    /// The program's own rows by address, then those of other modules.
    pub all: Vec<Row>,
    /// How many are the program's own.
    pub(super) own: usize,
    pub(super) paths: Paths,
    /// The row that holds each location.
    pub of_location: Table<LocationId, usize>,
    /// The row that calls of each function enter.
    pub of_function: Table<FunctionId, usize>,
    /// Present if any call came from outside.
    pub outside: Option<usize>,
    /// Whether each name has lost a leading `_`.
    pub had_underscores: bool,
}

impl Rows {
    pub fn path(&self, row: &Row) -> Option<&str> {
        Some(&self.paths.all[row.file? as usize])
    }

    pub fn own(&self) -> &[Row] {
        &self.all[..self.own]
    }

    /// The program's last row that starts at or before `address`.
    pub fn own_row_at(&self, address: u64) -> Option<usize> {
        self.own().partition_point(|row| row.address <= address).checked_sub(1)
    }

    /// A row for code that only the profile describes.
    pub(super) fn add_foreign(
        &mut self,
        profile: &Profile,
        function: &Function,
        source: SourceLine,
        address: ModuleAddress,
    ) -> usize {
        self.all.push(Row {
            file: source.file.map(|file| self.paths.intern(&profile.files[file])),
            line: source.line,
            address: address.0,
            is_entry: address == function.start,
            ..measured_row(function)
        });
        self.all.len() - 1
    }
}

pub fn measured_row(function: &Function) -> Row {
    let name = if function.mangled.is_empty() { &function.name } else { &function.mangled };
    Row { name: name.clone(), address: function.start.0, is_entry: true, ..Row::default() }
}

/// Sorts as the name does, and settles most comparisons without reading it.
pub fn first_bytes(name: &str) -> u64 {
    name.bytes().chain([0; 8]).take(8).fold(0, |key, byte| key << 8 | u64::from(byte))
}

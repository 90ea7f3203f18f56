//! What a report can list: every function or, with `-l`, every stretch of a source line.

mod functions;
mod line_table;
mod lines;

use std::cell::OnceCell;

use arcprof_gmon::program::Program;
use arcprof_profile::*;

use crate::{Options, Section};
use line_table::LineTable;

/// Stands for the callers of calls that came from outside the profiled code.
const OUTSIDE: &str = "<outside>";

#[derive(Clone, Default)]
pub struct Row {
    /// Mangled.
    pub name: String,
    demangled: OnceCell<String>,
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
    all: Vec<String>,
    known: Distinct,
}

impl Paths {
    fn intern(&mut self, path: &str) -> u32 {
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
    own: usize,
    paths: Paths,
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
    pub fn new(
        profile: &Profile,
        program: Option<(&Program, Option<ModuleId>)>,
        options: &Options,
    ) -> Self {
        let mut rows = Self {
            all: Vec::new(),
            own: 0,
            paths: Paths::default(),
            of_location: Table::default(),
            of_function: Table::default(),
            outside: None,
            had_underscores: program.is_some_and(|(program, _)| program.facts.has_underscores),
        };
        let module = program.and_then(|(_, module)| module);
        let is_own = |function: &Function| {
            module.is_some() && function.module == module && function.start.0 != 0
        };
        let mut measured: Vec<&Function> =
            profile.functions.rows().iter().filter(|function| is_own(function)).collect();
        measured.sort_by_key(|function| function.start);
        if let Some((program, _)) = program {
            rows.all = functions::rows(program, &measured, options);
            rows.add_source(program, &measured, options);
            rows.own = rows.all.len();
        }
        rows.of_function = profile.functions.map(|function| match function.kind {
            FunctionKind::Inlined => usize::MAX,
            _ => {
                let own = rows.own_row_at(function.start.0).filter(|&row| {
                    function.module == module
                        && rows.all[row].address == function.start.0
                        && (is_own(function) || function.size > 0)
                });
                own.unwrap_or_else(|| {
                    rows.add_foreign(profile, function, function.declared, function.start)
                })
            }
        });
        rows.of_location = match options.by_line {
            true => lines::of_locations(&mut rows, profile, program.map(|(program, _)| program)),
            false => profile.locations.map(|location| rows.of_function[location.frame.function]),
        };
        if profile.arcs.iter().any(|arc| arc.site.is_none()) {
            rows.outside = Some(rows.all.len());
            rows.all.push(Row { name: OUTSIDE.into(), ..Row::default() });
        }
        rows
    }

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
    fn add_foreign(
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
            ..functions::measured_row(function)
        });
        self.all.len() - 1
    }

    fn add_source(&mut self, program: &Program, measured: &[&Function], options: &Options) {
        let Some(debug) = &program.symbols.debug else { return };
        let needs_all = options.by_line
            || options.inline_file_names
            || options.show_unused
            || options.wants(Section::Counts)
            || options.wants(Section::Source)
            || options.symspecs().any(|spec| spec.needs_source());
        // Otherwise only the index names files, those of the static functions in it.
        let has_index = options.sections.is_empty() || options.wants(Section::Graph);
        let is_indexed = |row: &&Row| {
            has_index
                && row.is_static
                && measured.binary_search_by_key(&row.address, |function| function.start.0).is_ok()
        };
        let wanted: Vec<u64> = self.all.iter().filter(is_indexed).map(|row| row.address).collect();
        if !needs_all && wanted.is_empty() {
            return;
        }
        let text = &program.symbols.module.text;
        let table =
            LineTable::read(debug, text.start.0, (!needs_all).then_some(&wanted), &mut self.paths);
        for row in &mut self.all {
            (row.file, row.line) =
                table.at(row.address).map_or((None, 0), |at| (Some(at.file), at.line));
        }
        if options.by_line {
            lines::add_stretches(&mut self.all, &table, program);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Row;

    #[test]
    fn clones_are_spelled_as_gnu_does() {
        for (name, spelled) in [
            ("f.isra.0", "f.isra.0"),
            ("_start.1", "_start.1"),
            ("_Z1fi", "f(int)"),
            ("_Z1fi.constprop.0.isra.1", "f(int) [clone .constprop.0] [clone .isra.1]"),
        ] {
            assert_eq!(Row { name: name.into(), ..Row::default() }.demangled(), spelled);
        }
    }
}

//! What a report can list: every function or, with `-l`, every stretch of a source line.

mod functions;
mod line_table;
mod lines;
pub mod row;

use arcprof_gmon::program::Program;
use arcprof_profile::*;

use crate::{Options, Section};
use line_table::LineTable;
use row::Paths;
pub use row::{Row, Rows};

/// Stands for the callers of calls that came from outside the profiled code.
const OUTSIDE: &str = "<outside>";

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
        let table = LineTable::read(debug, (!needs_all).then_some(&wanted), &mut self.paths);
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

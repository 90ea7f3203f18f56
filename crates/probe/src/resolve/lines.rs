//! The addresses at which a source line begins.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use arcprof_profile::names::file_matcher;
use arcprof_symbols::dwarf::{LineRow, file_path};
use rustc_hash::FxHashMap;

use super::points::{Finder, Point, distinct};
use crate::dwarf::die::Die;
use crate::dwarf::functions::{Instance, UnitCode};

impl<'a, 'd> Finder<'_, 'a, 'd> {
    /// The rows that begin a statement of this copy's own file.
    pub fn statements(self, copy: &Point<'a, 'd>) -> Vec<LineRow> {
        let (Some(dwarf), Some(instance), Some((file, first))) =
            (self.dwarf, &copy.instance, &copy.source)
        else {
            return Vec::new();
        };
        let code = dwarf.code(instance.die);
        let files = files_named(code.root, &|path| path == file);
        let at_entry = gimli::Range { begin: instance.entry, end: instance.entry + 1 };
        let rows = instance
            .die
            .ranges()
            .into_iter()
            .chain([at_entry])
            .flat_map(|range| code.rows_in(range).to_vec());
        // Code inlined from a function further down the file has lines that are not this one's.
        let others = code
            .instances
            .iter()
            .map(|it| it.function.origin)
            .filter(|it| it.declared_line() > *first);
        let next = others
            .filter(|it| it.declared_file().as_ref() == Some(file))
            .map(|it| it.declared_line())
            .min();
        let is_own = |row: &LineRow| {
            next.is_none_or(|next| row.line < next)
                || self
                    .owner(&code, file, row)
                    .is_some_and(|it| it.function.origin.declared_line() == *first)
        };
        rows.filter(|row| {
            row.is_statement && files.contains_key(&row.file) && row.line >= *first && is_own(row)
        })
        .collect()
    }

    pub fn at_function_line(
        self,
        copies: &[Point<'a, 'd>],
        relative: u64,
    ) -> Result<Vec<Point<'a, 'd>>> {
        let (mut points, mut lines) = (Vec::new(), BTreeSet::new());
        for copy in copies {
            let Some((file, first)) = &copy.source else { continue };
            let rows = self.statements(copy);
            lines.extend(rows.iter().map(|row| row.line - first).chain([0]));
            let addresses =
                rows.iter().filter(|row| row.line - first == relative).map(|row| row.address);
            let address = if relative == 0 { Some(copy.entry) } else { addresses.min() };
            points.extend(
                address.map(|address| self.at_line(copy.clone(), address, file, first + relative)),
            );
        }
        let name = &copies[0].function;
        ensure!(
            !lines.is_empty(),
            "{name} has no line information; {}",
            self.module.debug_remedy()
        );
        ensure!(
            !points.is_empty(),
            "line {relative} of {name}, counted from its first as 0, has no code{}",
            nearest_lines(&lines, relative)
        );
        Ok(points)
    }

    fn at_line(self, copy: Point<'a, 'd>, address: u64, file: &str, line: u64) -> Point<'a, 'd> {
        let is_entry = self.module.call_entry(address) == copy.entry;
        self.past_prologue(Point {
            address: if is_entry { copy.entry } else { self.module.local_entry(address) },
            source: Some((file.into(), line)),
            ..copy
        })
    }

    /// Visits the statements of each file that `file` names, with the file's path.
    pub fn file_statements(
        self,
        file: &str,
        mut visit: impl FnMut(&UnitCode<'a, 'd>, &str, &LineRow),
    ) {
        let (Some(dwarf), is_it) = (self.dwarf, file_matcher(file)) else { return };
        for root in dwarf.roots() {
            let paths = files_named(root, &is_it);
            let Some(code) = (!paths.is_empty()).then(|| dwarf.code(root)) else { continue };
            for row in code.rows().iter().filter(|row| row.is_statement && row.line > 0) {
                paths.get(&row.file).inspect(|path| visit(&code, path, row));
            }
        }
    }

    /// The copy of the function in whose source the row's line stands.
    fn owner<'c>(
        self,
        code: &'c UnitCode<'a, 'd>,
        file: &str,
        row: &LineRow,
    ) -> Option<&'c Instance<'a, 'd>> {
        let distance = |it: &&Instance| {
            let origin = it.function.origin;
            let is_here = origin.declared_file().is_some_and(|own| own == file);
            Some(origin.declared_line()).filter(|line| is_here && *line <= row.line)
        };
        code.instances_at(row.address).max_by_key(distance)
    }

    /// The first address of the line in each copy of its function.
    pub fn at_file_line(self, file: &str, line: u64) -> Result<Vec<Point<'a, 'd>>> {
        let (mut points, mut lines) = (BTreeMap::new(), BTreeSet::new());
        self.file_statements(file, |code, path, row| {
            lines.insert(row.line);
            if let Some(instance) =
                (row.line == line).then(|| self.owner(code, path, row)).flatten()
            {
                points.entry(instance.die.key()).or_insert_with(|| {
                    self.at_line(self.at_instance(instance), row.address, path, line)
                });
            }
        });
        ensure!(
            lines.is_empty() || !points.is_empty(),
            "{file}:{line} has no code{}",
            nearest_lines(&lines, line)
        );
        Ok(distinct(points.into_values()))
    }
}

/// The paths that `is_it` accepts among the unit's files, by index.
fn files_named(root: Die, is_it: &dyn Fn(&str) -> bool) -> FxHashMap<u64, String> {
    let count = root.unit.line_program.as_ref().map_or(0, |it| it.header().file_names().len());
    let paths = (0..=count as u64).filter_map(|index| Some((index, file_path(root.unit, index)?)));
    paths.filter(|(_, path)| is_it(path)).collect()
}

pub fn source_of(code: &UnitCode, row: &LineRow) -> Option<(String, u64)> {
    Some((file_path(code.root.unit, row.file)?, row.line))
}

fn nearest_lines(lines: &BTreeSet<u64>, wanted: u64) -> String {
    let near = lines
        .range(..wanted)
        .next_back()
        .into_iter()
        .chain(lines.range(wanted..).find(|it| **it > wanted));
    let near: Vec<_> = near.map(u64::to_string).collect();
    format!("; try line {}, or list the lines with `-x FILE -L`", near.join(" or "))
}

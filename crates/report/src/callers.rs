//! Who calls one function, and what it calls.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::Report;
use crate::shorten::shorten;
use crate::table::{BOLD, Column, TextTable, heat};
use crate::tree::{Omitted, Shape, Stacks, TreeOptions, Trees};
use arcprof_profile::analysis::{Edge, Group, GroupId, Grouping, Sort, in_inlined_copies};
use arcprof_profile::names::{NoSuchFunction, find_by_name};
use arcprof_profile::text::{count, counted, printable};

/// One table of the report on a function's callers.
pub struct Section {
    heading: &'static str,
    pub table: TextTable,
    /// What each row of the table stands for.
    pub rows: Vec<Option<GroupId>>,
    pub omitted: Omitted,
}

impl Section {
    /// What to say instead of a table without rows.
    pub fn absence(&self) -> String {
        format!("{}: nothing that was sampled or counted", self.heading)
    }
}

impl Report<'_> {
    /// The rows that a user means by `name`, hottest first.
    pub fn find(&self, name: &str) -> Result<Vec<GroupId>, NoSuchFunction> {
        let candidates = self.flat.groups.groups.iter().filter_map(|(id, group)| {
            let function = &self.profile.functions[group.function()?];
            Some((id, function.name.as_str(), function.mangled.as_str()))
        });
        let is_meant = |group: &Group| matches!(group, Group::Cycle(number) if name.trim_matches(['<', '>']) == format!("cycle {number}"));
        if let Some((cycle, _)) = self.flat.groups.groups.iter().find(|(_, group)| is_meant(group))
        {
            return Ok(vec![cycle]);
        }
        let mut found = find_by_name(name, candidates.collect::<Vec<_>>().into_iter())?;
        found.sort_by_key(|&id| Reverse(self.flat.rows[id].total.weight));
        Ok(found)
    }

    pub fn write_callers(
        &self,
        out: &mut dyn Write,
        ids: &[GroupId],
        options: &TreeOptions,
    ) -> io::Result<()> {
        let stacks = Stacks::new(self, options.folds_recursion);
        for (position, &id) in ids.iter().enumerate() {
            write!(out, "{}", if position > 0 { "\n" } else { "" })?;
            self.write_callers_heading(out, id)?;
            for section in self.callers_sections(id, &stacks, options) {
                writeln!(out)?;
                if section.rows.is_empty() {
                    writeln!(out, "{}", section.absence())?;
                } else {
                    section.table.write(out, self.width)?;
                }
                section.omitted.write(out, "its total", options)?;
            }
        }
        Ok(())
    }

    /// The function's name, and its own figures.
    pub fn write_callers_heading(&self, out: &mut dyn Write, id: GroupId) -> io::Result<()> {
        let row = &self.flat.rows[id];
        let title = match self.module_name(id) {
            module if module.is_empty() => self.label(id),
            module => format!("{} in {module}", self.label(id)),
        };
        writeln!(
            out,
            "{BOLD}{}{BOLD:#}",
            shorten(&printable(&title), self.width.unwrap_or(usize::MAX))
        )?;
        let mark = if row.total_is_estimate { "~" } else { "" };
        let amount = |weight| format!("{} ({})", self.quantity(weight), self.share(weight));
        write!(out, "self {}, total {mark}{}", amount(row.own.weight), amount(row.total.weight))?;
        if let Some(calls) = row.calls {
            write!(out, ", {}", counted(calls, "call"))?;
        }
        if row.recursive_calls > 0 {
            write!(out, " ({} recursive)", count(row.recursive_calls))?;
        }
        writeln!(out)?;
        if let Some(number) = row.cycle {
            writeln!(
                out,
                "Its total leaves out the cycle's other members; --callers 'cycle {number}' shows them."
            )?;
        }
        let by_function = self.flat.groups.grouping == Grouping::Function;
        if let Some(function) = self.flat.group(id).function().filter(|_| by_function) {
            let function = &self.profile.functions[function];
            if let weight @ 1.. = in_inlined_copies(self.profile, self.flat.metric, function).weight
            {
                writeln!(
                    out,
                    "Its copies in other functions have {} more; --by inline adds them.",
                    amount(weight)
                )?;
            }
        }
        Ok(())
    }

    /// Its callers, its callees, and the paths that lead to it, if any is longer than one call.
    pub fn callers_sections(
        &self,
        id: GroupId,
        stacks: &Stacks,
        options: &TreeOptions,
    ) -> Vec<Section> {
        let edges = self.flat.edges.iter();
        let callers =
            edges.clone().filter(|edge| edge.callee == id).map(|edge| (edge, edge.caller));
        let callees =
            edges.filter(|edge| edge.caller == Some(id)).map(|edge| (edge, Some(edge.callee)));
        let mut sections = vec![
            self.edges("Called by", id, callers.collect()),
            self.edges("Calls to", id, callees.collect()),
        ];
        sections.extend(self.has_paths().then(|| paths(&stacks.of(*self), id, options)).flatten());
        sections
    }

    /// Without stacks, paths are estimated only by function.
    pub(crate) fn has_paths(&self) -> bool {
        !self.is_estimate() || self.flat.groups.grouping == Grouping::Function
    }

    /// Each edge comes with the row at its other end. Shares are of the total of `id`.
    fn edges(
        &self,
        heading: &'static str,
        id: GroupId,
        mut edges: Vec<(&Edge, Option<GroupId>)>,
    ) -> Section {
        match self.sort {
            Some(Sort::Calls) => edges.sort_by_key(|(edge, _)| Reverse(edge.calls)),
            Some(Sort::Name) => {
                edges.sort_by_cached_key(|(_, other)| other.map(|it| self.label(it)))
            }
            _ => {}
        }
        let rows = edges.iter().map(|&(_, other)| other).collect();
        let row = &self.flat.rows[id];
        let mut table = TextTable::new(vec![
            Column::number("Share"),
            Column::number(self.quantity_heading()),
            Column::number(self.calls_heading()),
            Column::text("Module").optional(1),
            Column::text(heading),
        ]);
        for (edge, other) in edges {
            let mark = if row.total_is_estimate { "~" } else { "" };
            // Recursion lies inside the other calls, and nothing is known of an outside caller.
            let has_time = edge.is_timed && other.is_some_and(|other| other != id);
            let time =
                |text: String| if has_time { format!("{mark}{text}") } else { String::new() };
            let cells = vec![
                time(arcprof_profile::text::percent(edge.total.weight, row.total.weight)),
                time(self.quantity(edge.total.weight)),
                edge.calls.map(count).unwrap_or_default(),
                other.map(|other| self.module_name(other)).unwrap_or_default(),
                other.map_or("(outside the profiled code)".into(), |other| self.label(other)),
            ];
            table.row(heat(edge.total.weight, row.total.weight), cells);
        }
        Section { heading, table, rows, omitted: Omitted::default() }
    }
}

fn paths(trees: &Trees, id: GroupId, options: &TreeOptions) -> Option<Section> {
    let root = trees.tree.callers_of(id);
    let whole = root.total.weight;
    let (rows, omitted) = trees.rows(trees.children(&root), whole, options);
    rows.iter().any(|row| row.depth > 0).then(|| Section {
        heading: Shape::Callers.heading(trees.report.flat.groups.grouping),
        table: trees.table(Shape::Callers, &rows, whole),
        rows: rows.iter().map(|row| Some(row.group)).collect(),
        omitted,
    })
}

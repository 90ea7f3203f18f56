//! Who calls one function, and what it calls.

use std::io::{self, Write};

use crate::Report;
use crate::shorten::shorten;
use crate::table::{BOLD, Column, TextTable, heat};
use arcprof_profile::analysis::{Edge, Group, GroupId, Grouping, in_inlined_copies};
use arcprof_profile::names::{NoSuchFunction, find_by_name};
use arcprof_profile::text::{count, counted, printable};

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
        found.sort_by_key(|&id| std::cmp::Reverse(self.flat.rows[id].total.weight));
        Ok(found)
    }

    pub fn write_callers(&self, out: &mut dyn Write, id: GroupId) -> io::Result<()> {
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

        let edges = self.flat.edges.iter();
        let callers =
            edges.clone().filter(|edge| edge.callee == id).map(|edge| (edge, edge.caller));
        let callees =
            edges.filter(|edge| edge.caller == Some(id)).map(|edge| (edge, Some(edge.callee)));
        self.write_edges(out, "Called by", id, callers.collect())?;
        self.write_edges(out, "Calls to", id, callees.collect())
    }

    /// Each edge comes with the row at its other end. Shares are of the total of `id`.
    fn write_edges(
        &self,
        out: &mut dyn Write,
        heading: &'static str,
        id: GroupId,
        edges: Vec<(&Edge, Option<GroupId>)>,
    ) -> io::Result<()> {
        writeln!(out)?;
        if edges.is_empty() {
            return writeln!(out, "{heading}: nothing that was sampled or counted");
        }
        let row = &self.flat.rows[id];
        let mut table = TextTable::new(vec![
            Column::number("Share"),
            Column::number(self.quantity_heading()),
            Column::number("Calls"),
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
        table.write(out, self.width)
    }
}

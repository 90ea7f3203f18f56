//! The flat table: one line for each function, line, module, thread or process.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::Report;
use crate::table::{Column, DIM, TextTable, heat};
use arcprof_profile::analysis::{GroupId, Grouping};
use arcprof_profile::text::{count, counted, file_name, quantity};

impl Report<'_> {
    pub fn write_flat(&self, out: &mut dyn Write, limit: Option<usize>) -> io::Result<()> {
        let rows = self.sorted_rows();
        if rows.is_empty() {
            return writeln!(out, "There is nothing to list: no samples and no calls.");
        }
        let shown = &rows[..limit.unwrap_or(usize::MAX).min(rows.len())];
        self.flat_table(shown).write(out, self.width)?;
        write_rows_left(out, rows.len() - shown.len())
    }

    pub fn flat_table(&self, shown: &[GroupId]) -> TextTable {
        let grouping = self.flat.groups.grouping;
        let has_callees = grouping.is_by_code();
        let by_function = matches!(grouping, Grouping::Function | Grouping::Inline);
        let is_filtered = self.filtered || !self.profile.run.has_time_per_call();
        let mut table = TextTable::new(vec![
            Column::number("Self"),
            Column::number(self.quantity_heading()).optional(3),
            Column::number("Error").optional(3),
            Column::number("Total"),
            Column::number(self.quantity_heading()).optional(4),
            Column::number("Error").optional(4),
            Column::number(self.calls_heading()),
            Column::number("Per call").optional(2),
            Column::text("Module").optional(1),
            match grouping {
                Grouping::Process => Column::command_line(name_heading(grouping)),
                _ => Column::text(name_heading(grouping)),
            },
        ]);
        for (&id, label) in shown.iter().zip(self.distinct_labels(shown)) {
            let row = &self.flat.rows[id];
            let mark = if row.total_is_estimate && row.total != row.own { "~" } else { "" };
            let total =
                |text: String| if has_callees { format!("{mark}{text}") } else { String::new() };
            // Recursive calls lie inside the outer ones, whose time is the total.
            let outer_calls = row.calls.map_or(0, |calls| calls - row.recursive_calls);
            let is_time_of_calls = !is_filtered && !row.has_inlined_copies;
            let has_per_call =
                by_function && is_time_of_calls && outer_calls > 0 && row.total.weight > 0;
            let per_call =
                || total(quantity(self.unit(), row.total.weight as f64 / outer_calls as f64));
            let cells = vec![
                self.share(row.own.weight),
                self.quantity(row.own.weight),
                self.error(row.own),
                total(self.share(row.total.weight)),
                total(self.quantity(row.total.weight)),
                if has_callees { self.error(row.total) } else { String::new() },
                row.calls.filter(|_| grouping != Grouping::Line).map(count).unwrap_or_default(),
                if has_per_call { per_call() } else { String::new() },
                if grouping == Grouping::Module { String::new() } else { self.module_name(id) },
                label,
            ];
            table.row(heat(row.own.weight, self.flat.all.weight), cells);
        }
        table
    }

    /// Statics that share a name and a module are told apart by their files, or else addresses.
    pub fn distinct_labels(&self, ids: &[GroupId]) -> Vec<String> {
        let keys: Vec<_> = ids.iter().map(|&id| (self.label(id), self.module_name(id))).collect();
        let mut uses: FxHashMap<_, u32> = FxHashMap::default();
        keys.iter().for_each(|key| *uses.entry(key).or_default() += 1);
        let label = |(key, &id): (&(String, String), &GroupId)| {
            let shared = self.flat.group(id).function().filter(|_| uses[key] > 1);
            let Some(function) = shared.map(|id| &self.profile.functions[id]) else {
                return key.0.clone();
            };
            match function.declared.file {
                Some(file) => format!(
                    "{} [{}:{}]",
                    key.0,
                    file_name(&self.profile.files[file]),
                    function.declared.line
                ),
                None => format!("{} [{:#x}]", key.0, function.start.0),
            }
        };
        keys.iter().zip(ids).map(label).collect()
    }
}

pub(super) fn write_rows_left(out: &mut dyn Write, rows: usize) -> io::Result<()> {
    if rows == 0 {
        return Ok(());
    }
    let rows = counted(rows as u64, "more row");
    writeln!(out, "{DIM}… and {rows}, which `arcprof report` lists with -n 0.{DIM:#}")
}

pub(super) fn name_heading(grouping: Grouping) -> &'static str {
    match grouping {
        Grouping::Function | Grouping::Inline => "Function",
        Grouping::Line => "Line",
        Grouping::Module => "Module",
        Grouping::Thread => "Thread",
        Grouping::Process => "Process",
        Grouping::Labels => "Label",
    }
}

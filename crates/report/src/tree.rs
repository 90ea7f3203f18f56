//! The call tree, from the outermost frames down.

use std::io::{self, Write};

use crate::Report;
use crate::flat::name_heading;
use crate::table::{Column, DIM, TextTable, heat};
use arcprof_profile::analysis::{Grouping, Visit};

impl Report<'_> {
    /// The least weight of a node with `percent` of the whole.
    pub(super) fn least_weight(&self, percent: f64) -> u64 {
        (self.flat.all.weight as f64 * percent / 100.0).ceil() as u64
    }

    pub fn write_tree(&self, out: &mut dyn Write, least_percent: f64) -> io::Result<()> {
        let mark = if self.is_estimate() { "~" } else { "" };
        self.with_stacks(|report| report.write_branches(out, least_percent, mark))
    }

    fn write_branches(
        &self,
        out: &mut dyn Write,
        least_percent: f64,
        mark: &str,
    ) -> io::Result<()> {
        let (tree, grouping) = (&self.flat.tree, self.flat.groups.grouping);
        let mut table = TextTable::new(vec![
            Column::number("Total"),
            Column::number(self.quantity_heading()).optional(2),
            Column::number("Self"),
            Column::text("Module").optional(1),
            Column::text(name_heading(grouping)),
        ]);
        // Past this depth the indentation starts again, behind the depth as a number.
        let deepest = self.width.map_or(100, |width| (width.saturating_sub(64)).max(8));
        let least = self.least_weight(least_percent);
        let marked = |text: String| format!("{mark}{text}");
        let mut depth = 0;
        for visit in tree.walk(least) {
            let Visit::Enter(id) = visit else {
                depth -= 1;
                continue;
            };
            let node = &tree.nodes[id];
            let restart = if depth < deepest {
                String::new()
            } else {
                format!("[{}] ", depth - depth % deepest)
            };
            let cells = vec![
                marked(self.share(node.total.weight)),
                marked(self.quantity(node.total.weight)),
                if node.own.weight > 0 {
                    marked(self.share(node.own.weight))
                } else {
                    String::new()
                },
                if grouping == Grouping::Module {
                    String::new()
                } else {
                    self.module_name(node.group)
                },
                self.label(node.group),
            ];
            let prefix = restart + &" ".repeat(depth % deepest);
            table.indented_row(heat(node.own.weight, self.flat.all.weight), prefix, cells);
            depth += 1;
        }
        table.write(out, self.width)?;
        if tree.nodes.rows().iter().any(|node| (1..least).contains(&node.total.weight)) {
            writeln!(
                out,
                "{DIM}Branches under {least_percent}% are hidden; see --min-percent.{DIM:#}"
            )?;
        }
        Ok(())
    }
}

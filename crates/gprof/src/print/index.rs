//! The index by function name, in three columns that are filled downwards.

use std::borrow::Cow;
use std::fmt::Write;
use std::io;

use arcprof_profile::text::printable;

use super::Printer;
use super::citations::Reference;
use crate::prefetch::upcoming;
use crate::rows::row::first_bytes;

const COLUMNS: usize = 3;

impl<'a> Printer<'a> {
    pub(super) fn index(&mut self) -> io::Result<()> {
        let listed = self.visible().filter(|(.., node)| self.is_listed(node));
        let mut listed: Vec<_> = listed
            .map(|(position, row, _)| (first_bytes(&row.name), row.name.as_str(), position))
            .collect();
        listed.sort_unstable();
        let cycles = self.graph.rows()..self.graph.nodes.len();
        let entries: Vec<usize> =
            listed.into_iter().map(|(.., position)| position).chain(cycles).collect();

        self.page.text("\x0c\nIndex by function name\n\n");
        let lines = entries.len().div_ceil(COLUMNS);
        let column_width = (self.options.width - 1) / COLUMNS;
        let mut reference = String::new();
        for line in 0..lines {
            // gprof leaves the spaces around each reference out of this count.
            let mut used = 0;
            for (column, &position) in entries[line..].iter().step_by(lines).enumerate() {
                self.prefetch_rows(upcoming(&entries, line + column * lines));
                reference.clear();
                _ = write!(reference, "{}", Reference(&self.graph.nodes[position]));
                let name = self.index_name(position);
                if self.options.traditional {
                    self.page.text(&format!("{reference:>6} {name:<19.19}"));
                    continue;
                }
                used += reference.len();
                let padding = (column * column_width + 5).saturating_sub(used);
                self.page.spaces(padding + 1).text(&reference).spaces(1).text(&name);
                used += padding + name.len();
            }
            self.page.end_line()?;
        }
        Ok(())
    }

    fn index_name(&self, position: usize) -> Cow<'a, str> {
        let Some(row) = self.rows.all.get(position) else {
            return format!("<cycle {}>", self.graph.cycle_number(position)).into();
        };
        match self.file(row) {
            _ if self.options.traditional => printable(&row.name),
            Some(file) if row.is_static && !self.options.by_line => {
                format!("{} ({})", self.name(row), printable(file)).into()
            }
            _ => self.name(row),
        }
    }
}

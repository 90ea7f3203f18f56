//! The list of execution counts.

use std::io;

use arcprof_gmon::format::Block;
use arcprof_profile::text::printable;

use super::Printer;

impl<'a> Printer<'a> {
    /// The basic blocks that start in a row. Only lines have any.
    pub(super) fn blocks(&self, row: usize) -> &'a [Block] {
        let (blocks, own) = (self.report.subject.blocks, self.rows.own());
        if row >= own.len() || !self.options.by_line {
            return &[];
        }
        let first_in = |row: usize| {
            own.get(row).map_or(blocks.len(), |row| {
                blocks.partition_point(|block| block.address < row.address)
            })
        };
        &blocks[first_in(row)..first_in(row + 1)]
    }

    pub(super) fn counts(&mut self) -> io::Result<()> {
        self.begin_section();
        let mut chosen: Vec<_> =
            self.visible().filter(|(_, row, _)| self.options.counts.has(self.rows, row)).collect();
        chosen.sort_by_key(|(_, row, _)| {
            (row.file.is_none(), self.rows.path(row), row.line, row.address)
        });
        for (position, row, node) in chosen {
            let entry = Block { address: row.address, count: node.calls };
            for Block { address, count } in std::iter::once(&entry).chain(self.blocks(position)) {
                if *count > 0 || self.options.show_unused {
                    let file = self.rows.path(row).unwrap_or("<unknown>");
                    let line = format!(
                        "{file}:{}: ({}:{address:#x}) {count} executions",
                        row.line, row.name
                    );
                    self.page.text(&printable(&line)).end_line()?;
                }
            }
        }
        Ok(())
    }
}

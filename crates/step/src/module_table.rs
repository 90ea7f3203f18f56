//! Every instruction of the run, by module and thread, as Cygwin's ssp tabulates them.

use std::cmp::Reverse;
use std::io::{self, Write};

use arcprof_profile::text::{count, counted, percent};
use arcprof_report::table::{Column, TextTable};
use rustc_hash::FxHashMap;

use crate::catalog::Catalog;
use crate::tally::Counts;

struct Row {
    main_threads: u64,
    other_threads: u64,
    base: Option<u64>,
    name: String,
}

pub struct ModuleTable {
    rows: Vec<Row>,
    in_scope: u64,
}

impl ModuleTable {
    pub(crate) fn new(tally: &Counts, catalog: &Catalog) -> Self {
        let mut rows = FxHashMap::default();
        for thread in &tally.threads {
            for (&file, &(base, instructions)) in &thread.by_file {
                let row = rows.entry(file).or_insert_with(|| {
                    let module = file.map(|file| catalog.binary(file).describe());
                    let name = module.map_or("[no file]".into(), |module| module.name().into());
                    Row { main_threads: 0, other_threads: 0, base: file.map(|_| base), name }
                });
                match thread.thread.tid == thread.thread.pid {
                    true => row.main_threads += instructions,
                    false => row.other_threads += instructions,
                }
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| (Reverse(row.main_threads + row.other_threads), row.base));
        Self { rows, in_scope: tally.instructions }
    }

    pub fn write(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        let main: u64 = self.rows.iter().map(|row| row.main_threads).sum();
        let others: u64 = self.rows.iter().map(|row| row.other_threads).sum();
        let mut table = TextTable::new(vec![
            Column::number("Main thread"),
            Column::number("%"),
            Column::number("Other threads"),
            Column::number("%"),
            Column::number("Base").optional(1),
            Column::text("Module"),
        ]);
        for row in &self.rows {
            let cells = vec![
                count(row.main_threads),
                percent(row.main_threads, main),
                count(row.other_threads),
                percent(row.other_threads, others),
                row.base.map(|base| format!("{base:#x}")).unwrap_or_default(),
                row.name.clone(),
            ];
            table.row(Default::default(), cells);
        }
        table.write(out, width)?;
        let total = counted(main + others, "instruction");
        writeln!(out, "\n{total} in all, {} in the scope.", count(self.in_scope))
    }
}

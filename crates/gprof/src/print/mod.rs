//! gprof's sections, column for column.

mod call_graph;
mod citations;
mod counts;
mod flat;
mod index;
mod ordering;
mod page;
mod source;

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use arcprof_gmon::format::{Dialect, GmonFile};
use arcprof_profile::text::{file_name, printable};

use crate::graph::{Graph, Node};
use crate::prefetch::prefetch;
use crate::report::{Report, Save};
use crate::rows::{Row, Rows};
use crate::{Options, Section};
use page::Page;

impl Report<'_> {
    /// Returns the warnings that came up.
    pub fn write(&self, out: &mut dyn Write, save: Save) -> Result<Vec<String>> {
        Printer::new(self, out).write_all(save)
    }
}

struct Printer<'a> {
    report: &'a Report<'a>,
    options: &'a Options,
    rows: &'a Rows,
    graph: &'a Graph,
    page: Page<'a>,
    is_first_section: bool,
    warnings: Vec<String>,
}

impl<'a> Printer<'a> {
    pub fn new(report: &'a Report, out: &'a mut dyn Write) -> Self {
        Self {
            report,
            options: report.options,
            rows: &report.rows,
            graph: &report.graph,
            page: Page::new(out),
            is_first_section: !report.has(Section::FileInfo),
            warnings: Vec::new(),
        }
    }

    pub fn write_all(mut self, save: Save) -> Result<Vec<String>> {
        let (report, graph_comes_first) = (self.report, self.options.traditional);
        if report.has(Section::Graph) && graph_comes_first {
            self.call_graph()?;
        }
        if report.has(Section::Flat) {
            self.flat_profile()?;
        }
        if report.has(Section::Graph) {
            if !graph_comes_first {
                self.call_graph()?;
            }
            self.index()?;
        }
        if report.has(Section::Counts) {
            self.counts()?;
        }
        if report.has(Section::Source) {
            self.annotated_source(save)?;
        }
        if report.has(Section::FunctionOrder) {
            self.function_order()?;
        }
        if let Some(map) = &self.options.object_map {
            self.file_order(map)?;
        }
        self.page.flush()?;
        Ok(self.warnings)
    }

    fn begin_section(&mut self) {
        if !std::mem::take(&mut self.is_first_section) {
            self.page.text("\x0c\n");
        }
    }

    /// The rows that the options do not hide.
    fn visible(&self) -> impl Iterator<Item = (usize, &'a Row, &'a Node)> + use<'a> {
        let all = self.rows.all.iter().zip(&self.graph.nodes).enumerate();
        all.map(|(position, (row, node))| (position, row, node))
            .filter(|(_, row, _)| !row.is_hidden)
    }

    fn is_listed(&self, node: &Node) -> bool {
        self.options.show_unused || node.calls > 0 || node.own > 0.0
    }

    fn file(&self, row: &Row) -> Option<&'a str> {
        self.rows.path(row).map(|path| if self.options.full_paths { path } else { file_name(path) })
    }

    fn name(&self, row: &'a Row) -> std::borrow::Cow<'a, str> {
        let options = self.options;
        let name = printable(if options.mangled || options.traditional {
            &row.name
        } else {
            row.demangled()
        });
        match self.file(row).map(printable) {
            Some(file) if options.by_line => {
                format!("{name} ({file}:{} @ {:x})", row.line, row.address).into()
            }
            Some(file) if options.inline_file_names => {
                format!("{name} ({file}:{})", row.line).into()
            }
            _ => name,
        }
    }

    /// Asks for one later row's figures, and for the name of a nearer one.
    fn prefetch_rows(&self, [further, nearer]: [Option<usize>; 2]) {
        further.inspect(|&position| prefetch(&self.graph.nodes[position]));
        further.and_then(|position| self.rows.all.get(position)).inspect(|&row| prefetch(row));
        let row = nearer.and_then(|position| self.rows.all.get(position));
        row.inspect(|row| prefetch(row.name.as_bytes()));
    }

    /// Ends a line with the row's name, its cycle and its index.
    fn cite(&mut self, row: usize) -> io::Result<()> {
        let citation = self.citations().of(row);
        self.page.text(citation).end_line()
    }

    /// Says how fine the samples are, and what one is worth among `samples`.
    fn granularity(&mut self, samples: f64, if_none: &str) {
        let scale = &self.report.scale;
        self.page.text(&format!(
            "\ngranularity: each sample hit covers {} byte(s)",
            scale.bytes_per_bucket
        ));
        if samples > 0.0 {
            let (share, total) = (100.0 / samples, samples / scale.rate);
            self.page
                .text(&format!(" for {share:.2}% of {total:.2} {}\n\n", printable(&scale.unit)));
        } else {
            self.page.text(if_none);
        }
    }
}

pub fn write_file_info(out: &mut dyn Write, path: &Path, file: &GmonFile) -> io::Result<()> {
    let version =
        if matches!(file.dialect, Dialect::Gnu | Dialect::LdProfile) { file.version } else { 0 };
    writeln!(out, "File `{}' (version {version}) contains:", printable(&path.to_string_lossy()))?;
    let records = [
        (file.histograms.len(), "histogram"),
        (file.arcs.len(), "call-graph"),
        (file.block_records, "basic-block count"),
    ];
    records.into_iter().try_for_each(|(count, kind)| {
        writeln!(out, "\t{count} {kind} record{}", if count == 1 { "" } else { "s" })
    })
}

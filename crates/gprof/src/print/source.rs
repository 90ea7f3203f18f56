//! Source files with counts in the margin.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use arcprof_gmon::format::Block;
use arcprof_profile::text::{file_name, path_from_text, printable};
use rustc_hash::FxHashMap;

use super::Printer;
use crate::Options;
use crate::report::Save;

const MARGIN: usize = 16;
const ARROW: &str = " -> ";

/// What is known of a line that has code.
#[derive(Default)]
struct Line {
    address: u64,
    /// Present if a function starts here.
    calls: Option<u64>,
    blocks: Vec<Block>,
}

type Lines = BTreeMap<u32, Line>;

impl<'a> Printer<'a> {
    pub(super) fn annotated_source(&mut self, save: Save) -> Result<()> {
        let mut is_first = true;
        for (path, lines) in self.source_files().into_iter().rev() {
            let Some(source) = self.find_source(path) else {
                self.warnings.push(format!("Could not locate {path}; name its folder with -I."));
                continue;
            };
            let text = annotate(&String::from_utf8_lossy(&source), &lines, self.options)?;
            if self.options.separate_files {
                save(format!("{}-ann", file_name(path)).as_ref(), text.as_bytes())?;
                continue;
            }
            self.page.text(if std::mem::take(&mut is_first) { "" } else { "\n" });
            self.begin_section();
            self.page.text(&format!("*** File {}:\n", printable(path))).text(&text).flush()?;
        }
        Ok(())
    }

    /// In order of address.
    fn source_files(&self) -> Vec<(&'a str, Lines)> {
        let (mut files, mut known) = (Vec::new(), FxHashMap::default());
        for (position, row, node) in
            self.visible().filter(|(_, row, _)| self.options.source.has(self.rows, row))
        {
            let Some(path) = self.rows.path(row).filter(|_| row.line > 0) else { continue };
            let file = *known.entry(path).or_insert_with(|| {
                files.push((path, Lines::new()));
                files.len() - 1
            });
            let line = files[file]
                .1
                .entry(row.line)
                .or_insert(Line { address: row.address, ..Line::default() });
            if row.is_entry {
                line.calls = Some(line.calls.unwrap_or(0).saturating_add(node.calls));
            }
            line.blocks.extend(self.blocks(position));
        }
        files
    }

    /// By its whole path in each folder, and then by its name alone.
    fn find_source(&self, path: &str) -> Option<Vec<u8>> {
        let folders = || {
            [Path::new(".")]
                .into_iter()
                .chain(self.options.source_folders.iter().map(PathBuf::as_path))
        };
        let candidates = [path, file_name(path)]
            .into_iter()
            .flat_map(|name| folders().map(move |folder| folder.join(path_from_text(name))));
        candidates.filter(|path| path.is_file()).find_map(|path| std::fs::read(path).ok())
    }
}

/// The counts to show for a line. `running` is the count of the block that the line before ended in.
fn counts_of(line: &Line, running: &mut u64, all_lines: bool) -> Vec<u64> {
    let starts_with_block = line.blocks.first().is_some_and(|block| block.address <= line.address);
    let carried = (all_lines && !starts_with_block).then_some(*running);
    let mut counts: Vec<u64> = line
        .calls
        .or(carried)
        .into_iter()
        .chain(line.blocks.iter().map(|block| block.count))
        .collect();
    *running = counts.last().copied().unwrap_or(*running);
    if all_lines {
        counts.dedup();
    }
    counts
}

fn annotate(source: &str, lines: &Lines, options: &Options) -> Result<String> {
    let (mut text, mut running, mut executed) = (String::new(), 0, 0);
    for (number, content) in (1..).zip(source.lines()) {
        let counts = lines
            .get(&number)
            .map(|line| counts_of(line, &mut running, options.all_lines))
            .unwrap_or_default();
        let sum = counts.iter().copied().fold(0, u64::saturating_add);
        executed += usize::from(sum > 0);
        let margin = match counts.is_empty() {
            true => String::new(),
            false if sum < options.min_count => format!("#####{ARROW}"),
            false => counts.iter().map(u64::to_string).collect::<Vec<_>>().join(",") + ARROW,
        };
        let content: Vec<_> = content.split('\t').map(printable).collect();
        writeln!(text, "{margin:>MARGIN$}{}", content.join("\t"))?;
    }
    if options.table_length > 0 {
        summarise(&mut text, lines, executed, options.table_length)?;
    }
    Ok(text)
}

fn summarise(text: &mut String, lines: &Lines, executed: usize, length: usize) -> Result<()> {
    let called = lines.iter().filter_map(|(number, line)| {
        Some((Reverse(line.calls.filter(|&calls| calls > 0)?), number))
    });
    let mut called: Vec<_> = called.collect();
    called.sort_unstable();
    writeln!(text, "\n\nTop {length} Lines:\n\n     Line      Count\n")?;
    for (Reverse(calls), number) in called.iter().take(length) {
        writeln!(text, "{number:9} {calls:10}")?;
    }
    let total = called.iter().map(|(Reverse(calls), _)| *calls).fold(0, u64::saturating_add);
    let per_line = |count: f64| count / lines.len() as f64;
    writeln!(text, "\nExecution Summary:\n")?;
    writeln!(text, "{:9}   Executable lines in this file", lines.len())?;
    writeln!(text, "{executed:9}   Lines executed")?;
    writeln!(text, "{:9.2}   Percent of the file executed\n", per_line(100.0 * executed as f64))?;
    writeln!(text, "{total:9}   Total number of line executions")?;
    Ok(writeln!(text, "{:9.2}   Average executions per line", per_line(total as f64))?)
}

//! The figures of probes as text: percentiles, a histogram, values, callers and the slowest calls.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anstyle::Style;
use arcprof_profile::analysis::{ProbeSummary, probe_summaries};
use arcprof_profile::text::{count, counted, duration, printable};
use arcprof_profile::*;

use crate::table::{BOLD, Column, DIM, TextTable};

pub(crate) const SLOWEST_LISTED: usize = 10;
/// Of the values and of the callers, unless the user says how many.
const USUAL_ROWS: usize = 20;
const LONGEST_BAR: usize = 40;

pub const FIGURE_HEADINGS: [&str; 8] =
    ["Calls", "Unfinished", "Lost", "Total", "p50", "p90", "p99", "Max"];
pub const INFLATED: &str = "* The probes' own cost is over a tenth of this figure.";

/// One for each of [`FIGURE_HEADINGS`].
pub fn figure_cells(figures: &CallFigures) -> Vec<String> {
    let (durations, timed) = (&figures.durations, figures.durations.calls());
    let if_any = |calls| if calls > 0 { count(calls) } else { String::new() };
    let time = |shown, of_one_call| match timed {
        0 => String::new(),
        _ => duration(shown) + if figures.is_inflated(of_one_call) { "*" } else { "" },
    };
    let quantiles = [0.5, 0.9, 0.99].map(|share| durations.quantile(share).unwrap_or(0));
    let total = time(durations.total_ns, durations.total_ns / timed.max(1));
    [count(figures.calls()), if_any(figures.unfinished), if_any(figures.lost), total]
        .into_iter()
        .chain(quantiles.into_iter().chain([durations.longest_ns]).map(|it| time(it, it)))
        .collect()
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    width: Option<usize>,
    has_marks: bool,
}

/// One row for each probe.
pub fn write_probe_table(
    out: &mut dyn Write,
    rows: &[(String, &CallFigures)],
    width: Option<usize>,
) -> io::Result<()> {
    let mut writer = Writer { out, width, has_marks: false };
    writer.figures("Probe", rows.iter().cloned(), usize::MAX)?;
    writer.footnote()
}

/// Everything about each probe. `limit` is the most rows of a table, if the user has chosen.
pub fn write_probes(
    out: &mut dyn Write,
    profile: &Profile,
    limit: Option<usize>,
    width: Option<usize>,
) -> io::Result<()> {
    let (summaries, mut writer) =
        (probe_summaries(profile), Writer { out, width, has_marks: false });
    let limit = limit.map_or(USUAL_ROWS, |limit| if limit == 0 { usize::MAX } else { limit });
    if summaries.is_empty() {
        return writeln!(writer.out, "There are no probed calls.");
    }
    writer.figures("Probe", summaries.iter().map(|it| (it.name.into(), &it.all)), usize::MAX)?;
    for summary in summaries.iter().take(limit).filter(|summary| summary.all.calls() > 0) {
        writer.details(profile, summary, limit)?;
    }
    writer.footnote()
}

impl Writer<'_> {
    fn details(&mut self, profile: &Profile, probe: &ProbeSummary, limit: usize) -> io::Result<()> {
        let ProbeSummary { name, all, groups, callers, slowest } = probe;
        if all.durations.calls() > 0 || !groups.is_empty() || !callers.is_empty() {
            writeln!(self.out, "\n{BOLD}{}{BOLD:#}", printable(name))?;
        }
        self.histogram(&all.durations)?;
        if !groups.is_empty() {
            writeln!(self.out)?;
            self.figures(
                "Values",
                groups.iter().map(|(it, own)| (labels_as_text(it), own)),
                limit,
            )?;
        }
        if !callers.is_empty() {
            writeln!(self.out)?;
            self.figures("Caller", callers.iter().map(|(it, own)| (it.name.clone(), own)), limit)?;
        }
        if slowest.is_empty() {
            return Ok(());
        }
        let mut table = TextTable::new(vec![
            Column::number("Slowest"),
            Column::number("Began at").optional(2),
            Column::number("Thread").optional(3),
            Column::text("Caller").optional(1),
            Column::text(if slowest.iter().any(|it| it.labels.is_some()) { "Values" } else { "" }),
        ]);
        for call in slowest.iter().take(SLOWEST_LISTED.min(limit)) {
            let is_marked = all.is_inflated(call.duration_ns);
            self.has_marks |= is_marked;
            let tid = Some(profile.threads[call.thread].tid).filter(|&tid| tid != 0);
            let cells = vec![
                duration(call.duration_ns) + if is_marked { "*" } else { "" },
                format!("{:.6} s", call.start_ns as f64 / 1e9),
                tid.map(|tid| tid.to_string()).unwrap_or_default(),
                call.site.map(|site| profile.function_at(site).name.clone()).unwrap_or_default(),
                call.labels.map(|id| labels_as_text(&profile.labels[id])).unwrap_or_default(),
            ];
            table.row(Style::new(), cells);
        }
        writeln!(self.out)?;
        table.write(self.out, self.width)
    }

    fn figures<'a>(
        &mut self,
        heading: &'static str,
        rows: impl ExactSizeIterator<Item = (String, &'a CallFigures)>,
        limit: usize,
    ) -> io::Result<()> {
        let column = |heading| Column::number(heading).optional(u8::from(heading == "p90"));
        let columns = FIGURE_HEADINGS.map(column).into_iter().chain([Column::text(heading)]);
        let (mut table, left) =
            (TextTable::new(columns.collect()), rows.len().saturating_sub(limit));
        for (name, figures) in rows.take(limit) {
            let cells = figure_cells(figures);
            self.has_marks |= cells.iter().any(|cell| cell.ends_with('*'));
            table.row(Style::new(), cells.into_iter().chain([name]).collect());
        }
        table.write(self.out, self.width)?;
        if left > 0 {
            writeln!(
                self.out,
                "{DIM}… and {}; -n 0 lists all.{DIM:#}",
                counted(left as u64, "more row")
            )?;
        }
        Ok(())
    }

    /// A row for each power of two, from the shortest call to the longest.
    fn histogram(&mut self, durations: &Durations) -> io::Result<()> {
        let mut rows: BTreeMap<u32, u64> = BTreeMap::new();
        for (&least, &calls) in &durations.buckets {
            let sum = rows.entry(least.max(1).ilog2()).or_default();
            *sum = sum.saturating_add(calls);
        }
        let Some((&first, &last)) = rows.keys().next().zip(rows.keys().next_back()) else {
            return Ok(());
        };
        let most = rows.values().copied().max().unwrap_or(1).max(1);
        let mut table = TextTable::new(vec![
            Column::number("At least"),
            Column::number("Calls"),
            Column::text(""),
        ]);
        let room =
            self.width.map_or(LONGEST_BAR, |width| width.saturating_sub(26).min(LONGEST_BAR));
        for power in first..=last {
            let calls = rows.get(&power).copied().unwrap_or(0);
            let eighths = (calls as f64 / most as f64 * (8 * room) as f64).ceil() as usize;
            let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
            table.row(
                Style::new(),
                vec![duration(1 << power), count(calls), "█".repeat(eighths / 8) + tip],
            );
        }
        table.write(self.out, self.width)
    }

    fn footnote(&mut self) -> io::Result<()> {
        if self.has_marks { writeln!(self.out, "{INFLATED}") } else { Ok(()) }
    }
}

//! The table of each site's hits.

use std::io::{self, Write};

use anstyle::Style;
use arcprof_profile::text::{count, counted, duration, file_name};
use arcprof_report::table::{Column, TextTable};

use super::catalog::{Catalog, LiveSite};
use super::hits::{Durations, Hits, SiteCounts};
use crate::live::Backend;

/// Of the sites that were never hit, more than this many are only counted.
const MOST_IDLE_ROWS: usize = 20;

pub fn write_summary(catalog: &Catalog, hits: &Hits, out: &mut dyn Write) -> io::Result<()> {
    if catalog.sites.is_empty() {
        return Ok(());
    }
    let idle = SiteCounts::default();
    let rows: Vec<_> = catalog
        .sites
        .iter()
        .enumerate()
        .map(|(index, site)| (site, hits.counts.get(index).unwrap_or(&idle)))
        .collect();
    let is_idle = |counts: &SiteCounts| counts.hits + counts.calls == 0;
    let hidden = Some(rows.iter().filter(|row| is_idle(row.1)).count())
        .filter(|idle| *idle > MOST_IDLE_ROWS);
    let numbers = ["hits", "total", "mean", "shortest", "longest"].map(Column::number);
    let texts = ["module", "by", "source", "site"].map(Column::text);
    let mut table = TextTable::new(numbers.into_iter().chain(texts).collect());
    for (site, counts) in rows.iter().filter(|row| hidden.is_none() || !is_idle(row.1)) {
        table.row(Style::new(), cells(catalog, site, counts));
    }
    table.write(out, None)?;
    if let Some(hidden) = hidden {
        writeln!(out, "{} had no hits.", counted(hidden as u64, "other site"))?;
    }
    let total = rows.iter().map(|row| row.1.hits).sum();
    writeln!(
        out,
        "{} at {}, {} lost.",
        counted(total, "hit"),
        counted(rows.len() as u64, "site"),
        count(hits.lost)
    )?;
    let unfinished: u64 = rows.iter().map(|row| row.1.calls.saturating_sub(row.1.hits)).sum();
    if unfinished > 0 {
        writeln!(out, "No return was seen for {}.", counted(unfinished, "call"))?;
    }
    if rows.iter().any(|row| row.1.durations.extremes.is_some()) {
        writeln!(
            out,
            "Durations include the cost of the probes, which is microseconds for each hit within the call."
        )?;
    }
    out.flush()
}

fn cells(
    catalog: &Catalog,
    LiveSite { site, image }: &LiveSite,
    counts: &SiteCounts,
) -> Vec<String> {
    let Durations { total, extremes } = counts.durations;
    let times = extremes
        .map(|(least, most)| [total, total / counts.hits.max(1), least, most].map(duration));
    let image = &catalog.images[*image];
    let backend = match image.backend {
        Some(Backend::Uprobe) => "uprobe",
        Some(Backend::Ptrace) => "ptrace",
        None => "never loaded",
    };
    let source = site.source.as_ref().map(|(file, line)| format!("{}:{line}", file_name(file)));
    let texts = [image.module.name(), backend.into(), source.unwrap_or_default(), site.title()];
    [count(counts.hits)].into_iter().chain(times.unwrap_or_default()).chain(texts).collect()
}

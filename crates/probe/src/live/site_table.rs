//! The table of each site's hits.

use std::io::{self, Write};

use anstyle::Style;
use arcprof_profile::text::{count, counted, duration, file_name};
use arcprof_report::INFLATED;
use arcprof_report::table::{Column, TextTable};

use super::hits::{Hits, SiteCounts};
use super::sites::LiveSite;
use crate::live::options::{Backend, Choice};

/// Of the sites that were never hit, more than this many are only counted.
const MOST_IDLE_ROWS: usize = 20;

/// Each site comes with the back ends that have served it.
pub fn write_site_table<S>(
    sites: &[(&LiveSite, Vec<Backend>)],
    (hits, choice): (&Hits<S>, &Choice),
    out: &mut dyn Write,
) -> io::Result<()> {
    if sites.is_empty() {
        return Ok(());
    }
    let counts_of = |site: &LiveSite| hits.counts.get(site.index).copied().unwrap_or_default();
    let is_idle = |site: &LiveSite| counts_of(site).hits + counts_of(site).unfinished == 0;
    let idle = sites.iter().filter(|(site, _)| is_idle(site)).count();
    let numbers = ["hits", "total", "mean", "shortest", "longest"].map(Column::number);
    let texts = ["module", "by", "source", "site"].map(Column::text);
    let (mut table, mut has_marks) =
        (TextTable::new(numbers.into_iter().chain(texts).collect()), false);
    for (site, backends) in
        sites.iter().filter(|(site, _)| idle <= MOST_IDLE_ROWS || !is_idle(site))
    {
        let times = times(counts_of(site));
        has_marks |= times.iter().any(|time| time.ends_with('*'));
        let cells =
            [count(counts_of(site).hits)].into_iter().chain(times).chain(place(site, backends));
        table.row(Style::new(), cells.collect());
    }
    table.write(out, None)?;
    if has_marks {
        writeln!(out, "{INFLATED}")?;
    }
    if idle > MOST_IDLE_ROWS {
        writeln!(out, "{} had no hits.", counted(idle as u64, "other site"))?;
    }
    let total = counted(hits.counts.iter().map(|it| it.hits).sum(), "hit");
    write!(out, "{total} at {}, {} lost.", counted(sites.len() as u64, "site"), count(hits.lost))?;
    match choice.tests.is_empty() && choice.slower_than_ns.is_none() {
        true => writeln!(out)?,
        false => writeln!(out, " Chosen: {}.", count(hits.chosen))?,
    }
    let unfinished: u64 = hits.counts.iter().map(|it| it.unfinished).sum();
    if unfinished > 0 {
        writeln!(out, "Unfinished: no return was seen for {}.", counted(unfinished, "call"))?;
    }
    out.flush()
}

fn times(SiteCounts { hits, total_ns, overhead_ns, extremes, .. }: SiteCounts) -> [String; 4] {
    let Some((least, most)) = extremes else { return Default::default() };
    let (mean, overhead_ns) = (total_ns / hits, overhead_ns / hits);
    [(total_ns, mean), (mean, mean), (least, least), (most, most)].map(|(shown, of_one_call)| {
        duration(shown) + if overhead_ns * 10 > of_one_call { "*" } else { "" }
    })
}

fn place(LiveSite { site, module_name, .. }: &LiveSite, backends: &[Backend]) -> [String; 4] {
    let by = Vec::from_iter(backends.iter().map(|backend| backend.name())).join("+");
    let source = site.source.as_ref().map(|(file, line)| format!("{}:{line}", file_name(file)));
    [
        module_name.clone(),
        if by.is_empty() { "never loaded".into() } else { by },
        source.unwrap_or_default(),
        site.title(),
    ]
}

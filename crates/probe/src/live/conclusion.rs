//! What is said at the end of a run of `probe`.

use std::io::Write;

use anyhow::{Context, Result};
use arcprof_profile::text::counted;
use arcprof_profile::{Caveat, Profile};

use super::hits::Hits;
use super::options::{Backend, Form, Options};
use super::output::Output;
use super::site_table::write_site_table;
use super::sites::LiveSite;

/// Writes the table of sites, each with its back ends, and returns the summary if one is wanted.
pub fn conclude(
    hits: &mut Hits<Output>,
    sites: &[(&LiveSite, Vec<Backend>)],
    options: &Options,
    out: &mut dyn Write,
    warn: &dyn Fn(&str),
) -> Result<Option<Profile>> {
    hits.sink.printer.error.take().map_or(Ok(()), Err).context("some hits are lost")?;
    _ = write_site_table(sites, (hits, &options.choice), out);
    let by = if let Form::Summary(names) = &options.form { &names[..] } else { &[] };
    for name in by.iter().chain(options.choice.tests.iter().map(|test| &test.key)) {
        if sites.iter().flat_map(|(live, _)| &live.site.arguments).all(|it| it.name != *name) {
            warn(&format!("no site has a value named `{name}`; add it to a specification"));
        }
    }
    let untimed = sites.iter().filter(|(live, _)| live.site.returning.is_none());
    let untimed: u64 =
        untimed.filter_map(|(live, _)| Some(hits.counts.get(live.index)?.hits)).sum();
    if untimed > 0 && options.choice.slower_than_ns.is_some() {
        warn(&format!(
            "--slower-than passed over {}, since inlined copies, lines and markers have no duration",
            counted(untimed, "hit")
        ));
    }
    let mut summary = hits.sink.summary(&hits.callers).filter(|_| !sites.is_empty());
    if let (Some(summary), lost @ 1..) = (&mut summary, hits.lost_anywhere) {
        let note = format!("The figures lack {} that the kernel dropped", counted(lost, "hit"));
        summary.run.caveats.push(Caveat::ProbeNote { note });
    }
    Ok(summary)
}

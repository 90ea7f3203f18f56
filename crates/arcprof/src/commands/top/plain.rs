//! Prints one table after another, and at the end that of the whole run.

use std::io::{self, Write};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};
use arcprof_profile::MetricId;
use arcprof_profile::analysis::{Flat, Grouping, Sort};
use arcprof_profile::text::printable;
use arcprof_report::{Report, write_summary};
use arcprof_tui::{Query, Snapshot, live_table};

use super::recording::{Closed, Message, Recording};
use crate::output;

/// Which functions are listed, and in what order.
pub struct Listing {
    pub sort: Sort,
    pub filter: Query,
    /// 0 for all.
    pub limit: usize,
}

pub fn run(
    recording: &mut Recording,
    messages: &Receiver<Message>,
    listing: &Listing,
) -> Result<Closed> {
    while !recording.has_ended
        && let Ok(message) = messages.recv()
    {
        recording.take(message);
        match print(&recording.snapshot(!recording.has_ended), recording.has_ended, listing) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(Closed::OnRequest);
            }
            printed => printed.context("cannot print the table")?,
        }
    }
    Ok(Closed::ByItself)
}

fn print(snapshot: &Snapshot, is_last: bool, listing: &Listing) -> io::Result<()> {
    let (mut text, width) = (Vec::new(), output::width(io::stdout()));
    let profile = &*snapshot.profile;
    for metric in profile.metrics.ids() {
        write_heading(&mut text, snapshot, metric, is_last, width)?;
        let flat = Flat::new(profile, metric, Grouping::Function);
        let mut rows = flat.sorted(profile, listing.sort);
        rows.retain(|&id| listing.filter.matches(profile, flat.group(id)));
        rows.truncate(if listing.limit == 0 { usize::MAX } else { listing.limit });
        if !rows.is_empty() {
            live_table(&Report::new(profile, &flat, width), &rows).write(&mut text, width)?;
        }
        writeln!(text)?;
    }
    // Without styles, and in one piece, since the program may write to the same place.
    let mut out = io::stdout().lock();
    out.write_all(&anstream::adapter::strip_bytes(&text).into_vec())?;
    out.flush()
}

fn write_heading(
    out: &mut Vec<u8>,
    snapshot: &Snapshot,
    metric: MetricId,
    is_last: bool,
    width: Option<usize>,
) -> io::Result<()> {
    writeln!(out, "{}", printable(&snapshot.heading(&snapshot.profile, metric)))?;
    if is_last {
        return write_summary(out, &snapshot.profile, metric, width);
    }
    let mut warnings = snapshot.summary(metric).into_iter().filter(|line| line.is_warning());
    warnings.try_for_each(|warning| writeln!(out, "! {}", printable(&warning.text)))
}

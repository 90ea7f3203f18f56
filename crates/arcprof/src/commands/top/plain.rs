//! Prints one table after another, and at the end that of the whole run.

use std::io::{self, Write};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};
use arcprof_profile::MetricId;
use arcprof_profile::text::printable;
use arcprof_report::write_summary;

use super::recording::{Closed, Message, Recording};
use super::table::{Listing, Snapshot, text_table};
use crate::output;

pub fn run(
    recording: &mut Recording,
    messages: &Receiver<Message>,
    listing: &Listing,
    limit: usize,
) -> Result<Closed> {
    while !recording.has_ended
        && let Ok(message) = messages.recv()
    {
        recording.take(message);
        match print(
            &Snapshot::new(&recording.history, !recording.has_ended),
            recording.has_ended,
            listing,
            limit,
        ) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(Closed::OnRequest);
            }
            printed => printed.context("cannot print the table")?,
        }
    }
    Ok(Closed::ByItself)
}

fn print(snapshot: &Snapshot, is_last: bool, listing: &Listing, limit: usize) -> io::Result<()> {
    let (mut text, width) = (Vec::new(), output::width(io::stdout()));
    for (metric, _) in snapshot.profile.metrics.iter() {
        write_heading(&mut text, snapshot, metric, is_last, width)?;
        let flat = snapshot.flat(metric);
        let mut entries = listing.entries(&snapshot.profile, &flat);
        entries.truncate(if limit == 0 { usize::MAX } else { limit });
        if !entries.is_empty() {
            text_table(&snapshot.profile, &flat, &entries).write(&mut text, width)?;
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
    writeln!(out, "{}", printable(&snapshot.heading(metric)))?;
    if is_last {
        return write_summary(out, &snapshot.profile, metric, width);
    }
    snapshot.warnings(metric).try_for_each(|warning| writeln!(out, "! {}", printable(warning)))
}

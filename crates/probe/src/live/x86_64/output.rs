//! Hits as lines of text or JSON, and the summary.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use arcprof_linux::now_ns;
use arcprof_profile::text::{count, counted, duration, file_name, printable};
use arcprof_report::table::{Column, TextTable};
use serde_json::{json, to_writer};

use super::catalog::{Catalog, LiveSite};
use super::hits::{Hits, Moment, Tally};
use crate::live::Backend;
use crate::value::Value;

use anstyle::Style;

const BUFFER_BYTES: usize = 1 << 16;
const LONGEST_DELAY: Duration = Duration::from_millis(50);
/// Of the sites that were never hit, more than this many are only counted.
const MOST_IDLE_ROWS: usize = 20;

/// The parts of a site's lines that never change.
struct Template {
    head: String,
    arguments: Vec<String>,
}

/// Writes whole lines only, so that they mix with the program's own output and are not torn by it.
pub struct Printer<'a> {
    out: &'a mut dyn Write,
    is_json: bool,
    templates: Vec<Template>,
    buffer: Vec<u8>,
    started_ns: u64,
    flushed: Instant,
    pub error: Option<io::Error>,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut dyn Write, is_json: bool) -> Self {
        Self {
            out,
            is_json,
            templates: Vec::new(),
            buffer: Vec::new(),
            started_ns: now_ns(),
            flushed: Instant::now(),
            error: None,
        }
    }

    pub fn hit(
        &mut self,
        catalog: &Catalog,
        site: usize,
        moment: Moment,
        values: &[Value],
        duration_ns: Option<u64>,
    ) {
        for new in &catalog.sites[self.templates.len()..] {
            self.templates.push(template(catalog, new, self.is_json));
        }
        let (out, template) = (&mut self.buffer, &self.templates[site]);
        // Writing to memory cannot fail.
        _ = match self.is_json {
            true => write_json(out, template, moment, values, duration_ns),
            false => write_text(
                out,
                template,
                Moment { time_ns: moment.time_ns.saturating_sub(self.started_ns), ..moment },
                values,
                duration_ns,
            ),
        };
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    pub fn flush_if_due(&mut self) {
        if !self.buffer.is_empty() && self.flushed.elapsed() >= LONGEST_DELAY {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if self.error.is_none() {
            self.error = self.out.write_all(&self.buffer).and_then(|()| self.out.flush()).err();
        }
        self.buffer.clear();
        self.flushed = Instant::now();
    }
}

fn template(catalog: &Catalog, LiveSite { site, image }: &LiveSite, is_json: bool) -> Template {
    let arguments = site.arguments.iter();
    if !is_json {
        let arguments = arguments.map(|argument| format!(" {}=", printable(&argument.name)));
        return Template {
            head: format!("  {} ", printable(&site.title())),
            arguments: arguments.collect(),
        };
    }
    let (function, label, module) =
        (json!(site.function), json!(site.label), json!(catalog.images[*image].module.name()));
    let event = site
        .event
        .as_ref()
        .map(|event| format!(r#""event":{},"#, json!(event)))
        .unwrap_or_default();
    Template {
        head: format!(
            r#"{{{event}"function":{function},"site":{label},"module":{module},"address":"{:#x}","pid":"#,
            site.address
        ),
        arguments: arguments
            .map(|it| {
                format!(r#"{{"name":{},"type":{},"value":"#, json!(it.name), json!(it.type_name))
            })
            .collect(),
    }
}

/// Several times faster than `write!`, which matters at a million hits a second.
fn field(out: &mut Vec<u8>, before: &str, value: &impl serde::Serialize) -> io::Result<()> {
    out.extend_from_slice(before.as_bytes());
    Ok(to_writer(out, value)?)
}

fn write_json(
    out: &mut Vec<u8>,
    template: &Template,
    moment: Moment,
    values: &[Value],
    duration_ns: Option<u64>,
) -> io::Result<()> {
    field(out, &template.head, &moment.pid.0)?;
    field(out, r#","tid":"#, &moment.tid.0)?;
    field(out, r#","time_ns":"#, &moment.time_ns)?;
    if let Some(duration) = duration_ns {
        field(out, r#","duration_ns":"#, &duration)?;
    }
    out.extend_from_slice(br#","args":["#);
    for (head, value) in template.arguments.iter().zip(values) {
        field(out, head, value)?;
        if let Value::Unavailable(reason) = value {
            field(out, r#","unavailable":"#, reason)?;
        }
        let gaps = value.gaps();
        if !gaps.is_empty() {
            let gaps: serde_json::Map<_, _> =
                gaps.into_iter().map(|(path, reason)| (path, reason.into())).collect();
            field(out, r#","unavailable_parts":"#, &gaps)?;
        }
        if value.is_cut() {
            field(out, r#","truncated":"#, &true)?;
        }
        out.extend_from_slice(b"},");
    }
    out.pop_if(|last| *last == b',');
    out.write_all(b"]}\n")
}

fn write_text(
    out: &mut Vec<u8>,
    template: &Template,
    moment: Moment,
    values: &[Value],
    duration_ns: Option<u64>,
) -> io::Result<()> {
    let microseconds = moment.time_ns / 1000;
    field(out, "", &(microseconds / 1_000_000))?;
    // The leading 1 keeps the zeros, and then gives way to the point.
    let point = out.len();
    field(out, "", &(1_000_000 + microseconds % 1_000_000))?;
    out[point] = b'.';
    field(out, "  ", &moment.pid.0)?;
    field(out, "/", &moment.tid.0)?;
    out.extend_from_slice(template.head.as_bytes());
    for (head, value) in template.arguments.iter().zip(values) {
        match value {
            Value::Signed(_) | Value::Unsigned(_) => field(out, head, value)?,
            _ => write!(out, "{head}{value}")?,
        }
    }
    if let Some(nanoseconds) = duration_ns {
        write!(out, " ({})", duration(nanoseconds))?;
    }
    out.pop_if(|last| *last == b' ');
    out.write_all(b"\n")
}

#[derive(Default)]
pub struct Durations {
    total: u64,
    /// The shortest and the longest.
    extremes: Option<(u64, u64)>,
}

impl Durations {
    pub fn add(&mut self, nanoseconds: u64) {
        let (least, most) = self.extremes.unwrap_or((nanoseconds, nanoseconds));
        self.total = self.total.saturating_add(nanoseconds);
        self.extremes = Some((least.min(nanoseconds), most.max(nanoseconds)));
    }
}

pub fn write_summary(catalog: &Catalog, hits: &Hits, out: &mut dyn Write) -> io::Result<()> {
    if catalog.sites.is_empty() {
        return Ok(());
    }
    let idle = Tally::default();
    let rows: Vec<_> = catalog
        .sites
        .iter()
        .enumerate()
        .map(|(index, site)| (site, hits.tallies.get(index).unwrap_or(&idle)))
        .collect();
    let is_idle = |tally: &Tally| tally.hits + tally.calls == 0;
    let hidden = Some(rows.iter().filter(|row| is_idle(row.1)).count())
        .filter(|idle| *idle > MOST_IDLE_ROWS);
    let numbers = ["hits", "total", "mean", "shortest", "longest"].map(Column::number);
    let texts = ["module", "by", "source", "site"].map(Column::text);
    let mut table = TextTable::new(numbers.into_iter().chain(texts).collect());
    for (site, tally) in rows.iter().filter(|row| hidden.is_none() || !is_idle(row.1)) {
        table.row(Style::new(), cells(catalog, site, tally));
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

fn cells(catalog: &Catalog, LiveSite { site, image }: &LiveSite, tally: &Tally) -> Vec<String> {
    let Durations { total, extremes } = tally.durations;
    let times =
        extremes.map(|(least, most)| [total, total / tally.hits.max(1), least, most].map(duration));
    let image = &catalog.images[*image];
    let backend = match image.backend {
        Some(Backend::Uprobe) => "uprobe",
        Some(Backend::Ptrace) => "ptrace",
        None => "never loaded",
    };
    let source = site.source.as_ref().map(|(file, line)| format!("{}:{line}", file_name(file)));
    let texts = [image.module.name(), backend.into(), source.unwrap_or_default(), site.title()];
    [count(tally.hits)].into_iter().chain(times.unwrap_or_default()).chain(texts).collect()
}

//! Hits as lines of text or JSON.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use arcprof_linux::now_ns;
use arcprof_profile::text::{duration, printable};
use serde_json::{json, to_writer};

use super::calls::Moment;
use super::catalog::{Catalog, LiveSite};
use crate::value::Value;

const BUFFER_BYTES: usize = 1 << 16;
const LONGEST_DELAY: Duration = Duration::from_millis(50);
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

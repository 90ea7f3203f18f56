//! Hits as lines of text or JSON.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use arcprof_profile::text::{duration, printable};
use serde_json::{json, to_writer};

use super::hit::{Hit, Outcome};
use super::sites::LiveSite;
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
    has_stacks: bool,
    templates: Vec<Option<Template>>,
    buffer: Vec<u8>,
    started_ns: u64,
    flushed: Instant,
    pub error: Option<io::Error>,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut dyn Write, is_json: bool, has_stacks: bool, started_ns: u64) -> Self {
        Self {
            out,
            is_json,
            has_stacks,
            templates: Vec::new(),
            buffer: Vec::new(),
            started_ns,
            flushed: Instant::now(),
            error: None,
        }
    }

    pub fn hit(&mut self, hit: &Hit, stack: Option<&[String]>) {
        self.templates.resize_with(self.templates.len().max(hit.site.index + 1), || None);
        let template =
            self.templates[hit.site.index].get_or_insert_with(|| template(hit.site, self.is_json));
        let (out, stack) = (&mut self.buffer, self.has_stacks.then_some(stack));
        // Writing to memory cannot fail.
        _ = match self.is_json {
            true => write_json(out, template, hit, stack),
            false => write_text(out, template, hit, self.started_ns, stack),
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

fn template(LiveSite { site, module_name, .. }: &LiveSite, is_json: bool) -> Template {
    let arguments = site.arguments.iter();
    if !is_json {
        let arguments = arguments.map(|argument| format!(" {}=", printable(&argument.name)));
        return Template {
            head: format!("  {} ", printable(&site.title())),
            arguments: arguments.collect(),
        };
    }
    let (function, label, module) = (json!(site.function), json!(site.label), json!(module_name));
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
    hit: &Hit,
    stack: Option<Option<&[String]>>,
) -> io::Result<()> {
    field(out, &template.head, &hit.task.pid)?;
    field(out, r#","tid":"#, &hit.task.tid)?;
    field(out, r#","time_ns":"#, &hit.time_ns)?;
    if let Outcome::Returned { duration_ns, overhead_ns } = hit.outcome {
        field(out, r#","duration_ns":"#, &duration_ns)?;
        field(out, r#","overhead_ns":"#, &overhead_ns)?;
    }
    stack.iter().try_for_each(|stack| field(out, r#","stack":"#, stack))?;
    out.extend_from_slice(br#","args":["#);
    for (index, head) in template.arguments.iter().enumerate() {
        let value = &(hit.value)(index);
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
    hit: &Hit,
    started_ns: u64,
    stack: Option<Option<&[String]>>,
) -> io::Result<()> {
    let microseconds = hit.time_ns.saturating_sub(started_ns) / 1000;
    field(out, "", &(microseconds / 1_000_000))?;
    // The leading 1 keeps the zeros, and then gives way to the point.
    let point = out.len();
    field(out, "", &(1_000_000 + microseconds % 1_000_000))?;
    out[point] = b'.';
    field(out, "  ", &hit.task.pid)?;
    field(out, "/", &hit.task.tid)?;
    out.extend_from_slice(template.head.as_bytes());
    for (index, head) in template.arguments.iter().enumerate() {
        let value = &(hit.value)(index);
        match value {
            Value::Signed(_) | Value::Unsigned(_) => field(out, head, value)?,
            _ => write!(out, "{head}{value}")?,
        }
    }
    if let Outcome::Returned { duration_ns, overhead_ns } = hit.outcome {
        write!(
            out,
            " ({}{})",
            duration(duration_ns),
            if overhead_ns * 10 > duration_ns { "*" } else { "" }
        )?;
    }
    out.pop_if(|last| *last == b' ');
    match stack {
        Some(Some(names)) => {
            names.iter().try_for_each(|name| write!(out, "\n    {}", printable(name)))?
        }
        Some(None) => write!(out, "\n    <the thread did not wait for its stack to be read>")?,
        None => {}
    }
    out.write_all(b"\n")
}

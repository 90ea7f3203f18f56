//! The text of `perf script`: a line for each sample, and under it a line for each frame.
//!
//! Its readers differ. Some weigh a sample by its period, some by the time until the next, and some
//! not at all, so a row without times is written as many samples, spaced by their weight.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::str::FromStr;

use arcprof_profile::text::printable;
use arcprof_profile::*;

use crate::Subject;

/// Past this, rows without times are one sample each: a folded file may hold any number.
const MOST_SPLIT_SAMPLES: u64 = 10_000_000;
/// Between samples that have no time and do not stand for any.
const STEP_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Comm,
    Pid,
    Tid,
    Time,
    Period,
    Event,
    Ip,
    Sym,
    SymOff,
    Dso,
    SrcLine,
    /// Scripts ask for these two, and a profile has neither.
    Cpu,
    Trace,
}

const NAMES: [(&str, Field); 13] = [
    ("comm", Field::Comm),
    ("pid", Field::Pid),
    ("tid", Field::Tid),
    ("time", Field::Time),
    ("period", Field::Period),
    ("event", Field::Event),
    ("ip", Field::Ip),
    ("sym", Field::Sym),
    ("symoff", Field::SymOff),
    ("dso", Field::Dso),
    ("srcline", Field::SrcLine),
    ("cpu", Field::Cpu),
    ("trace", Field::Trace),
];

#[derive(Clone, Debug)]
pub struct Fields(Vec<Field>);

impl Default for Fields {
    fn default() -> Self {
        use Field::*;
        Self(vec![Comm, Tid, Time, Period, Event, Ip, Sym, SymOff, Dso])
    }
}

impl FromStr for Fields {
    type Err = String;

    /// A list of fields, or of changes to the usual ones: `+pid,-period`.
    fn from_str(list: &str) -> Result<Self, String> {
        let mut fields = if list.starts_with(['+', '-']) { Self::default().0 } else { Vec::new() };
        for word in list.split(',') {
            let name = word.trim_start_matches(['+', '-']);
            let (_, field) =
                NAMES.into_iter().find(|(known, _)| *known == name).ok_or_else(|| {
                    format!(
                        "a profile has no field `{name}`; choose among {}",
                        NAMES.map(|it| it.0)[..11].join(", ")
                    )
                })?;
            fields.retain(|other| *other != field);
            fields.extend((!word.starts_with('-')).then_some(field));
        }
        Ok(Self(fields))
    }
}

impl Fields {
    pub fn has(&self, field: Field) -> bool {
        self.0.contains(&field)
    }
}

#[derive(Clone, Default)]
pub struct Layout {
    pub fields: Fields,
    pub has_header: bool,
    /// Nine decimals instead of six.
    pub nanoseconds: bool,
    /// Each sample is one line, with its innermost frame.
    pub hides_callers: bool,
    pub most_frames: Option<usize>,
}

/// Whether this is how such a file begins.
pub fn recognises(text: &str) -> bool {
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    let is_time = |word: &str| {
        word.strip_suffix(':').is_some_and(|it| it.contains('.') && it.parse::<f64>().is_ok())
    };
    lines.next().is_some_and(|line| line.split(' ').any(is_time) && line.trim_end().ends_with(':'))
        && lines.next().is_some_and(|line| line.starts_with('\t'))
}

/// What a reader of the output would not know.
pub fn notes(subject: &Subject) -> Vec<&'static str> {
    let rows = timeless_rows(subject);
    let mut notes = Vec::new();
    if rows.iter().any(|row| row.amount.samples > 0) {
        notes.push(
            "The profile does not tell when its samples were taken, so their times are made up.",
        );
    }
    if !can_split(subject, &rows) {
        notes.push("Each stack is written once, with all its weight as the period, which some readers ignore.");
    }
    notes
}

pub fn write(subject: &Subject, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let profile = subject.profile;
    if layout.has_header {
        write_header(subject, out)?;
    }
    let mut writer = Writer {
        subject,
        layout,
        threads: profile.threads.map(|thread| thread_fields(thread, &layout.fields)),
        event: without_spaces(&subject.metric().name),
        frames: profile.locations.map(|_| None),
    };
    let (parts, mut time_ns) = (profile.parts_of(subject.metric), 0);
    for moment in
        profile.timeline.iter().filter(|it| parts.contains(&profile.samples[it.sample].metric))
    {
        time_ns = moment.microseconds.saturating_mul(1000);
        writer.sample(out, &profile.samples[moment.sample], time_ns, moment.weight)?;
    }
    let rows = timeless_rows(subject);
    let is_split = can_split(subject, &rows);
    for row in &rows {
        let (pieces, weight) =
            (if is_split { pieces(subject, row.amount) } else { 1 }, row.amount.weight);
        for piece in 0..pieces {
            let weight = weight / pieces + u64::from(piece < weight % pieces);
            time_ns = time_ns.saturating_add(if subject.metric().unit.is_time() {
                weight
            } else {
                STEP_NS
            });
            writer.sample(out, row, time_ns, weight)?;
        }
    }
    Ok(())
}

fn timeless_rows(subject: &Subject) -> Vec<Sample> {
    let parts = subject.profile.parts_of(subject.metric);
    let left = crate::timeline::without_moments(subject.profile);
    let is_shown = |row: &&Sample| parts.contains(&row.metric) && row.amount.weight > 0;
    left.rows().iter().filter(is_shown).copied().collect()
}

/// Time that was not sampled is as many samples as it would have had.
fn pieces(subject: &Subject, amount: Amount) -> u64 {
    match amount.samples {
        0 if subject.counts_samples() => subject.count(amount).max(1),
        samples => samples.max(1),
    }
}

fn can_split(subject: &Subject, rows: &[Sample]) -> bool {
    rows.iter().map(|row| pieces(subject, row.amount)).fold(0, u64::saturating_add)
        <= MOST_SPLIT_SAMPLES
}

fn write_header(subject: &Subject, out: &mut dyn Write) -> io::Result<()> {
    let run = &subject.profile.run;
    writeln!(out, "# ========")?;
    for (key, value) in [("hostname", &run.host), ("command", &run.command)] {
        if !value.is_empty() {
            writeln!(out, "# {key} : {}", printable(value))?;
        }
    }
    subject.summary_text().iter().try_for_each(|line| writeln!(out, "# {}", printable(line)))?;
    writeln!(out, "# ========\n#")
}

fn thread_fields(thread: &Thread, fields: &Fields) -> String {
    let mut text = String::new();
    if fields.has(Field::Comm) {
        let names = [&thread.name, &thread.process_name].map(|name| name.trim());
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or("[unknown]");
        // Readers would take the line for a comment, or the file for JSON.
        let guard = if name.starts_with(['#', '{']) { "_" } else { "" };
        text = format!("{guard}{} ", printable(name));
    }
    text + &match (fields.has(Field::Pid), fields.has(Field::Tid)) {
        (true, true) => format!("{:5}/{:<5} ", thread.pid, thread.tid),
        (true, false) => format!("{:5} ", thread.pid),
        (false, true) => format!("{:5} ", thread.tid),
        (false, false) => String::new(),
    }
}

/// Readers find a module or an event as the last word of its line.
fn without_spaces(name: &str) -> String {
    printable(name).replace(char::is_whitespace, "_")
}

/// Readers drop a frame whose name begins with a parenthesis.
fn symbol(name: &str) -> String {
    match name.strip_prefix("(anonymous namespace)") {
        Some(rest) => format!("{{anonymous}}{}", printable(rest)),
        None if name.trim().is_empty() => "[unknown]".into(),
        None if name.trim_start().starts_with('(') => format!("_{}", printable(name)),
        None => printable(name).into(),
    }
}

struct Writer<'a> {
    subject: &'a Subject<'a>,
    layout: &'a Layout,
    threads: Table<ThreadId, String>,
    event: String,
    /// For the locations that were met, the text of each frame, innermost first.
    frames: Table<LocationId, Option<Vec<String>>>,
}

impl Writer<'_> {
    fn sample(
        &mut self,
        out: &mut dyn Write,
        sample: &Sample,
        time_ns: u64,
        weight: u64,
    ) -> io::Result<()> {
        let Self { subject, layout, .. } = *self;
        let fields = &layout.fields;
        out.write_all(self.threads[sample.thread].as_bytes())?;
        let (seconds, fraction) = (time_ns / 1_000_000_000, time_ns % 1_000_000_000);
        match (fields.has(Field::Time), layout.nanoseconds) {
            (true, true) => write!(out, "{seconds:5}.{fraction:09}: ")?,
            (true, false) => write!(out, "{seconds:5}.{:06}: ", fraction / 1000)?,
            (false, _) => {}
        }
        if fields.has(Field::Period) {
            write!(out, "{weight:10} ")?;
        }
        if fields.has(Field::Event) {
            write!(out, "{}: ", self.event)?;
        }
        if ![Field::Ip, Field::Sym, Field::Dso, Field::SrcLine].iter().any(|&it| fields.has(it)) {
            return writeln!(out);
        }
        let (before, mut left) = match layout.hides_callers {
            true => (" ", 1),
            false => ("\n\t", layout.most_frames.unwrap_or(usize::MAX)),
        };
        for location in subject.profile.walk(sample.stack) {
            let frames =
                self.frames[location].get_or_insert_with(|| frames(subject, location, fields));
            for frame in frames.iter().take(left) {
                out.write_all(before.as_bytes())?;
                out.write_all(frame.as_bytes())?;
            }
            left = left.saturating_sub(frames.len());
        }
        out.write_all(if layout.hides_callers { b"\n" } else { b"\n\n" })
    }
}

fn frames(subject: &Subject, id: LocationId, fields: &Fields) -> Vec<String> {
    let (profile, location) = (subject.profile, &subject.profile.locations[id]);
    let describe = |(depth, frame): (usize, &Frame)| {
        let (function, mut text) = (&profile.functions[frame.function], String::new());
        if fields.has(Field::Ip) {
            _ = write!(text, "{:16x}", location.address.0);
        }
        if fields.has(Field::Sym) {
            _ = write!(text, " {}", symbol(&function.name));
            let offset = location.address.0.checked_sub(function.start.0);
            let is_shown = fields.has(Field::SymOff) && function.kind == FunctionKind::Code;
            if let Some(offset) = offset.filter(|&offset| is_shown && offset < function.size) {
                _ = write!(text, "+{offset:#x}");
            }
        }
        if fields.has(Field::Dso) {
            let module = match profile.module_of(function) {
                _ if depth > 0 => "inlined".into(),
                Some(module) if module.is_kernel_image() => Module::KERNEL_OF_PERF.into(),
                Some(module) => without_spaces(&module.path.to_string_lossy()),
                None => "[unknown]".into(),
            };
            _ = write!(text, " ({module})");
        }
        if fields.has(Field::SrcLine) {
            let file = subject.file(frame.source).map_or("??", text::file_name);
            _ = write!(text, "\n  {}:{}", printable(file), frame.source.line);
        }
        text
    };
    let depth = if subject.inline { usize::MAX } else { 1 };
    let mut frames = Vec::from_iter(location.frames().take(depth).enumerate().map(describe));
    frames.reverse();
    frames
}

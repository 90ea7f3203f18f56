//! What every report of a profile shares.

use std::io::{self, Write};

use crate::table::BOLD;
use arcprof_profile::analysis::{Flat, Group, GroupId, with_estimated_stacks};
use arcprof_profile::{Profile, Unit, text};

/// A profile, one analysis of it, and the room for printing it. The text holds ANSI styles,
/// which the caller strips unless it goes to a terminal.
pub struct Report<'a> {
    pub profile: &'a Profile,
    pub flat: &'a Flat,
    /// The terminal's columns. Without a limit, names are printed whole.
    pub width: Option<usize>,
    /// The samples were filtered and the calls were not, so they give no time per call.
    pub filtered: bool,
}

impl Report<'_> {
    /// Calls `write` with this report; for wall-clock time, with that of each part under a heading.
    pub fn write_parts(
        &self,
        out: &mut dyn Write,
        write: impl Fn(&Report, &mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(parts) = self.wall_parts() else { return write(self, out) };
        parts.into_iter().zip([("", "Running"), ("\n", "Waiting")]).try_for_each(
            |(flat, (gap, title))| {
                let time = text::duration(flat.all.weight);
                let event = text::printable(&self.profile.metrics[flat.metric].name);
                writeln!(out, "{gap}{BOLD}{title}: {time}{BOLD:#} (--event {event})")?;
                write(&Report { flat: &flat, ..*self }, out)
            },
        )
    }

    /// Running and waiting, if this is wall-clock time.
    pub(crate) fn wall_parts(&self) -> Option<[Flat; 2]> {
        let parts = self.profile.metrics[self.flat.metric].parts?;
        Some(parts.map(|part| Flat::new(self.profile, part, self.flat.groups.grouping)))
    }

    /// Calls `read` with this report, or with that of its estimated stacks if it has none.
    pub(crate) fn with_stacks<T>(&self, read: impl FnOnce(&Report) -> T) -> T {
        let Flat { metric, groups, .. } = self.flat;
        if !self.is_estimate() {
            return read(self);
        }
        let estimate = with_estimated_stacks(self.profile, *metric);
        let flat = Flat::new(&estimate, *metric, groups.grouping);
        read(&Report { profile: &estimate, flat: &flat, ..*self })
    }

    pub(crate) fn is_estimate(&self) -> bool {
        self.flat.rows.rows().first().is_some_and(|row| row.total_is_estimate)
    }

    pub(crate) fn unit(&self) -> Unit {
        self.profile.metrics[self.flat.metric].unit
    }

    pub(crate) fn share(&self, weight: u64) -> String {
        text::percent(weight, self.flat.all.weight)
    }

    pub(crate) fn quantity(&self, weight: u64) -> String {
        text::quantity(self.unit(), weight as f64)
    }

    pub(crate) fn quantity_heading(&self) -> &'static str {
        match self.unit() {
            Unit::CpuNanoseconds | Unit::WaitNanoseconds => "Time",
            Unit::Events | Unit::Instructions => "Count",
            Unit::Bytes => "Bytes",
        }
    }

    pub(crate) fn module_name(&self, id: GroupId) -> String {
        self.flat
            .group(id)
            .module(self.profile)
            .map(|module| module.name().into())
            .unwrap_or_default()
    }

    /// A row's name, with what tells it from others of that name.
    pub(crate) fn label(&self, id: GroupId) -> String {
        let group = self.flat.group(id);
        let name = group.name(self.profile);
        match group {
            Group::Line(_, source) => match source.file {
                Some(file) => {
                    format!("{}:{} {name}", text::file_name(&self.profile.files[file]), source.line)
                }
                None => format!("(no line) {name}"),
            },
            Group::Thread(thread) | Group::Process(thread)
                if self.profile.threads[thread].pid == 0 =>
            {
                if name.is_empty() {
                    "(not recorded)".into()
                } else {
                    name.into()
                }
            }
            Group::Thread(thread) => {
                let thread = &self.profile.threads[thread];
                format!("{name} (thread {} of {})", thread.tid, thread.pid)
            }
            Group::Process(thread) => {
                let thread = &self.profile.threads[thread];
                let label = format!("{name} (process {}) {}", thread.pid, thread.arguments());
                label.trim_end().into()
            }
            Group::Labels(Some(id)) => arcprof_profile::labels_as_text(&self.profile.labels[id]),
            Group::Function(id)
                if self.profile.functions[id].kind == arcprof_profile::FunctionKind::Inlined =>
            {
                format!("{name} [inlined]")
            }
            _ => {
                let row = &self.flat.rows[id];
                let copies = if row.has_inlined_copies { " [also inlined]" } else { "" };
                let cycle = row.cycle.map(|number| format!(" <cycle {number}>"));
                format!("{name}{copies}{}", cycle.unwrap_or_default())
            }
        }
    }
}

//! What every report of a profile shares.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::json_run::seconds;
use crate::shorten::short_name;
use crate::table::BOLD;
use arcprof_profile::analysis::{Flat, Group, GroupId, Marks, Sort};
use arcprof_profile::{Amount, Caveat, Module, Profile, Unit, text};

/// A profile, one analysis of it, and the room for printing it. The text holds ANSI styles,
/// which the caller strips unless it goes to a terminal.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub profile: &'a Profile,
    pub flat: &'a Flat,
    /// The terminal's columns. Without a limit, names are printed whole.
    pub width: Option<usize>,
    /// The samples were filtered and the calls were not, so they give no time per call.
    pub filtered: bool,
    /// Without it, the table is in order of self time, and the rest in order of total time.
    pub sort: Option<Sort>,
    /// Names lose their template arguments and parameters, whatever the room.
    pub short_names: bool,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, flat: &'a Flat, width: Option<usize>) -> Self {
        Self { profile, flat, width, filtered: false, sort: None, short_names: false }
    }

    /// The rows that have time or calls, in the order of the table.
    pub fn sorted_rows(&self) -> Vec<GroupId> {
        self.flat.sorted(self.profile, self.sort.unwrap_or(Sort::Own))
    }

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

    pub(crate) fn is_estimate(&self) -> bool {
        self.flat.rows.rows().first().is_some_and(|row| row.total_is_estimate)
    }

    pub(crate) fn unit(&self) -> Unit {
        self.profile.metrics[self.flat.metric].unit
    }

    pub fn share(&self, weight: u64) -> String {
        text::percent(weight, self.flat.all.weight)
    }

    pub fn quantity(&self, weight: u64) -> String {
        let mark = if self.has_errors() && weight > 0 { "~" } else { "" };
        format!("{mark}{}", text::quantity(self.unit(), weight as f64))
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.profile.has_errors(self.flat.metric)
    }

    /// As a share of the amount; empty unless it has one.
    pub(crate) fn error(&self, amount: Amount) -> String {
        match self.has_errors() && amount.weight > 0 {
            true => format!("±{}", text::percent(amount.error(), amount.weight)),
            false => String::new(),
        }
    }

    pub(crate) fn calls_heading(&self) -> &'static str {
        let is_slice = self.profile.run.caveats.contains(&Caveat::CallsOfWholeRun);
        if is_slice { "Run's calls" } else { "Calls" }
    }

    pub(crate) fn quantity_heading(&self) -> &'static str {
        match self.unit() {
            Unit::CpuNanoseconds | Unit::WaitNanoseconds => "Time",
            Unit::Events | Unit::Instructions => "Count",
            Unit::Bytes => "Bytes",
        }
    }

    pub(crate) fn seconds(&self, amount: Amount) -> Option<f64> {
        self.unit().is_time().then(|| seconds(amount.weight))
    }

    pub(crate) fn name(&self, id: GroupId) -> Cow<'a, str> {
        self.flat.group(id).name(self.profile)
    }

    pub(crate) fn module(&self, id: GroupId) -> Option<Cow<'a, str>> {
        self.flat.group(id).module(self.profile).map(Module::name)
    }

    pub fn module_name(&self, id: GroupId) -> String {
        self.module(id).unwrap_or_default().into()
    }

    /// The short name of a function, if that was asked for.
    pub(crate) fn short_name(&self, id: GroupId) -> Option<String> {
        let function = self.flat.group(id).function().filter(|_| self.short_names)?;
        Some(short_name(&self.profile.functions[function].name))
    }

    /// A row's name, with what tells it from others of that name.
    pub fn label(&self, id: GroupId) -> String {
        let is_inlined = self.flat.rows[id].has_inlined_copies;
        self.marked_label(id, Marks { is_inlined, is_out_of_line: true, is_recursive: false })
    }

    /// The same for one of its places in a tree.
    pub fn marked_label(&self, id: GroupId, marks: Marks) -> String {
        let is_always_inlined = matches!(self.flat.group(id), Group::Function(id)
            if self.profile.functions[id].kind == arcprof_profile::FunctionKind::Inlined);
        let inlined = match (marks.is_inlined, marks.is_out_of_line) {
            _ if is_always_inlined => " [inlined]",
            (true, false) => " [inlined]",
            (true, true) => " [also inlined]",
            (false, _) => "",
        };
        let cycle = self.flat.rows[id].cycle.map(|number| format!(" <cycle {number}>"));
        let recursive = if marks.is_recursive { " [recursive]" } else { "" };
        format!("{}{inlined}{}{recursive}", self.plain_label(id), cycle.unwrap_or_default())
    }

    fn plain_label(&self, id: GroupId) -> String {
        let group = self.flat.group(id);
        let name = self.short_name(id).map_or_else(|| group.name(self.profile), Cow::from);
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
            _ => name.into(),
        }
    }
}

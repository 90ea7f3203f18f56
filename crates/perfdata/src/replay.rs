//! Tells a collector what each record says, as a live sampler would.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use arcprof_collect::{Assembler, Collector, FieldLabels, StackSample, Task};
use arcprof_linux::launch::command_line;
use arcprof_linux::perf::bindings::*;
use arcprof_linux::perf::{Fields, Mode, Record, Sample, SideBand};
use arcprof_linux::procfs::{FileIdentity, MappedFile};
use arcprof_profile::text::file_name;
use arcprof_profile::{Caveat, Id, MetricId, Profile, Table, Uncounted};
use arcprof_symbols::Loaded;
use rustc_hash::FxHashMap;

use crate::event::Flag;
use crate::files::Files;
use crate::header::Header;
use crate::kernel::Kernel;
use crate::losses::Losses;
use crate::records;
use crate::stack::{Frames, Walk};

/// Unnamed samples take more memory than named ones, so a long file is named in parts.
const SAMPLES_IN_BATCH: u64 = 1 << 18;

pub struct Replay<'a> {
    header: &'a Header,
    loaded: &'a Loaded,
    kernel: Kernel<'a>,
    collector: Collector,
    assembler: Assembler,
    frames: Frames,
    /// For each event that is a tracepoint.
    fields: Vec<Option<FieldLabels>>,
    losses: Losses,
    /// The last total of each counter that samples read, by id and thread.
    totals: FxHashMap<(u64, u32), u64>,
    samples: u64,
    first_time: Option<u64>,
    marks_exec: bool,
    has_seen_exec: bool,
}

impl<'a> Replay<'a> {
    pub fn new(header: &'a Header, files: &'a Files) -> Self {
        let search = &files.sources.search;
        let mut collector =
            Collector::new(header.events.metrics(), Box::new(files.clone()), search.clone());
        collector.named(Task { pid: 0, tid: 0 }, "swapper");
        let mut assembler = Assembler::new(search.clone());
        assembler.wanted = files.sources.wanted;
        files.sources.loaded.keep(Vec::new());
        let events = header.events.list.iter().zip(&collector.metrics);
        let fields = events.map(|(event, metric)| {
            let format = event.fields.clone().filter(|_| event.format.has(PERF_SAMPLE_RAW));
            format.map(|format| FieldLabels::new(&metric.name, format))
        });
        Self {
            fields: fields.collect(),
            header,
            loaded: &files.sources.loaded,
            kernel: Kernel::new(files),
            collector,
            assembler,
            frames: Frames::default(),
            losses: Losses::default(),
            totals: FxHashMap::default(),
            samples: 0,
            first_time: None,
            has_seen_exec: false,
            marks_exec: header.events.list.iter().any(|event| event.is(Flag::MarksExec)),
        }
    }

    pub fn apply(&mut self, record: Record) -> Result<()> {
        let applied = match record.kind {
            PERF_RECORD_SAMPLE => self.sample(record),
            _ => record.side_band().map(|side_band| match side_band {
                SideBand::Mapped(mapped) => self.mapping(record, mapped),
                SideBand::Named(task, name) => self.name(record, task, &name),
                SideBand::Started { parent, child } => self.start(record, parent, child),
                SideBand::Exited(task) => self.collector.exited(task),
                SideBand::KernelCode { addresses, is_freed: true, .. } => {
                    self.collector.kernel_freed(addresses)
                }
                SideBand::KernelCode { name, addresses, is_bpf, .. } => {
                    self.collector.kernel_generated(&name, addresses, is_bpf)
                }
                other => self.losses.note(record, other),
            }),
        };
        applied.ok_or_else(|| records::too_short(record))
    }

    fn sample(&mut self, record: Record) -> Option<()> {
        let (events, mode) = (&self.header.events, record.mode());
        let Some(metric) = events.of(&record) else {
            self.losses.samples_of_no_event += 1;
            return Some(());
        };
        let event = &events.list[metric];
        let sample = &Sample::read(&event.format, record.body)?;
        let walk = Walk { sample, event, mode, architecture: &self.header.architecture };
        let ending = self.frames.find(&walk, &mut self.collector);
        if mode == Mode::Kernel {
            self.kernel.sampled();
        }
        self.losses.foreign_samples += u64::from(mode == Mode::Other);

        let time_ns = sample.time.saturating_sub(*self.first_time.get_or_insert(sample.time));
        self.collector.origin_ns = self.first_time.filter(|_| self.header.has_monotonic_clock);
        self.collector.run.wall_ns = self.collector.run.wall_ns.max(time_ns);
        let raw = Fields { rest: sample.raw, ..record.body };
        let labels = self.fields[metric].as_mut().map(|it| it.of(raw, &mut self.collector.run));
        let mut add = |metric, weight| {
            let (task, kernel) = (sample.task, &self.frames.kernel);
            let sample = StackSample { metric, task, time_ns, weight, kernel };
            let placed = self.collector.place(&sample, &self.frames.user, ending);
            match labels.clone() {
                Some(labels) => self.collector.add_with_labels(placed, labels),
                None => self.collector.add_sample(placed),
            }
        };
        if sample.counters.is_empty() {
            add(metric, sample.period.unwrap_or_else(|| event.period()));
        }
        // An inherited counter has a total for each thread.
        let thread = if event.is(Flag::Inherit) { sample.task.tid } else { 0 };
        for &(id, total) in &sample.counters {
            let before = self.totals.insert((id, thread), total).unwrap_or(0);
            match (events.with_id(id), total.checked_sub(before).unwrap_or(total)) {
                (_, 0) => {}
                (Some(metric), weight) => add(metric, weight),
                (None, _) => self.losses.samples_of_no_event += 1,
            }
        }
        self.samples += 1;
        if self.samples.is_multiple_of(SAMPLES_IN_BATCH) {
            self.assembler.add(self.collector.take_batch());
        }
        Some(())
    }

    fn mapping(&mut self, record: Record, mut mapped: MappedFile) {
        if let (Some(id), None) = (self.header.build_id(mapped.path), mapped.identity.build_id()) {
            mapped.identity = FileIdentity::BuildId(id.into());
        }
        match record.mode() {
            Mode::Kernel => self.kernel.mapped(&mapped, &mut self.collector),
            Mode::User if !record.is(PERF_RECORD_MISC_MMAP_DATA) => self.collector.mapped(&mapped),
            _ => {}
        }
    }

    fn name(&mut self, record: Record, task: Task, name: &str) {
        if record.is(PERF_RECORD_MISC_COMM_EXEC) {
            self.collector.executed(task, name);
            if !std::mem::replace(&mut self.has_seen_exec, true) {
                let words = workload(&self.header.command, name);
                self.collector.set_command_line(task.pid, &command_line(&words));
            }
        } else if !self.marks_exec && task.pid == task.tid {
            self.collector.may_have_executed(task, name);
        } else {
            self.collector.named(task, name);
        }
    }

    fn start(&mut self, record: Record, parent: Task, child @ Task { pid, tid }: Task) {
        if pid != tid && pid != parent.pid {
            // A thread belongs to its own process, whichever parent the record names.
            self.collector.started(Task { pid, tid: pid }, child);
        } else if pid == tid && record.is(PERF_RECORD_MISC_FORK_EXEC) {
            // It ran before perf did, and has long had a program of its own.
            self.collector.executed(child, "");
        } else {
            self.collector.started(parent, child);
        }
    }

    pub fn finish(mut self) -> Result<Profile> {
        let (header, run) = (self.header, &mut self.collector.run);
        (run.command, run.host) = (command(&header.command), header.host_name.clone());
        run.uncounted = Some(Uncounted::Attached);
        run.started_unix_ns = self
            .first_time
            .zip(header.clock_offset_ns)
            .map(|(time, offset)| time.wrapping_add(offset));
        self.losses.report(&header.events, run);
        if self.frames.followed_frame_pointers {
            run.warn(Caveat::FramePointers);
        }
        let remedy = match self.frames.overflows.is_copy_small() {
            true => "use `arcprof record` or `perf record --call-graph dwarf,65528`",
            false => "use `arcprof record`",
        };
        self.frames.overflows.warn(run, remedy);
        if self.frames.met_unknown_registers {
            run.warn(Caveat::UnknownRegisters);
        }
        self.assembler.add(self.collector.take_batch());
        let mut profile = std::mem::take(&mut self.assembler.builder).finish();
        self.loaded.keep(self.assembler.into_symbols());
        if !header.events.list.iter().any(|event| event.format.has(PERF_SAMPLE_TIME)) {
            profile.timeline.clear();
        }
        ensure!(
            !profile.samples.is_empty(),
            "it holds no samples; record a longer run with `perf record`"
        );
        drop_unsampled_metrics(&mut profile);
        Ok(profile)
    }
}

/// perf's own command line, without perf's folder.
fn command(words: &[String]) -> String {
    let program = words.first().and_then(|path| Path::new(path).file_name());
    let words =
        program.map(OsString::from).into_iter().chain(words.iter().skip(1).map(OsString::from));
    command_line(&words.collect::<Vec<_>>())
}

/// The only command line that perf keeps is its own, which ends with that of the program it ran.
/// The result is empty unless just one word can be the program that the kernel calls `name`.
fn workload(words: &[String], name: &str) -> Vec<OsString> {
    const LONGEST_NAME: usize = 15;
    let is_program = |word: &str| file_name(word).bytes().take(LONGEST_NAME).eq(name.bytes());
    let starts: Vec<_> = (1..words.len()).filter(|&at| is_program(&words[at])).collect();
    let [start] = starts[..] else { return Vec::new() };
    words[start..].iter().map(OsString::from).collect()
}

/// perf adds events that only carry mappings, and a report shows the first event by default.
fn drop_unsampled_metrics(profile: &mut Profile) {
    let mut is_sampled = profile.metrics.map(|_| false);
    profile.samples.rows().iter().for_each(|sample| is_sampled[sample.metric] = true);
    let mut kept = Table::default();
    let renumber = |(id, metric): (MetricId, &arcprof_profile::Metric)| {
        if is_sampled[id] { kept.push(metric.clone()) } else { MetricId::from_index(0) }
    };
    let new_ids: Table<MetricId, MetricId> = profile.metrics.iter().map(renumber).collect();
    profile.samples = profile
        .samples
        .map(|&sample| arcprof_profile::Sample { metric: new_ids[sample.metric], ..sample });
    profile.metrics = kept;
}

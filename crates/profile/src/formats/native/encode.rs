//! Turns a profile into chunks.

use std::os::unix::ffi::OsStrExt;

use prost::Message;
use zstd::zstd_safe::CParameter;

use super::wire;
use crate::formats::budget::Budget;
use crate::*;

/// Remembers how many rows of each table the earlier chunks hold.
#[derive(Default)]
pub struct Encoder {
    metrics: usize,
    modules: usize,
    files: usize,
    functions: usize,
    locations: usize,
    stacks: usize,
    threads: usize,
    labels: usize,
    /// For the next chunk: samples that hold until a later one has others.
    pub provisional: Option<Vec<Sample>>,
}

impl Encoder {
    /// A chunk with the rows that are new since the last one, and all of the profile's samples,
    /// times and calls: clear those between chunks.
    pub fn chunk(&mut self, profile: &Profile) -> std::io::Result<Vec<u8>> {
        let first_stack = self.stacks;
        let (threads, command_lines) = threads(unwritten(&profile.threads, &mut self.threads));
        let chunk = wire::Chunk {
            run: run(&profile.run),
            metrics: column(unwritten(&profile.metrics, &mut self.metrics), metric),
            modules: column(unwritten(&profile.modules, &mut self.modules), module),
            files: unwritten(&profile.files, &mut self.files).to_vec(),
            functions: column(unwritten(&profile.functions, &mut self.functions), function),
            locations: locations(unwritten(&profile.locations, &mut self.locations)),
            stacks: stacks(unwritten(&profile.stacks, &mut self.stacks), first_stack),
            threads,
            command_lines,
            labels: column(unwritten(&profile.labels, &mut self.labels), labels),
            timed_calls: column(&profile.timed_calls, timed_calls),
            slow_calls: column(&profile.slow_calls, slow_call),
            samples: samples(profile.samples.rows()),
            provisional: self.provisional.take().as_deref().map(samples),
            timeline: wire::Timeline {
                microsecond_steps: steps(profile.timeline.iter().map(|moment| moment.microseconds)),
                samples: column(&profile.timeline, |moment| reference(moment.sample)),
                weight_steps: steps(profile.timeline.iter().map(|moment| moment.weight)),
            },
            arcs: wire::Arcs {
                sites: column(&profile.arcs, |arc| optional(arc.site)),
                callees: column(&profile.arcs, |arc| reference(arc.callee)),
                calls: column(&profile.arcs, |arc| arc.calls),
                labels: label_column(&profile.arcs, |arc| arc.labels),
            },
        };
        let message = chunk.encode_to_vec();
        let too_large = |cause: &dyn std::fmt::Display| {
            std::io::Error::other(format!("{cause}; keep the profile in several files"))
        };
        if message.len() as u64 > wire::CHUNK_LIMIT {
            return Err(too_large(&"it is above the limit of 512 MiB before compression"));
        }
        let mut compressor = zstd::bulk::Compressor::new(6)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        let packed = compressor.compress(&message)?;
        // What could not be read again must not replace a file that can.
        Budget::for_file(packed.len()).spend(wire::CHUNK, &message).map_err(|it| too_large(&it))?;
        Ok(packed)
    }
}

fn unwritten<'a, I: Id, T>(table: &'a Table<I, T>, written: &mut usize) -> &'a [T] {
    &table.rows()[std::mem::replace(written, table.len())..]
}

fn column<T, U>(rows: &[T], value: impl FnMut(&T) -> U) -> Vec<U> {
    rows.iter().map(value).collect()
}

fn label_column<T>(rows: &[T], labels: fn(&T) -> Option<LabelsId>) -> Vec<u32> {
    let has_any = rows.iter().any(|row| labels(row).is_some());
    column(if has_any { rows } else { &[] }, |row| optional(labels(row)))
}

fn steps(values: impl Iterator<Item = u64>) -> Vec<i64> {
    let mut previous = 0;
    values.map(|value| value.wrapping_sub(std::mem::replace(&mut previous, value)) as i64).collect()
}

fn reference(id: impl Id) -> u32 {
    id.index() as u32
}

fn optional(id: Option<impl Id>) -> u32 {
    id.map_or(0, |id| reference(id) + 1)
}

fn code<T: PartialEq>(values: &[T], value: T) -> u32 {
    values.iter().position(|known| *known == value).expect("`wire` lists every variant") as u32
}

fn run(run: &Run) -> wire::Run {
    wire::Run {
        command: run.command.clone(),
        host: run.host.clone(),
        started_unix_ns: run.started_unix_ns,
        cpu_ns: run.cpu_ns,
        wall_ns: run.wall_ns,
        idle_ns: run.idle.map(|it| it.idle_ns),
        available_ns: run.idle.map(|it| it.available_ns),
        lost_samples: run.lost_samples,
        lost_calls: run.lost_calls,
        caveats: column(&run.caveats, Caveat::stored),
        uncounted: code(wire::UNCOUNTED, run.uncounted),
        endings: run.endings.iter().map(json).collect(),
        failed_children: run.failed_children.iter().map(json).collect(),
        scopes: run.scopes.iter().map(json).collect(),
        unmeasured: run.unmeasured.iter().cloned().collect(),
        cpu_ns_by_run: run.cpu_ns_by_run.clone(),
        heap: run.heap.as_ref().map(json),
    }
}

fn json(item: impl serde::Serialize) -> String {
    serde_json::to_string(&item).expect("it holds only text and numbers")
}

fn metric(metric: &Metric) -> wire::Metric {
    let Metric { name, unit, frequency, has_stacks, is_exact, merging, .. } = metric.clone();
    let (unit, merging) = (code(wire::UNITS, unit), code(wire::MERGINGS, merging));
    wire::Metric { name, unit, frequency, has_stacks, is_exact: Some(is_exact), merging }
}

fn module(module: &Module) -> wire::Module {
    wire::Module {
        path: module.path.as_os_str().as_bytes().to_vec(),
        build_id: module.build_id.clone(),
        file_size: module.file_size,
        modified_unix_ns: module.modified_unix_ns,
        text_start: module.text.start.0,
        text_end: module.text.end.0,
        kind: code(wire::MODULE_KINDS, module.kind),
        symbols: code(wire::SYMBOL_QUALITIES, module.symbols),
    }
}

fn function(function: &Function) -> wire::Function {
    wire::Function {
        module: optional(function.module),
        name: function.name.clone(),
        mangled: function.mangled.clone(),
        start: function.start.0,
        size: function.size,
        file: optional(function.declared.file),
        line: function.declared.line,
        kind: code(wire::FUNCTION_KINDS, function.kind),
    }
}

fn locations(rows: &[Location]) -> wire::Locations {
    let frames: Vec<&Frame> = rows.iter().flat_map(Location::frames).collect();
    wire::Locations {
        address_steps: steps(rows.iter().map(|location| location.address.0)),
        inline_depths: column(rows, |location| location.inlined.len() as u32),
        functions: column(&frames, |frame| reference(frame.function)),
        files: column(&frames, |frame| optional(frame.source.file)),
        lines: column(&frames, |frame| frame.source.line),
    }
}

fn stacks(rows: &[Stack], first: usize) -> wire::Stacks {
    let distance =
        |(stack, index): (&Stack, usize)| stack.callers.map_or(0, |id| (index - id.index()) as u32);
    wire::Stacks {
        caller_distances: rows.iter().zip(first..).map(distance).collect(),
        locations: column(rows, |stack| reference(stack.location)),
    }
}

/// With their command lines, which may be long and are the same for many.
fn threads(rows: &[Thread]) -> (Vec<wire::Thread>, Vec<String>) {
    let (mut lines, mut distinct) = (Table::<ThreadId, &str>::default(), Distinct::default());
    let threads = rows.iter().map(|Thread { pid, tid, name, process_name, command_line }| {
        let command_line = Some(reference(distinct.intern(&mut lines, &**command_line)));
        let (name, process_name) = (name.clone(), process_name.clone());
        wire::Thread { pid: *pid, tid: *tid, name, process_name, command_line }
    });
    (threads.collect(), column(lines.rows(), |&line| line.into()))
}

fn labels(labels: &Labels) -> wire::Labels {
    let label = |(key, value)| match value {
        LabelValue::Text(text) => wire::Label { key, text, number: None },
        LabelValue::Number(number, text) => wire::Label { key, text, number: Some(number) },
    };
    wire::Labels { labels: labels.iter().cloned().map(label).collect() }
}

fn timed_calls(calls: &TimedCalls) -> wire::TimedCalls {
    let TimedCalls { probe, thread, site, labels, figures } = calls.clone();
    let CallFigures { durations, overhead_ns, untimed, unfinished, lost } = figures;
    let Durations { buckets, total_ns, longest_ns } = durations;
    let (thread, site, labels) = (reference(thread), optional(site), optional(labels));
    wire::TimedCalls {
        probe,
        thread,
        site,
        labels,
        buckets,
        total_ns,
        longest_ns,
        overhead_ns,
        untimed,
        unfinished,
        lost,
    }
}

fn slow_call(call: &SlowCall) -> wire::SlowCall {
    let SlowCall { probe, thread, site, labels, start_ns, duration_ns } = call.clone();
    let (thread, site, labels) = (reference(thread), optional(site), optional(labels));
    wire::SlowCall { probe, thread, site, labels, start_ns, duration_ns }
}

fn samples(rows: &[Sample]) -> wire::Samples {
    let has_variances = rows.iter().any(|sample| sample.amount.variance > 0);
    wire::Samples {
        variances: column(if has_variances { rows } else { &[] }, |sample| sample.amount.variance),
        metrics: column(rows, |sample| reference(sample.metric)),
        threads: column(rows, |sample| reference(sample.thread)),
        stacks: column(rows, |sample| reference(sample.stack)),
        counts: column(rows, |sample| sample.amount.samples),
        weights: column(rows, |sample| sample.amount.weight),
        labels: label_column(rows, |sample| sample.labels),
    }
}

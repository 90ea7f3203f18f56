//! Every metric becomes two sample types, its samples and its weight. Counted calls are one more,
//! whose stacks are the callee and its call site.

use std::io::{self, Write};

use arcprof_profile::*;
use arcprof_symbols::hexadecimal;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::names::*;
use super::wire;
use crate::Subject;
use crate::numbering::Numbering;

pub fn write(subject: &Subject, out: &mut dyn Write) -> io::Result<()> {
    let mut compressed = GzEncoder::new(out, Compression::default());
    compressed.write_all(&message(subject).encode_to_vec())?;
    compressed.finish().map(drop)
}

pub(crate) fn message(subject: &Subject) -> wire::Profile {
    let mut encoder = Encoder { subject, strings: Numbering::default() };
    encoder.text("");
    encoder.profile()
}

struct Encoder<'a> {
    subject: &'a Subject<'a>,
    strings: Numbering<String>,
}

impl Encoder<'_> {
    fn text(&mut self, text: &str) -> u64 {
        self.strings.number(text.into()) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> wire::ValueType {
        wire::ValueType { name: self.text(name), unit: self.text(unit) }
    }

    fn profile(mut self) -> wire::Profile {
        let profile = self.subject.profile;
        // Wall-clock time is written as its parts.
        let [shown, _] = profile.parts_of(self.subject.metric);
        let period = period(profile, shown);
        let sample_types = self.sample_types();
        let shown = sample_types[2 * shown.index() + 1];
        // pprof takes the first mapping for the program.
        let mut modules: Vec<_> = profile.modules.iter().collect();
        modules.sort_by_key(|(_, module)| module.kind != ModuleKind::Executable);
        wire::Profile {
            samples: self.samples(sample_types.len()),
            mappings: modules.into_iter().map(|(id, module)| self.mapping(id, module)).collect(),
            locations: profile
                .locations
                .iter()
                .map(|(id, row)| location(profile, id, row))
                .collect(),
            functions: profile.functions.iter().map(|(id, row)| self.function(id, row)).collect(),
            started_unix_ns: profile.run.started_unix_ns.unwrap_or(0),
            duration_ns: profile.run.wall_ns,
            period_type: Some(shown),
            period,
            comments: comments(self.subject).iter().map(|comment| self.text(comment)).collect(),
            default_sample_type: shown.name,
            sample_types,
            strings: self.strings.values.into_iter().map(String::into_bytes).collect(),
        }
    }

    fn sample_types(&mut self) -> Vec<wire::ValueType> {
        let profile = self.subject.profile;
        let mut types = Vec::new();
        for (id, metric) in profile.metrics.iter().filter(|(_, metric)| metric.parts.is_none()) {
            let name = type_name(profile, id);
            let samples =
                if types.is_empty() { SAMPLES.into() } else { format!("{name}_{SAMPLES}") };
            types.push(self.value_type(&samples, "count"));
            types.push(self.value_type(&name, metric.unit.standard_name().unwrap_or("count")));
        }
        if !profile.arcs.is_empty() {
            types.push(self.value_type(CALLS, "count"));
        }
        types
    }

    fn samples(&mut self, columns: usize) -> Vec<wire::Sample> {
        let profile = self.subject.profile;
        let values = |first: usize, given: &[u64]| {
            let mut values = vec![0; columns];
            for (value, &given) in values[first..].iter_mut().zip(given) {
                *value = i64::try_from(given).unwrap_or(i64::MAX);
            }
            values
        };
        let threads = profile.threads.map(|thread| self.thread_labels(thread));
        let own: Table<_, Vec<_>> = profile
            .labels
            .map(|it| it.iter().map(|(key, value)| self.own_label(key, value)).collect());
        let labels = |id: Option<LabelsId>| id.map_or(&[][..], |id| &own[id]);
        let sampled = profile.samples.rows().iter().map(|sample| wire::Sample {
            locations: profile.walk(sample.stack).map(number).collect(),
            values: values(
                2 * sample.metric.index(),
                &[sample.amount.samples, sample.amount.weight],
            ),
            labels: [&threads[sample.thread], labels(sample.labels)].concat(),
        });
        let counted = profile.arcs.iter().map(|arc| wire::Sample {
            locations: std::iter::once(arc.callee).chain(arc.site).map(number).collect(),
            values: values(columns - 1, &[arc.calls]),
            labels: labels(arc.labels).to_vec(),
        });
        sampled.chain(counted).collect()
    }

    fn label(&mut self, key: &str, value: &LabelValue) -> wire::Label {
        let (text, number, unit) = match value {
            LabelValue::Text(text) => (self.text(text), 0, 0),
            // pprof drops a zero that has no unit, and takes the key for the unit of the others.
            LabelValue::Number(0, unit) if unit.is_empty() => (0, 0, self.text(key)),
            LabelValue::Number(number, unit) => (0, *number, self.text(unit)),
        };
        wire::Label { key: self.text(key), text, number, unit }
    }

    fn own_label(&mut self, key: &str, value: &LabelValue) -> wire::Label {
        let suffix = if RESERVED_LABELS.contains(&key) { OWN_SUFFIX } else { "" };
        self.label(&format!("{key}{suffix}"), value)
    }

    fn thread_labels(&mut self, thread: &Thread) -> Vec<wire::Label> {
        let labels = RESERVED_LABELS.into_iter().zip(thread_values(thread));
        labels.filter_map(|(key, value)| Some(self.label(key, &value?))).collect()
    }

    /// The offset equals the start, so that readers arrive at the addresses that the profile has.
    fn mapping(&mut self, id: ModuleId, module: &Module) -> wire::Mapping {
        let has_lines = module.symbols == SymbolQuality::Lines;
        wire::Mapping {
            id: number(id),
            start: module.text.start.0,
            limit: module.text.end.0,
            offset: module.text.start.0,
            path: self.text(&module.path.to_string_lossy()),
            build_id: self.text(&hexadecimal(&module.build_id)),
            has_functions: true,
            has_files: has_lines,
            has_lines,
            has_inline_frames: has_lines,
        }
    }

    /// pprof would cut brackets out of a name that equals the mangled one, so that stays empty.
    fn function(&mut self, id: FunctionId, function: &Function) -> wire::Function {
        wire::Function {
            id: number(id),
            name: self.text(&function.name),
            mangled: self.text(&function.mangled),
            file: self.text(self.subject.file(function.declared).unwrap_or_default()),
            line: function.declared.line.into(),
        }
    }
}

fn number(id: impl Id) -> u64 {
    id.index() as u64 + 1
}

/// The weight of a usual sample; 0 if there is none.
pub(crate) fn period(profile: &Profile, id: MetricId) -> u64 {
    let (metric, all) = (&profile.metrics[id], profile.total_of(id));
    match metric.frequency {
        frequency @ 1.. if metric.unit.is_time() => 1_000_000_000 / u64::from(frequency),
        _ if metric.unit.is_time() => 0,
        _ => all.weight / all.samples.max(1),
    }
}

/// Those of the reserved labels.
pub(crate) fn thread_values(thread: &Thread) -> [Option<LabelValue>; 4] {
    let text = |text: &String| (!text.is_empty()).then(|| LabelValue::Text(text.clone()));
    let id = |id: u32| (id > 0).then(|| LabelValue::Number(id.into(), String::new()));
    [id(thread.pid), id(thread.tid), text(&thread.name), text(&thread.process_name)]
}

/// A function has one file here, so a line of any other would point at the wrong text.
pub(crate) fn line_in_own_file(profile: &Profile, frame: &Frame) -> u32 {
    let is_in_file = frame.source.file == profile.functions[frame.function].declared.file;
    if is_in_file { frame.source.line } else { 0 }
}

fn location(profile: &Profile, id: LocationId, location: &Location) -> wire::Location {
    let line = |frame: &Frame| wire::Line {
        function: number(frame.function),
        line: line_in_own_file(profile, frame).into(),
    };
    wire::Location {
        id: number(id),
        mapping: profile.function_at(id).module.map_or(0, number),
        address: location.address.0,
        lines: location.frames().rev().map(line).collect(),
    }
}

/// Pyroscope and Parca know CPU time by the name `cpu`.
pub(crate) fn type_name(profile: &Profile, id: MetricId) -> String {
    let first_cpu = profile.metrics.iter().find(|(_, metric)| metric.unit == Unit::CpuNanoseconds);
    match profile.metrics[id].name.as_str() {
        _ if first_cpu.is_some_and(|(first, _)| first == id) => CPU.into(),
        name @ (SAMPLES | CALLS) => format!("{name}{OWN_SUFFIX}"),
        name => name.into(),
    }
}

fn json_notes(
    key: &'static str,
    items: impl IntoIterator<Item: serde::Serialize>,
) -> impl Iterator<Item = (&'static str, String)> {
    items.into_iter().flat_map(|item| serde_json::to_string(&item)).map(move |json| (key, json))
}

fn comments(subject: &Subject) -> Vec<String> {
    let Profile { run, metrics, modules, functions, .. } = subject.profile;
    let mut notes = vec![
        (note::COMMAND, run.command.clone()),
        (note::HOST, run.host.clone()),
        (note::LOST_SAMPLES, run.lost_samples.to_string()),
        (note::LOST_CALLS, run.lost_calls.to_string()),
    ];
    notes.extend(run.caveats.iter().map(|caveat| (note::WARNING, caveat.stored())));
    notes.extend(json_notes(note::ENDING, &run.endings));
    notes.extend(json_notes(note::FAILED_CHILD, &run.failed_children));
    notes.extend(json_notes(note::SCOPE, &run.scopes));
    notes.extend(json_notes(note::UNMEASURED, &run.unmeasured));
    for (id, metric) in metrics.iter() {
        let name = type_name(subject.profile, id);
        notes.extend((!metric.has_stacks).then(|| (note::NO_STACKS, name.clone())));
        notes.extend((metric.merging == Merging::Peak).then(|| (note::PEAK, name.clone())));
        notes.extend(metric.is_exact.then_some((note::EXACT, name)));
    }
    notes.extend(modules.rows().iter().filter_map(|module| match module.symbols {
        SymbolQuality::Missing => Some((note::NO_SYMBOLS, module.path.display().to_string())),
        SymbolQuality::Exports => Some((note::STRIPPED, module.path.display().to_string())),
        _ => None,
    }));
    notes.extend(functions.rows().iter().filter_map(|function| match function.kind {
        FunctionKind::Counting => Some((note::COUNTING, function.name.clone())),
        FunctionKind::Unnamed => Some((note::UNNAMED, function.name.clone())),
        _ => None,
    }));
    let notes = notes.into_iter().map(|(key, value)| format!("{}{key}={value}", note::PREFIX));
    subject.summary_text().into_iter().chain(notes).collect()
}

//! The Firefox Profiler's processed format, in version 55, which later viewers upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use arcprof_profile::*;
use arcprof_symbols::hexadecimal;
use serde_json::{Value, json};

use crate::Subject;
use crate::numbering::Numbering;
use crate::timeline::{self, Tick};
use crate::trie::Trie;

const CATEGORIES: [(&str, &str); 5] = [
    ("Other", "grey"),
    ("Program", "yellow"),
    ("Library", "blue"),
    ("Kernel", "orange"),
    ("Call counting", "purple"),
];

/// A location, and how many calls deep into its inlined functions.
type FrameKey = (LocationId, usize);

pub fn write(subject: &Subject, out: &mut dyn Write) -> io::Result<()> {
    let libraries: Vec<_> = subject.profile.modules.rows().iter().map(library).collect();
    let (mut threads, calls) = (timeline::by_thread(subject), slow_calls_by_thread(subject));
    let sampled = BTreeSet::from_iter(threads.iter().map(|&(id, _)| id));
    threads.extend(calls.keys().filter(|id| !sampled.contains(id)).map(|&id| (id, Vec::new())));
    let in_milliseconds = subject.metric().unit.is_time() && !subject.has_equal_samples();
    write!(out, r#"{{"meta":{},"libs":{},"threads":["#, meta(subject), json!(libraries))?;
    // One at a time, since the tables of a thread are large as JSON values.
    for (position, (id, ticks)) in threads.iter().enumerate() {
        out.write_all(if position > 0 { b"," } else { b"" })?;
        let calls = calls.get(id).map_or(&[][..], Vec::as_slice);
        serde_json::to_writer(&mut *out, &thread(subject, *id, ticks, calls, in_milliseconds))?;
    }
    write!(out, "]}}")
}

/// A merged profile has no clock to place them by.
fn slow_calls_by_thread<'a>(subject: &Subject<'a>) -> BTreeMap<ThreadId, Vec<&'a SlowCall>> {
    let (profile, mut calls) = (subject.profile, BTreeMap::<_, Vec<_>>::new());
    let has_clock = !profile.timeline.is_empty() || subject.all().samples == 0;
    for call in profile.slow_calls.iter().filter(|_| has_clock) {
        calls.entry(call.thread).or_default().push(call);
    }
    calls.values_mut().for_each(|calls| calls.sort_by_key(|call| call.start_ns));
    calls
}

fn marker_schema() -> Value {
    let field =
        |key, label| json!({"key": key, "label": label, "format": "string", "searchable": true});
    json!([{
        "name": "ProbedCall", "display": ["marker-chart", "marker-table", "timeline-overview"],
        "chartLabel": "{marker.data.values}", "tableLabel": "{marker.name} {marker.data.values}",
        "fields": [field("values", "Values"), field("caller", "Caller")],
    }])
}

fn interval_ms(subject: &Subject) -> f64 {
    match subject.metric().frequency {
        0 => 1.0,
        frequency => 1000.0 / f64::from(frequency),
    }
}

fn meta(subject: &Subject) -> Value {
    let categories = CATEGORIES
        .map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]}));
    let entry = |text| json!({"label": "arcprof", "format": "string", "value": text});
    let summary: Vec<_> = subject.summary_text().into_iter().map(entry).collect();
    json!({
        "version": 24, "preprocessedProfileVersion": 55, "importedFrom": "arcprof",
        "product": subject.title(), "interval": interval_ms(subject), "startTime": 0,
        "processType": 0, "stackwalk": 1, "symbolicated": true, "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true, "categories": categories, "markerSchema": marker_schema(),
        "extra": [{"label": "Summary", "entries": summary}],
    })
}

fn library(module: &Module) -> Value {
    // Breakpad's id is the first 16 bytes as a little-endian GUID, then an age of 0.
    let mut guid = module.build_id.clone();
    guid.resize(16, 0);
    [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
    let (name, path) = (module.name(), module.path.to_string_lossy());
    json!({
        "name": name, "debugName": name, "path": path, "debugPath": path, "arch": null,
        "breakpadId": hexadecimal(&guid).to_uppercase() + "0",
        "codeId": (!module.build_id.is_empty()).then(|| hexadecimal(&module.build_id)),
    })
}

fn thread(
    subject: &Subject,
    id: ThreadId,
    ticks: &[Tick],
    calls: &[&SlowCall],
    in_milliseconds: bool,
) -> Value {
    let profile = subject.profile;
    let mut stacks = Trie::default();
    let keys =
        |at: LocationId| (0..=profile.locations[at].inlined.len()).map(move |depth| (at, depth));
    let ends = ticks.iter().map(|tick| stacks.insert(profile, None, tick.stack, keys)).collect();

    let mut tables = Tables {
        subject,
        strings: Numbering::default(),
        functions: Numbering::default(),
        symbols: Numbering::default(),
    };
    let mut frames = Numbering::default();
    let stack_table = json!({
        "length": stacks.nodes().len(),
        "prefix": column(stacks.nodes(), |node| node.0),
        "frame": column(stacks.nodes(), |node| frames.number(node.1)),
    });
    let (frame_table, markers) = (tables.frames(&frames.values), tables.markers(calls));
    let (functions, symbols, resources) =
        (tables.functions(), tables.symbols(), tables.resources());
    let Thread { pid, tid, process_name, .. } = &profile.threads[id];
    // The viewer needs distinct ids, which threads joined by name lack.
    let shown_tid = if *tid == 0 { json!(format!("merged-{}", id.index())) } else { json!(tid) };
    let mut thread = json!({
        "name": subject.thread_name(id) + timeline::caveat(ticks),
        "isMainThread": pid == tid && *pid != 0, "pid": pid.to_string(), "tid": shown_tid,
        "processName": if process_name.is_empty() { subject.title() } else { process_name.clone() },
        "processType": "default", "processStartupTime": 0, "processShutdownTime": null,
        "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
        "markers": markers,
        "funcTable": functions, "nativeSymbols": symbols, "resourceTable": resources,
        "stringArray": tables.strings.values,
    });
    // Moved in, since `json!` would copy them.
    thread["samples"] = samples(subject, ticks, ends, in_milliseconds);
    thread["stackTable"] = stack_table;
    thread["frameTable"] = frame_table;
    thread
}

fn samples(subject: &Subject, ticks: &[Tick], stacks: Vec<usize>, in_milliseconds: bool) -> Value {
    let weight = |tick: &Tick| match in_milliseconds {
        true => json!(tick.amount.weight as f64 / 1e6),
        false => json!(subject.count(tick.amount)),
    };
    let time = |(position, tick): (usize, &Tick)| match tick.microseconds {
        Some(microseconds) => microseconds as f64 / 1e3,
        None => position as f64 * interval_ms(subject),
    };
    let weight_type = match subject.metric().unit {
        _ if in_milliseconds => "tracing-ms",
        Unit::Bytes => "bytes",
        _ => "samples",
    };
    json!({
        "length": ticks.len(), "stack": stacks, "weight": column(ticks, weight),
        "time": ticks.iter().enumerate().map(time).collect::<Vec<_>>(),
        "weightType": weight_type,
    })
}

fn column<T, U>(rows: &[T], value: impl FnMut(&T) -> U) -> Vec<U> {
    rows.iter().map(value).collect()
}

/// One thread's tables. Make `frames` first, since it numbers the rows of the others.
struct Tables<'a> {
    subject: &'a Subject<'a>,
    strings: Numbering<String>,
    /// With the file, since a frame has none of its own.
    functions: Numbering<(FunctionId, Option<FileId>)>,
    symbols: Numbering<FunctionId>,
}

impl Tables<'_> {
    fn frames(&mut self, keys: &[FrameKey]) -> Value {
        let profile = self.subject.profile;
        let frame = |&(at, depth): &FrameKey| match depth {
            0 => profile.locations[at].frame,
            _ => profile.locations[at].inlined[depth - 1],
        };
        let function = |key: &FrameKey| {
            let Frame { function, source } = frame(key);
            self.functions
                .number((function, source.file.or(profile.functions[function].declared.file)))
        };
        let symbol = |&(at, _): &FrameKey| {
            profile
                .function_at(at)
                .module
                .map(|_| self.symbols.number(profile.locations[at].frame.function))
        };
        let address = |&(at, _): &FrameKey| match profile.function_at(at).module {
            Some(_) => json!(profile.locations[at].address.0),
            None => json!(-1),
        };
        json!({
            "length": keys.len(), "func": column(keys, function), "nativeSymbol": column(keys, symbol),
            "address": column(keys, address), "inlineDepth": column(keys, |key| key.1),
            "category": column(keys, |key| category(profile, profile.function_at(key.0))),
            "line": column(keys, |key| line(frame(key).source)), "column": column(keys, |_| ()),
            "subcategory": column(keys, |_| 0), "innerWindowID": column(keys, |_| 0),
        })
    }

    fn markers(&mut self, calls: &[&SlowCall]) -> Value {
        const INTERVAL: u8 = 1;
        let profile = self.subject.profile;
        let data = |call: &&SlowCall| {
            let values =
                call.labels.map(|id| labels_as_text(&profile.labels[id])).unwrap_or_default();
            let caller = call.site.map_or("", |site| &profile.function_at(site).name);
            json!({"type": "ProbedCall", "values": values, "caller": caller})
        };
        json!({
            "length": calls.len(), "category": column(calls, |_| 1), "data": column(calls, data),
            "name": column(calls, |call| self.strings.number(call.probe.clone())),
            "phase": column(calls, |_| INTERVAL),
            "startTime": column(calls, |call| call.start_ns as f64 / 1e6),
            "endTime": column(calls, |call| (call.start_ns as f64 + call.duration_ns as f64) / 1e6),
        })
    }

    fn functions(&mut self) -> Value {
        let (profile, keys) = (self.subject.profile, &self.functions.values);
        let rows = column(keys, |key| &profile.functions[key.0]);
        json!({
            "length": rows.len(), "name": column(&rows, |row| self.strings.number(row.name.clone())),
            "fileName": column(keys, |key| key.1.map(|id| self.strings.number(profile.files[id].clone()))),
            "resource": column(&rows, |row| row.module.map_or(-1, |id| id.index() as i64)),
            "lineNumber": column(&rows, |row| line(row.declared)), "columnNumber": column(&rows, |_| ()),
            "isJS": column(&rows, |_| false), "relevantForJS": column(&rows, |_| false),
        })
    }

    fn symbols(&mut self) -> Value {
        let rows = column(&self.symbols.values, |&id| &self.subject.profile.functions[id]);
        json!({
            "length": rows.len(), "name": column(&rows, |row| self.strings.number(row.name.clone())),
            "libIndex": column(&rows, |row| row.module.map(Id::index)),
            "address": column(&rows, |row| row.start.0),
            "functionSize": column(&rows, |row| (row.size > 0).then_some(row.size)),
        })
    }

    fn resources(&mut self) -> Value {
        const LIBRARY: u8 = 1;
        let rows = self.subject.profile.modules.rows();
        json!({
            "length": rows.len(), "name": column(rows, |row| self.strings.number(row.name().into())),
            "lib": (0..rows.len()).collect::<Vec<_>>(), "host": column(rows, |_| ()),
            "type": column(rows, |_| LIBRARY),
        })
    }
}

fn line(source: SourceLine) -> Option<u32> {
    (source.line > 0).then_some(source.line)
}

/// An index into [`CATEGORIES`].
fn category(profile: &Profile, function: &Function) -> usize {
    match profile.module_of(function).map(|module| module.kind) {
        _ if function.kind == FunctionKind::Counting => 4,
        Some(ModuleKind::Kernel) => 3,
        Some(ModuleKind::Library) => 2,
        Some(ModuleKind::Executable) => 1,
        _ => 0,
    }
}

//! What the targets share: whatever a parser accepts must also go through every report.

pub mod generated;
pub mod plans;

use std::ffi::OsString;
use std::io::sink;

use arcprof_annotate::{Annotator, Options};
use arcprof_formats::{
    Subject, callgrind, dot, firefox, flamegraph, folded, otlp, perf_script, pprof, speedscope,
};
use arcprof_gmon::program::Program;
use arcprof_gmon::{Detail, Files, Programs};
use arcprof_gprof::Request;
use arcprof_profile::analysis::{Diff, Filter, Flat, Grouping, Merger, TimeRange};
use arcprof_profile::formats::{check_limits, native};
use arcprof_profile::{Id, MetricId, Module, Profile};
use arcprof_report::{Report, Shape, TreeOptions, json, write_probes, write_summary};
use arcprof_symbols::DebugSearch;
use tempfile::NamedTempFile;

/// The seeds of `gmon` and `nm_listing` are all of this made-up program.
pub const LISTING: &[u8] = include_bytes!("../seeds/nm_listing/plain");
pub const GMON: &[u8] = include_bytes!("../seeds/gmon/gnu-64-little");

pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// Reports on a gmon file with the names of an `nm` listing, whether or not they go together.
pub fn report_on_gmon(gmon: &[u8], listing: &[u8]) {
    let (gmon, listing) = (file_of(gmon), file_of(listing));
    let files = Files { paths: &[gmon.path()], search: &DebugSearch::default() };
    let Ok(program) = Program::from_listing(listing.path(), None) else { return };
    // Up to such an end, the search for a load bias takes a hundred times all the rest.
    if (1 << 20..u64::MAX - (1 << 20)).contains(&program.symbols.module.text.end.0) {
        return;
    }
    let Ok(import) =
        arcprof_gmon::import(files, Programs::new(vec![program], true), Detail::Functions)
    else {
        return;
    };
    if check_limits(&import.profile).is_ok() {
        let (program, blocks) = &import.programs[0];
        let subject = arcprof_gprof::Subject {
            program: Some(program),
            module: import.profile.modules.iter().next().map(|(id, _)| id),
            blocks,
            dialect: Some(import.dialect),
            sampling: import.sampling,
            ..gprof_subject(&import.profile)
        };
        gprof(subject, &["-b", "-z", "-p", "-q", "-C"]);
    }
    report(import.profile);
}

pub fn gprof_subject(profile: &Profile) -> arcprof_gprof::Subject<'_> {
    let metric = MetricId::from_index(0);
    let (program, module, dialect, sampling) = Default::default();
    arcprof_gprof::Subject { profile, metric, program, module, blocks: &[], dialect, sampling }
}

pub fn gprof(subject: arcprof_gprof::Subject, arguments: &[&str]) {
    let arguments: Vec<OsString> = arguments.iter().map(OsString::from).collect();
    if let Ok(Request::Run(options)) = Request::parse(&arguments, None)
        && let Ok(report) = arcprof_gprof::Report::new(subject, &options)
    {
        report.warnings();
        _ = report.write(&mut sink(), &mut |_, _| Ok(()));
    }
}

/// Runs the reports and exports, and checks that the profile survives being stored.
pub fn report(mut profile: Profile) {
    if check_limits(&profile).is_err() {
        return;
    }
    let stored = native::read(&native::write(&profile).unwrap()).unwrap();
    assert_eq!((&stored.samples, &stored.arcs), (&profile.samples, &profile.arcs));
    assert_eq!((&stored.labels, &stored.timed_calls), (&profile.labels, &profile.timed_calls));
    assert_eq!((&stored.run.heap, &stored.slow_calls), (&profile.run.heap, &profile.slow_calls));
    let mut merger = Merger::with_threads_by_name();
    merger.add(&profile).unwrap();
    let merged = merger.finish();
    // Every event has its turn, without making each input take as long as all.
    let (metric, out) =
        (MetricId::from_index(profile.timeline.len() % profile.metrics.len()), &mut sink());
    let same = MetricId::from_index(metric.index().min(merged.metrics.len() - 1));
    if let Ok(diff) = Diff::new([(&profile, metric), (&merged, same)]) {
        diff.obstacles(&Default::default(), &Filter::default());
        flamegraph::write_differential(&diff, "", out).unwrap();
    }
    gprof(gprof_subject(&profile), &["-b"]);
    export(&Subject {
        inline: profile.metrics[metric].has_stacks,
        ..Subject::new(&profile, metric)
    });

    slice(profile.clone(), metric);

    let metric = profile.add_wall().filter(|_| metric.index() == 0).unwrap_or(metric);
    write_summary(out, &profile, metric, Some(80)).unwrap();
    write_probes(out, &profile, None, Some(80)).unwrap();
    use Grouping::*;
    for grouping in [Inline, Line, Module, Thread, Process, Labels] {
        let flat = Flat::new(&profile, metric, grouping);
        let (report, options) = (Report::new(&profile, &flat, Some(80)), TreeOptions::default());
        let tree = profile.metrics[metric].has_stacks.then_some(Shape::Forward);
        report.write_json(out, &json::Extras { tree, callers_of: None, options }).unwrap();
        report.write_parts(out, |report, out| report.write_flat(out, None)).unwrap();
        for shape in [Shape::Forward, Shape::Inverted].into_iter().filter(|_| tree.is_some()) {
            report.write_tree(out, shape, &options).unwrap();
        }
        if let (Inline, Some((id, _))) = (grouping, flat.rows.iter().next()) {
            report.write_callers(out, &[id], &options).unwrap();
        }
    }
    page(profile, metric);
}

/// By the middle of its timeline, one of its labels, and the time of a probed call.
fn slice(mut profile: Profile, metric: MetricId) {
    let middle = profile.timeline.get(profile.timeline.len() / 2);
    let from_ns = middle.map_or(1, |it| it.microseconds.saturating_mul(1000));
    let label = profile.labels.rows().iter().flatten().next();
    let filter = Filter {
        tests: Vec::from_iter(label.and_then(|(key, value)| format!("{key}={value}").parse().ok())),
        slower_than: profile.slow_calls.last().map(|call| call.duration_ns),
        ..Filter::default()
    };
    TimeRange { from_ns, to_ns: None }.cut(&mut profile);
    _ = filter.check(&profile, metric);
    let part = filter.apply(profile, metric);
    write_summary(&mut sink(), &part, metric, None).unwrap();
    write_probes(&mut sink(), &part, None, None).unwrap();
}

fn page(mut profile: Profile, metric: MetricId) {
    // So that no file is opened.
    profile.modules = profile.modules.map(|it| Module { kind: it.kind, ..Module::default() });
    let annotator = Annotator::new(Options { skips_source: true, ..Options::default() });
    let code = arcprof_page::Code { annotator, with_source: false };
    arcprof_page::write(&Subject::new(&profile, metric), code, &mut sink()).unwrap();
}

fn export(subject: &Subject) {
    let out = &mut sink();
    for write in [callgrind::write, firefox::write, flamegraph::write, folded::write] {
        write(subject, out).unwrap();
    }
    speedscope::write(subject, out).unwrap();
    dot::write(subject, 10, out).unwrap();
    pprof::write(subject, out).unwrap();
    // It prints each sample, and makes up samples for the time that has none.
    if subject.all().samples < 1000
        && subject.all().weight < 1 << 32
        && subject.metric().frequency < 2000
    {
        perf_script::write(subject, &Default::default(), out).unwrap();
    }
    otlp::encode(subject.profile, &Default::default());
}

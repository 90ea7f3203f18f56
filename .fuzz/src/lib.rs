//! What the targets share: whatever a parser accepts must also go through every report.

pub mod generated;

use std::ffi::OsString;
use std::io::sink;

use arcprof_formats::{
    Subject, callgrind, dot, firefox, flamegraph, folded, otlp, pprof, speedscope,
};
use arcprof_gmon::program::Program;
use arcprof_gmon::{Detail, Files, Programs};
use arcprof_gprof::Request;
use arcprof_profile::analysis::{Diff, Flat, Grouping, Merger};
use arcprof_profile::formats::{check_limits, native};
use arcprof_profile::{Id, MetricId, Profile};
use arcprof_report::{Report, Shape, TreeOptions, json, write_summary};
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
    let mut merger = Merger::with_threads_by_name();
    merger.add(&profile).unwrap();
    let merged = merger.finish();
    let (metric, out) = (MetricId::from_index(0), &mut sink());
    if let Ok(diff) = Diff::new([(&profile, metric), (&merged, metric)]) {
        flamegraph::write_differential(&diff, "", out).unwrap();
    }
    gprof(gprof_subject(&profile), &["-b"]);
    export(&Subject {
        inline: profile.metrics[metric].has_stacks,
        ..Subject::new(&profile, metric)
    });

    let metric = profile.add_wall().unwrap_or(metric);
    write_summary(out, &profile, metric, Some(80)).unwrap();
    for grouping in [Grouping::Inline, Grouping::Line, Grouping::Module, Grouping::Thread] {
        let flat = Flat::new(&profile, metric, grouping);
        let (report, options) = (Report::new(&profile, &flat, Some(80)), TreeOptions::default());
        let tree = profile.metrics[metric].has_stacks.then_some(Shape::Forward);
        report.write_json(out, &json::Extras { tree, callers_of: None, options }).unwrap();
        report.write_parts(out, |report, out| report.write_flat(out, None)).unwrap();
        for shape in [Shape::Forward, Shape::Inverted].into_iter().filter(|_| tree.is_some()) {
            report.write_tree(out, shape, &options).unwrap();
        }
        if let (Grouping::Inline, Some((id, _))) = (grouping, flat.rows.iter().next()) {
            report.write_callers(out, &[id], &options).unwrap();
        }
    }
}

fn export(subject: &Subject) {
    let out = &mut sink();
    for write in [callgrind::write, firefox::write, flamegraph::write, folded::write] {
        write(subject, out).unwrap();
    }
    speedscope::write(subject, out).unwrap();
    dot::write(subject, 10, out).unwrap();
    pprof::write(subject, out).unwrap();
    otlp::encode(subject.profile, &Default::default());
}

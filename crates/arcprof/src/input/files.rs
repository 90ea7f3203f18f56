//! Reads each file with the reader of its format.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use arcprof_formats::{folded, pprof};
use arcprof_profile::formats::{check_limits, native};
use arcprof_profile::{Module, Profile};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;

use super::named::{self, read_foreign};
use super::{Format, Piped, Sink, SymbolOptions, cannot_read, gmon, live, perf};
use crate::output;

/// A `Sink` that several threads feed.
type SharedSink<'a> = &'a (dyn Fn(&Path, Profile) -> Result<()> + Sync);

pub fn say_unused_binaries(profile: &Profile, options: &SymbolOptions) -> Result<()> {
    for binary in options.open_binaries()? {
        let is_its = |module: &Module| binary.is_build_of(module) || module.path == binary.path();
        if !profile.modules.rows().iter().any(is_its) {
            let path = binary.path().display();
            output::say(format_args!("{path} is not used: the profile has no addresses in it"));
        }
    }
    Ok(())
}

pub fn read_into(files: &[PathBuf], options: &SymbolOptions, sink: SharedSink) -> Result<()> {
    let mut piped = Piped::default();
    let files: Vec<_> = files.iter().map(|path| piped.readable(path)).collect::<Result<_>>()?;
    add_files(&files, options, sink).map_err(|error| piped.explain(error))
}

fn add_files(files: &[PathBuf], options: &SymbolOptions, sink: SharedSink) -> Result<()> {
    let progress = progress_bar(files.len());
    // Whether a binary belongs to any of the files can be told only from all of them.
    let names_binaries = !options.binaries.is_empty() || options.listing.is_some();
    let by_format = sort_by_format(files)?;
    let takes_listing = |(format, paths): &(Format, Vec<_>)| {
        matches!(format, Format::Gmon | Format::Perf) && !paths.is_empty()
    };
    if options.listing.is_some() && !by_format.iter().any(takes_listing) {
        output::say("--symbols is not used: it is for gmon and perf.data files");
    }
    for (format, paths) in by_format {
        let read = |paths: &[&Path]| {
            let mut uncounted = paths.len() as u64;
            load(format, paths, options, &mut |path, profile| {
                progress.inc(uncounted.min(1));
                uncounted = uncounted.saturating_sub(1);
                check_limits(&profile).with_context(|| cannot_read(path))?;
                sink(path, profile)
            })?;
            progress.inc(uncounted);
            anyhow::Ok(())
        };
        // The files of the other formats are read all at once, so that they can share symbols.
        let has_names = matches!(format, Format::Native | Format::Folded | Format::Pprof);
        match paths.as_slice() {
            [] => {}
            // The first file sets the units, and the earliest bad file is the one that is named.
            [first, rest @ ..] if has_names && !names_binaries && !rest.is_empty() => {
                read(&[first])?;
                rest.par_chunks(1).find_map_first(|path| read(path).err()).map_or(Ok(()), Err)?;
            }
            paths => read(paths)?,
        }
    }
    Ok(())
}

fn load(format: Format, paths: &[&Path], options: &SymbolOptions, sink: Sink) -> Result<()> {
    match format {
        Format::Native => {
            named::load(paths, |it| Ok(native::read(&std::fs::read(it)?)?), options, sink)
        }
        Format::Live => live::load(paths, options, sink),
        Format::Perf => perf::load(paths, options, sink),
        Format::Folded => named::load(paths, |it| folded::read(&read_foreign(it)?), options, sink),
        Format::Pprof => named::load(paths, |it| pprof::read(&read_foreign(it)?), options, sink),
        Format::Gmon => gmon::load(paths, options, sink),
    }
}

/// Drawn only on a terminal, and only for several files.
fn progress_bar(files: usize) -> ProgressBar {
    let bar = if files > 1 { ProgressBar::new(files as u64) } else { ProgressBar::hidden() };
    let template = "{spinner} Reading {human_pos} of {human_len} files {wide_bar} {elapsed}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.force_draw();
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

/// Leaves out the snapshots of a process whose live file is given, which holds all that they do.
fn sort_by_format(files: &[PathBuf]) -> Result<[(Format, Vec<&Path>); Format::ALL.len()]> {
    let formats: Vec<_> = files.par_iter().with_min_len(16).map(|path| Format::of(path)).collect();
    let mut by_format = Format::ALL.map(|format| (format, Vec::<&Path>::new()));
    for (path, format) in files.iter().zip(formats) {
        by_format[format.with_context(|| cannot_read(path))? as usize].1.push(path);
    }
    let [_, (_, live_paths), .., (_, gmon_paths)] = &mut by_format;
    if !live_paths.is_empty() {
        for path in gmon_paths.extract_if(.., |path| live::supersedes(live_paths, path)) {
            log::debug!("leaving out {}: a live file has all its counts", path.display());
        }
    }
    Ok(by_format)
}

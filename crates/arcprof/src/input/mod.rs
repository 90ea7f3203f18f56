//! Reads the files that a command is given, of whatever format, into one profile.

mod format;
mod gmon;
mod live;
mod named;
mod options;
mod perf;
mod piped;
mod sum;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use arcprof_formats::{folded, pprof};
use arcprof_profile::analysis::{Filter, LabelTest, Merger};
use arcprof_profile::formats::{check_limits, native};
use arcprof_profile::text::parse_duration;
use arcprof_profile::{MetricId, Module, Profile, Run, Scope};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;
use regex::Regex;

use format::Sink;
pub use format::{Format, cannot_read};
pub use named::await_downloads;
use named::read_foreign;
pub use options::SymbolOptions;
pub use piped::Piped;
use sum::Sum;

use crate::output;

pub const DEFAULT_FILE: &str = "arcprof.data";

#[derive(clap::Args)]
pub struct Input {
    /// Profiles, which add up; each is known by its content, and - is standard input
    #[arg(value_name = "FILE", default_value = DEFAULT_FILE)]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub symbols: SymbolOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing samples")]
pub struct Selection {
    /// Keep only the stacks that hold a matching function
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,

    /// Drop the stacks that hold a matching function
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,

    /// Keep only what has such a label, as in kind=2, user!=web or 'size>4096'; repeat for several
    #[arg(long = "where", value_name = "TEST")]
    tests: Vec<LabelTest>,

    /// Keep only what happened in probed calls that took longer, as in 1ms or 250us
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    slower_than: Option<u64>,

    /// The event to show, if the profile has several [default: the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
}

impl Input {
    /// The filtered sum of the files, and the metric to show.
    pub fn load(&self) -> Result<(Profile, MetricId)> {
        self.selection.load(&self.files, &self.symbols)
    }

    /// Every file that the user named.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().chain(self.symbols.paths())
    }

    /// When the oldest profile was written.
    pub fn written(&self) -> Option<SystemTime> {
        self.files.iter().filter_map(|path| path.metadata().ok()?.modified().ok()).min()
    }
}

impl Selection {
    pub fn filter(&self) -> Filter {
        let (focus, ignore) = (self.focus.clone(), self.ignore.clone());
        Filter { focus, ignore, tests: self.tests.clone(), slower_than: self.slower_than }
    }

    /// For a profile that is written to a file, from which what the filter drops is gone.
    pub fn narrow_scope(&self, run: &mut Run) {
        let patterns = [("--focus", &self.focus), ("--ignore", &self.ignore)];
        let patterns =
            patterns.map(|(option, pattern)| Some(format!("{option} {}", pattern.as_ref()?)));
        let tests = self.tests.iter().map(|test| format!("--where {test}"));
        let time = self.slower_than.map(|nanoseconds| format!("--slower-than {nanoseconds}ns"));
        let options: Vec<_> = patterns.into_iter().flatten().chain(tests).chain(time).collect();
        let narrow = |mut scope: Scope| {
            scope.filters.extend(options.iter().cloned());
            scope
        };
        run.scopes = std::mem::take(&mut run.scopes).into_iter().map(narrow).collect();
    }

    /// The filtered sum of the files, and the metric to show, which may be wall-clock time.
    pub fn load(&self, files: &[PathBuf], symbols: &SymbolOptions) -> Result<(Profile, MetricId)> {
        let mut profile = load_files(files, symbols)?;
        profile.add_wall();
        self.apply(profile, None)
    }

    /// Without `--event`, the metric is `preferred` or else the first.
    pub fn apply(
        &self,
        profile: Profile,
        preferred: Option<MetricId>,
    ) -> Result<(Profile, MetricId)> {
        let metrics = &profile.metrics;
        let metric = match &self.event {
            Some(event) => metrics.ids().find(|&id| metrics[id].name == *event),
            None => preferred.or(metrics.ids().next()),
        };
        let Some(metric) = metric else {
            let names: Vec<_> = metrics.rows().iter().map(|metric| metric.name.as_str()).collect();
            bail!("the profile has no such event; choose among: {}", names.join(", "));
        };
        let filter = self.filter();
        filter.check(&profile).map_err(anyhow::Error::msg)?;
        Ok((filter.apply(profile, metric), metric))
    }
}

/// The sum of the files. A single profile is kept as it is, with its timeline.
pub fn load_files(files: &[PathBuf], options: &SymbolOptions) -> Result<Profile> {
    let profile = read_into(Sum::new(Merger::default), files, options)?.finish()?;
    say_unused_binaries(&profile, options).map(|()| profile)
}

/// The sum of the files in the form that `merger` gives it, even if there is only one.
pub fn merge_files(
    files: &[PathBuf],
    options: &SymbolOptions,
    merger: fn() -> Merger,
) -> Result<Profile> {
    let profile = read_into(Sum::new(merger), files, options)?.merged()?;
    say_unused_binaries(&profile, options).map(|()| profile)
}

fn say_unused_binaries(profile: &Profile, options: &SymbolOptions) -> Result<()> {
    for binary in options.open_binaries()? {
        let is_its = |module: &Module| binary.is_build_of(module) || module.path == binary.path();
        if !profile.modules.rows().iter().any(is_its) {
            let path = binary.path().display();
            output::say(format_args!("{path} is not used: the profile has no addresses in it"));
        }
    }
    Ok(())
}

fn read_into(sum: Sum, files: &[PathBuf], options: &SymbolOptions) -> Result<Sum> {
    let mut piped = Piped::default();
    let files: Vec<_> = files.iter().map(|path| piped.readable(path)).collect::<Result<_>>()?;
    add_files(&sum, &files, options).map_err(|error| piped.explain(error))?;
    Ok(sum)
}

fn add_files(sum: &Sum, files: &[PathBuf], options: &SymbolOptions) -> Result<()> {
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
                sum.add(path, profile)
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

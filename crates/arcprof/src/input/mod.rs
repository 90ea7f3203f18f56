//! Reads the files that a command is given, of whatever format, into one profile.

mod foreign;
mod gmon;
mod live;
mod native;
mod options;
mod perf;
mod sum;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use arcprof_profile::analysis::{Filter, Merger};
use arcprof_profile::{MetricId, Profile};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;
use regex::Regex;

pub use options::SymbolOptions;
use sum::Sum;

pub const DEFAULT_FILE: &str = "arcprof.data";

/// A format is known by this many of a file's first bytes.
const HEAD_SIZE: u64 = 4096;

/// Takes each profile that was read, with the file that it came from.
type Sink<'a> = &'a mut dyn FnMut(&Path, Profile) -> Result<()>;

type Loader = fn(&[&Path], &SymbolOptions, Sink) -> Result<()>;
type Recogniser = fn(&[u8]) -> bool;

/// How a loader gets its files.
#[derive(Clone, Copy)]
enum Reading {
    /// All at once, so that they can share symbols.
    Together,
    /// One at a time, on every core.
    Apart,
}

/// The surest signs come first; a BSD gmon file has the fewest.
const FORMATS: [(Recogniser, Loader, Reading); 5] = [
    (native::recognises, native::load, Reading::Apart),
    (live::recognises, live::load, Reading::Together),
    (perf::recognises, perf::load, Reading::Together),
    (foreign::recognises, foreign::load, Reading::Apart),
    (gmon::recognises, gmon::load, Reading::Together),
];

#[derive(clap::Args)]
pub struct Input {
    /// Profiles, which add up; each is known by its content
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

    /// The event to show, if the profile has several [default: the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
}

impl Input {
    /// The filtered sum of the files, and the metric to show.
    pub fn load(&self) -> Result<(Profile, MetricId)> {
        self.selection.apply(load_files(&self.files, &self.symbols)?)
    }
}

impl Selection {
    pub fn filter(&self) -> Filter {
        Filter { focus: self.focus.clone(), ignore: self.ignore.clone() }
    }

    pub fn apply(&self, profile: Profile) -> Result<(Profile, MetricId)> {
        let wanted = |name: &String| self.event.as_ref().is_none_or(|event| event == name);
        let Some((metric, _)) = profile.metrics.iter().find(|(_, metric)| wanted(&metric.name))
        else {
            let names: Vec<_> =
                profile.metrics.rows().iter().map(|metric| metric.name.as_str()).collect();
            bail!("the profile has no such event; choose among: {}", names.join(", "));
        };
        Ok((self.filter().apply(profile), metric))
    }
}

/// The sum of the files. A single profile is kept as it is, with its timeline.
pub fn load_files(files: &[PathBuf], options: &SymbolOptions) -> Result<Profile> {
    read_into(Sum::new(Merger::default), files, options)?.finish()
}

/// The sum of the files in the form that `merger` gives it, even if there is only one.
pub fn merge_files(
    files: &[PathBuf],
    options: &SymbolOptions,
    merger: fn() -> Merger,
) -> Result<Profile> {
    read_into(Sum::new(merger), files, options)?.merged()
}

fn read_into(sum: Sum, files: &[PathBuf], options: &SymbolOptions) -> Result<Sum> {
    let progress = progress_bar(files.len());
    let by_format = sort_by_format(files)?;
    // Whether a binary belongs to any of the files can be told only from all of them.
    let names_binaries = !options.binaries.is_empty() || options.listing.is_some();
    for (&(_, load, reading), paths) in FORMATS.iter().zip(&by_format) {
        let read = |paths: &[&Path]| {
            let mut uncounted = paths.len() as u64;
            load(paths, options, &mut |path, profile| {
                progress.inc(uncounted.min(1));
                uncounted = uncounted.saturating_sub(1);
                sum.add(path, profile)
            })?;
            progress.inc(uncounted);
            anyhow::Ok(())
        };
        match (reading, paths.as_slice()) {
            (_, []) => {}
            // The first file sets the units, and the earliest bad file is the one that is named.
            (Reading::Apart, [first, rest @ ..]) if !names_binaries && !rest.is_empty() => {
                read(&[first])?;
                rest.par_chunks(1).find_map_first(|path| read(path).err()).map_or(Ok(()), Err)?;
            }
            _ => read(paths)?,
        }
    }
    Ok(sum)
}

/// Drawn only on a terminal, and only for several files.
fn progress_bar(files: usize) -> ProgressBar {
    let bar = if files > 1 { ProgressBar::new(files as u64) } else { ProgressBar::hidden() };
    let template = "{spinner} Reading {human_pos} of {human_len} files {wide_bar} {elapsed}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

/// Leaves out the snapshots of a process whose live file is given, which holds all that they do.
fn sort_by_format(files: &[PathBuf]) -> Result<[Vec<&Path>; FORMATS.len()]> {
    let formats: Vec<_> = files.par_iter().with_min_len(16).map(|path| format_of(path)).collect();
    let mut by_format: [Vec<&Path>; FORMATS.len()] = Default::default();
    for (path, format) in files.iter().zip(formats) {
        by_format[format.with_context(|| format!("cannot read {}", path.display()))?].push(path);
    }
    let [_, live_paths, .., gmon_paths] = &mut by_format;
    if !live_paths.is_empty() {
        gmon_paths.retain(|path| !live::supersedes(live_paths, path));
    }
    Ok(by_format)
}

fn format_of(path: &Path) -> Result<usize> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(
                "there is no such file; name a profile, or make one with `arcprof record -- COMMAND`"
            )
        }
        file => file?,
    };
    ensure!(
        file.metadata()?.is_file(),
        "it is not a regular file; name a profile that is saved in one"
    );
    let mut head = Vec::with_capacity(HEAD_SIZE as usize);
    file.take(HEAD_SIZE).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), "it is empty (0 bytes); profile the program again");
    ensure!(!head.starts_with(b"\x7fELF"), "it is a program, not a profile; pass it with -x");
    let format = FORMATS.iter().position(|(recognises, ..)| recognises(&head));
    format.context("no known profile format begins at offset 0; it is damaged, or not a profile")
}

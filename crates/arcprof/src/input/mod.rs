//! Reads the files that a command is given, of whatever format, into one profile.

mod foreign;
mod gmon;
mod live;
mod native;
mod options;
mod perf;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arcprof_profile::analysis::{Filter, Merger};
use arcprof_profile::{MetricId, Profile};
use regex::Regex;

pub use options::SymbolOptions;

pub const DEFAULT_FILE: &str = "arcprof.data";

/// A format is known by this many of a file's first bytes.
const HEAD_SIZE: u64 = 4096;

/// Takes each profile that was read, with the file that it came from.
type Sink<'a> = &'a mut dyn FnMut(&Path, Profile) -> Result<()>;

/// A loader gets all the files of its format at once, so that they can share symbols.
type Loader = fn(&[&Path], &SymbolOptions, Sink) -> Result<()>;
type Recogniser = fn(&[u8]) -> bool;

/// Formats with a magic number come before those without.
const FORMATS: [(Recogniser, Loader); 5] = [
    (native::recognises, native::load),
    (live::recognises, live::load),
    (perf::recognises, perf::load),
    (gmon::recognises, gmon::load),
    (foreign::recognises, foreign::load),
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

pub fn load_files(files: &[PathBuf], options: &SymbolOptions) -> Result<Profile> {
    let mut by_format: [Vec<&Path>; FORMATS.len()] = Default::default();
    for path in files {
        by_format[format_of(path).with_context(|| format!("cannot read {}", path.display()))?]
            .push(path);
    }
    // A single profile is kept as it is, with its timeline.
    let mut first: Option<Profile> = None;
    let mut merger: Option<Merger> = None;
    let mut sink = |path: &Path, profile: Profile| {
        if first.is_none() && merger.is_none() {
            first = Some(profile);
            return Ok(());
        }
        let merger = merger.get_or_insert_default();
        let mut profiles = first.take().into_iter().chain([profile]);
        profiles
            .try_for_each(|profile| merger.add(&profile))
            .with_context(|| format!("cannot add {}", path.display()))
    };
    for ((_, load), paths) in FORMATS.iter().zip(&by_format).filter(|(_, paths)| !paths.is_empty())
    {
        load(paths, options, &mut sink)?;
    }
    first.or(merger.map(Merger::finish)).context("the files hold no profile")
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
    let mut head = Vec::new();
    file.take(HEAD_SIZE).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), "it is empty (0 bytes); profile the program again");
    ensure!(!head.starts_with(b"\x7fELF"), "it is a program, not a profile; pass it with -x");
    let format = FORMATS.iter().position(|(recognises, _)| recognises(&head));
    format.context("no known profile format begins at offset 0; it is damaged, or not a profile")
}

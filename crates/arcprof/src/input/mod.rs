//! Reads the files that a command is given, of whatever format, into one profile.

mod files;
mod folders;
mod format;
mod gmon;
mod live;
mod named;
mod options;
mod perf;
mod piped;
mod selection;
mod sum;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use arcprof_profile::{MetricId, Profile};

pub use folders::Files;
use format::Sink;
pub use format::{Format, cannot_read};
pub use named::await_downloads;
pub use options::SymbolOptions;
pub use piped::Piped;
pub use selection::Selection;

pub const DEFAULT_FILE: &str = "arcprof.data";

#[derive(clap::Args)]
pub struct Input {
    /// Profiles or folders of windows, which add up; each is known by its content, and - is standard input
    /// [default: arcprof.data]
    #[arg(value_name = "FILE")]
    pub operands: Vec<PathBuf>,

    /// A profile, as perf is given one
    #[arg(short, long = "input", value_name = "FILE")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub symbols: SymbolOptions,
}

impl Input {
    pub fn files(&self) -> Vec<PathBuf> {
        let files = [&self.inputs[..], &self.operands].concat();
        if files.is_empty() { vec![DEFAULT_FILE.into()] } else { files }
    }

    /// The sum of the files in the range of time, before `Selection::apply`.
    pub fn read(&self) -> Result<Profile> {
        self.selection.read(&self.files(), &self.symbols)
    }

    /// The filtered sum of the files, and the metric to show.
    pub fn load(&self) -> Result<(Profile, MetricId)> {
        self.selection.load(&self.files(), &self.symbols)
    }

    /// Every file that the user named.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files().into_iter().chain(self.symbols.paths().cloned())
    }

    /// When the oldest profile was written.
    pub fn written(&self) -> Option<SystemTime> {
        self.files().iter().filter_map(|path| path.metadata().ok()?.modified().ok()).min()
    }
}

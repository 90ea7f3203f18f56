//! Probes in a running program.

#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use arcprof_symbols::DebugSearch;

use crate::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Uprobe,
    Ptrace,
}

pub enum Target {
    Command(Vec<OsString>),
    Process(u32),
}

pub struct Options {
    pub specs: Vec<Spec>,
    pub target: Target,
    /// `None` chooses for each module.
    pub backend: Option<Backend>,
    /// If there are any, only these files are probed.
    pub binaries: Vec<PathBuf>,
    pub search: DebugSearch,
    pub json: bool,
}

pub struct Streams<'a> {
    pub hits: &'a mut dyn Write,
    pub summary: &'a mut dyn Write,
    pub warn: &'a dyn Fn(&str),
}

#[cfg(target_arch = "x86_64")]
pub use x86_64::run;

#[cfg(not(target_arch = "x86_64"))]
pub fn run(_: &Options, _: Streams) -> anyhow::Result<u8> {
    anyhow::bail!(
        "running programs can be probed only on x86-64; -D prints definitions for the kernel's uprobe_events"
    )
}

//! What to probe, and where the results go.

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

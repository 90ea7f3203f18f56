//! What to probe, and where the results go.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arcprof_profile::Profile;
use arcprof_profile::analysis::LabelTest;
use arcprof_symbols::DebugSearch;

use crate::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    Patch,
    Uprobe,
    Ptrace,
    Kprobe,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Patch => "patch",
            Self::Uprobe => "uprobe",
            Self::Ptrace => "ptrace",
            Self::Kprobe => "kprobe",
        }
    }

    /// Roughly what a hit adds to the calls that it lies in, and a call's two hits to itself.
    pub fn cost_ns(self) -> u64 {
        match self {
            Self::Patch => 25,
            Self::Uprobe => 2_500,
            Self::Ptrace => 20_000,
            Self::Kprobe => 400,
        }
    }
}

#[derive(Clone)]
pub enum Target {
    Command(Vec<OsString>),
    Processes(Vec<u32>),
    /// Only for the kernel: every process, for as long as any command runs.
    Machine(Vec<OsString>),
}

/// Which hits are reported.
#[derive(Clone, Default)]
pub struct Choice {
    pub tests: Vec<LabelTest>,
    pub slower_than_ns: Option<u64>,
}

#[derive(Clone)]
pub struct Options {
    pub specs: Vec<Spec>,
    pub target: Target,
    /// Sites that it cannot serve get breakpoints.
    pub backend: Backend,
    /// If there are any, only these files are probed.
    pub binaries: Vec<PathBuf>,
    pub search: DebugSearch,
    pub choice: Choice,
    pub stacks: bool,
    pub duration: Option<Duration>,
    pub form: Form,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Form {
    Text,
    Json,
    /// By the values of these names.
    Summary(Vec<String>),
    /// The figures go into a recording, which has no tracer to fall back on.
    Recorded,
}

impl Options {
    pub fn for_recording(
        specs: &[Spec],
        target: Target,
        backend: Backend,
        search: &DebugSearch,
    ) -> Self {
        Self {
            specs: specs.to_vec(),
            target,
            backend,
            binaries: Vec::new(),
            search: search.clone(),
            choice: Choice::default(),
            stacks: false,
            duration: None,
            form: Form::Recorded,
        }
    }

    /// Whether a function's entry stands for its calls, with their durations.
    pub fn times_calls(&self) -> bool {
        !matches!(self.form, Form::Text | Form::Json) || self.choice.slower_than_ns.is_some()
    }
}

pub type Warn = Arc<dyn Fn(&str) + Send + Sync>;

pub struct Streams<'a> {
    pub hits: &'a mut dyn Write,
    /// For `Form::Summary`.
    pub figures: &'a mut dyn FnMut(Profile) -> Result<()>,
    /// For the table of sites.
    pub sites: &'a mut dyn Write,
    pub warn: Warn,
}

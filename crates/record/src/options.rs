//! What to observe, and how.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use arcprof_intercept::Watched;
use arcprof_linux::launch::command_line;
use arcprof_patcher::CallScope;
use arcprof_probe::{KernelFiles, Spec};
use arcprof_profile::{Labels, Metric, Scope, Subject, Unit};
use arcprof_symbols::DebugSearch;

use crate::perf::EventKind;
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Perf events, or ptrace where they are refused.
    Best,
    Perf,
    Ptrace,
    /// Waiting threads too: by the scheduler's events, or by ptrace where they are refused.
    WallClock,
    WallClockByPtrace,
}

impl Method {
    pub(crate) fn samples_waits(self) -> bool {
        matches!(self, Self::WallClock | Self::WallClockByPtrace)
    }
}

pub struct Options {
    pub target: Target,
    /// Beside another target: a command whose end ends the session. It may be empty.
    pub side_command: Vec<OsString>,
    pub method: Method,
    /// Only `Method::Perf` samples anything but `cpu-clock`.
    pub events: Vec<EventKind>,
    /// Samples a second, if the user has chosen.
    pub frequency: Option<u32>,
    /// Samples and calls count from `delay` after the start, and for `duration`.
    pub delay: Duration,
    pub duration: Option<Duration>,
    /// The shared runtime, to count the calls of `-pg` code with.
    pub runtime: Option<PathBuf>,
    /// The modules whose calls are counted by patching them.
    pub counted: CallScope,
    pub probes: Vec<Spec>,
    /// Only if the probes are in the kernel.
    pub probed_kernel: Option<KernelFiles>,
    pub watched: Watched,
    /// For every sample and call.
    pub labels: Labels,
    pub debug_search: DebugSearch,
}

impl Options {
    /// Not round, so that samples do not fall in step with a program's timers.
    const DEFAULT_FREQUENCY: u32 = 999;

    pub(crate) fn frequency(&self) -> u32 {
        self.frequency.unwrap_or(Self::DEFAULT_FREQUENCY)
    }

    pub(crate) fn scope(&self) -> Scope {
        let subject = match self.target {
            Target::Command(_) => Subject::Command,
            Target::Processes(_) | Target::Threads(_) => Subject::Process,
            Target::Cgroup(_) => Subject::Cgroup,
            Target::Machine => Subject::Machine,
        };
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let (delay_ns, duration_ns) = (nanoseconds(self.delay), self.duration.map(nanoseconds));
        let filters = matches!(self.target, Target::Threads(_)).then(|| "--tid".into());
        Scope {
            subject,
            delay_ns,
            duration_ns,
            filters: filters.into_iter().collect(),
            ..Scope::default()
        }
    }

    pub(crate) fn title(&self) -> String {
        match &self.side_command[..] {
            [] => self.target.title(),
            command => format!("{}, during {}", self.target.title(), command_line(command)),
        }
    }

    /// One for each event, then the one for waiting, then those of the heap and of locks.
    pub(crate) fn metrics(&self) -> Vec<Metric> {
        let frequency = self.frequency();
        let waiting = (self.method.samples_waits())
            .then(|| Metric { frequency, ..Metric::new("wait", Unit::WaitNanoseconds) });
        let sampled = self.events.iter().map(|kind| kind.metric(frequency)).chain(waiting);
        sampled.chain(arcprof_intercept::metrics(self.watched)).collect()
    }
}

//! How a profile was taken: what was in scope, how the command ended, and what is missing.
//! The names in an ending and a scope are stored in files, so they never change.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use super::{Caveat, Gap, Heap};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    pub command: String,
    /// Empty when unknown, or when the merged recordings differ in it.
    pub host: String,
    /// When the earliest recording began.
    pub started_unix_ns: Option<u64>,
    /// The CPU time that the program really used, to compare with the sampled time.
    pub cpu_ns: Option<u64>,
    pub wall_ns: u64,
    /// Only for a whole machine.
    pub idle: Option<Idle>,
    pub lost_samples: u64,
    pub lost_calls: u64,
    /// Whatever else limits trust in the profile.
    pub caveats: Vec<Caveat>,
    /// Why there are no call counts, where the recorder knows it.
    pub uncounted: Option<Uncounted>,
    /// How many of its recordings ended in each way. Empty if the source does not tell.
    pub endings: BTreeMap<Ending, u64>,
    /// The command's descendants that failed, by name. Only `step` sees them.
    pub failed_children: BTreeSet<(String, Ending)>,
    /// One, unless unlike recordings were merged. Empty if the source does not tell.
    pub scopes: BTreeSet<Scope>,
    /// What belongs to the scope and was not measured, each as a noun phrase.
    pub unmeasured: BTreeSet<String>,
    /// The CPU time of each merged recording, in ascending order: it shows how much runs vary.
    pub cpu_ns_by_run: Vec<u64>,
    pub heap: Option<Heap>,
}

/// How long a machine's CPUs had nothing to do, and how long they were there, each summed over them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Idle {
    pub idle_ns: u64,
    pub available_ns: u64,
}

impl Run {
    /// Adds a caveat unless it is there already.
    pub fn warn(&mut self, caveat: Caveat) {
        if !self.caveats.contains(&caveat) {
            self.caveats.push(caveat);
        }
    }

    /// Whether a filter or a range of time has left something out.
    pub fn is_part(&self) -> bool {
        let narrows =
            |it: &Caveat| matches!(it, Caveat::TimeRange { .. } | Caveat::Filtered { .. });
        self.caveats.iter().any(narrows)
    }

    /// Whether samples were filtered out and their calls were not.
    pub fn has_calls_of_whole_run(&self) -> bool {
        use Caveat::{CallsOfWholeRun, Filtered};
        self.caveats
            .iter()
            .any(|it| matches!(it, CallsOfWholeRun | Filtered { has_calls: true, .. }))
    }

    /// Whether the calls and the samples cover the same part of the same runs.
    pub fn has_time_per_call(&self) -> bool {
        !self.has_calls_of_whole_run() && !self.caveats.contains(&Caveat::CallsOfSomeFiles)
    }

    pub fn add_gap(&mut self, gap: Gap) {
        self.unmeasured.extend(gap.unmeasured());
        self.warn(Caveat::NotCounted { gap });
    }

    /// For a single recording.
    pub fn set_ending(&mut self, ending: Ending) {
        self.endings = [(ending, 1)].into();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uncounted {
    /// No code was built with `-pg`.
    NoHooks,
    /// By `--no-calls`.
    TurnedOff,
    /// arcprof did not start the program.
    Attached,
}

/// What ended a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    /// It was merged from a source that does not tell.
    Unknown,
    Exited(u8),
    /// The command was killed by this signal.
    Signaled(u8),
    /// A process that arcprof had not started ended, so its status is not known.
    ProcessGone,
    /// The time given by `--duration` was over.
    DurationOver,
    /// arcprof was told to stop, as by Ctrl-C.
    Interrupted,
    /// arcprof failed or was killed, or is still recording.
    Unfinished,
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        let exited = status.code().map(|code| Self::Exited(code as u8));
        exited
            .or(status.signal().map(|signal| Self::Signaled(signal as u8)))
            .unwrap_or(Self::Unknown)
    }
}

/// A predicate, as in "the run ...".
impl fmt::Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Unknown => write!(formatter, "ended in an unknown way"),
            Self::Exited(status) => write!(formatter, "exited with status {status}"),
            Self::Signaled(signal) => write!(formatter, "was killed by {}", signal_name(signal)),
            Self::ProcessGone => write!(formatter, "ended with the attached process"),
            Self::DurationOver => write!(formatter, "lasted for its --duration"),
            Self::Interrupted => write!(formatter, "was interrupted"),
            Self::Unfinished => write!(formatter, "is unfinished"),
        }
    }
}

/// As Linux numbers them on x86-64 and AArch64, whatever machine reads the profile.
pub fn signal_name(signal: u8) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = NAMES.split(' ').nth(usize::from(signal).wrapping_sub(1));
    name.map_or(format!("signal {signal}"), |name| format!("SIG{name}"))
}

/// What was chosen for measuring, apart from the events. The default is all of a command.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub subject: Subject,
    /// The selection of `step`.
    pub functions: BTreeSet<String>,
    pub modules: BTreeSet<String>,
    pub range: Option<(u64, u64)>,
    /// The window of `record`.
    pub delay_ns: u64,
    pub duration_ns: Option<u64>,
    /// The filters that `merge` has applied for good, as options.
    pub filters: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    #[default]
    Command,
    Process,
    Cgroup,
    Machine,
}

impl Subject {
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Process => "process",
            Self::Cgroup => "cgroup",
            Self::Machine => "machine",
        }
    }
}

/// In terms of the options that choose it.
impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
        let mut options = Vec::new();
        options.extend(self.functions.iter().map(|name| format!("--function {name}")));
        options.extend(self.modules.iter().map(|name| format!("--module {name}")));
        options.extend(self.range.map(|(low, high)| format!("--range {low:#x}-{high:#x}")));
        options.extend((self.delay_ns > 0).then(|| format!("--delay {}", seconds(self.delay_ns))));
        options.extend(self.duration_ns.map(|time| format!("--duration {}", seconds(time))));
        options.extend(self.filters.iter().cloned());
        match options.is_empty() {
            true => write!(formatter, "a whole {}", self.subject.name()),
            false => write!(formatter, "a {} with {}", self.subject.name(), options.join(" ")),
        }
    }
}

//! The options that say what to sample and how, shared by `record` and `top`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use arcprof_probe::Spec;
use arcprof_record::perf::EventKind;
use arcprof_record::{CallScope, Method, Options, Target};
use arcprof_symbols::DebugSearch;

#[derive(clap::Args)]
pub struct Sampling {
    /// Samples a second for each running thread [default: 999, or what the kernel allows]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    frequency: Option<u32>,

    /// What to sample, such as cycles or page-faults; repeat for several [default: cpu-clock]
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    events: Vec<EventKind>,

    /// Sample with ptrace, as happens anyway where perf events are refused
    #[arg(long, conflicts_with_all = NEED_PERF)]
    no_perf: bool,

    /// Also sample where threads wait: on locks, input, output or the clock
    #[arg(long, conflicts_with_all = NEED_PERF)]
    wall: bool,

    /// Leave out the samples and calls of the first S seconds
    #[arg(long, value_name = "S", value_parser = seconds)]
    delay: Option<Duration>,

    /// Stop recording after S seconds; the program runs on
    #[arg(long, value_name = "S", value_parser = positive_seconds)]
    duration: Option<Duration>,

    /// Count every call in the program and in its libraries outside the system's folders
    #[arg(long, conflicts_with_all = ["cgroup", "all"])]
    calls: bool,

    /// Count every call in the modules that this name or glob fits; repeat for several
    #[arg(long, value_name = "MODULE", conflicts_with_all = ["cgroup", "all"])]
    calls_in: Vec<String>,

    /// Only sample: do not preload the runtime that counts the calls of -pg code
    #[arg(long, conflicts_with_all = ["calls", "calls_in"])]
    no_calls: bool,

    /// Also look for debug files in this folder; repeat for several
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,

    #[command(flatten)]
    subject: Subject,
}

/// clap's own usage line would run the targets together.
pub fn usage(command: &str) -> String {
    let start = format!("arcprof {command} [OPTIONS]");
    format!("{start} -- COMMAND...\n       {start} (-p PID | --cgroup DIR | -a)")
}

const NEED_PERF: [&str; 3] = ["events", "cgroup", "all"];

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Subject {
    /// Sample a process that is running, with all its threads and descendants
    #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,

    /// Sample all that runs in this cgroup and those below it
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,

    /// Sample all that runs on this machine
    #[arg(short, long)]
    all: bool,

    /// The program to run, with its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    seconds.ok_or("give a number of seconds, such as 10 or 0.5")
}

pub fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("give more than 0 seconds")
}

impl Sampling {
    pub fn options(&self, probes: Vec<Spec>) -> Result<Options> {
        let counted = CallScope { own_code: self.calls, modules: self.calls_in.clone() };
        // The runtime and the patcher would both change `execve`.
        let is_patched = !counted.is_empty() || !probes.is_empty();
        let counts_calls = !self.no_calls && !is_patched && !self.subject.command.is_empty();
        Ok(Options {
            target: self.subject.target(),
            method: self.method(),
            events: self.distinct_events(),
            frequency: self.frequency,
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            runtime: counts_calls.then(crate::runtime_files::for_preloading).transpose()?,
            counted,
            probes,
            debug_search: DebugSearch { folders: self.debug_folders.clone() },
        })
    }

    /// Empty unless a command is run.
    pub fn command(&self) -> &[OsString] {
        &self.subject.command
    }

    fn method(&self) -> Method {
        match self {
            Self { wall: true, .. } => Method::WallClock,
            Self { no_perf: true, .. } => Method::Ptrace,
            _ if self.events.is_empty() => Method::Best,
            _ => Method::Perf,
        }
    }

    fn distinct_events(&self) -> Vec<EventKind> {
        let mut events = Vec::from_iter(self.events.is_empty().then(EventKind::cpu_clock));
        for event in &self.events {
            if !events.contains(event) {
                events.push(event.clone());
            }
        }
        events
    }
}

impl Subject {
    fn target(&self) -> Target {
        match self {
            Self { pid: Some(pid), .. } => Target::Process(*pid),
            Self { cgroup: Some(folder), .. } => Target::Cgroup(folder.clone()),
            Self { all: true, .. } => Target::Machine,
            _ => Target::Command(self.command.clone()),
        }
    }
}

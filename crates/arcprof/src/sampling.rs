//! The options that say what to sample and how, shared by `record` and `top`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use arcprof_linux::procfs::kernel_setting;
use arcprof_probe::{KernelFiles, Spec};
use arcprof_record::perf::EventKind;
use arcprof_record::{CallScope, Method, Options, Target, Watched};
use arcprof_symbols::DebugSearch;

use crate::target::Subject;

#[derive(clap::Args)]
pub struct Sampling {
    /// Samples a second for each running thread [default: 999, or what the kernel allows]
    ///
    /// max is the kernel's limit, or 10,000 if that is less.
    #[arg(short = 'F', long, alias = "freq", value_name = "HZ|max", value_parser = frequency)]
    frequency: Option<u32>,

    /// Take a sample for each N events, or each N nanoseconds of a clock
    #[arg(short = 'c', long = "count", value_name = "N", conflicts_with = "frequency")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=i64::MAX as u64))]
    period: Option<u64>,

    /// What to sample, such as cycles, page-faults or sched:sched_switch; repeat for several [default: cpu-clock]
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
    #[arg(long, conflicts_with_all = NO_PROCESSES)]
    calls: bool,

    /// Count every call in the modules that this name or glob fits; repeat for several
    #[arg(long, value_name = "MODULE", conflicts_with_all = NO_PROCESSES)]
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

const NEED_PERF: [&str; 3] = ["events", "cgroup", "all"];
/// The targets that cannot be patched.
pub const NO_PROCESSES: [&str; 3] = ["tid", "cgroup", "all"];

/// Beyond this, copying and unwinding the stacks takes more time than the program gets.
const HIGHEST_USEFUL_RATE: u32 = 10_000;
const HIGHEST_RATE: u32 = 100_000;

fn frequency(text: &str) -> Result<u32, &'static str> {
    if text == "max" {
        let limit = kernel_setting("perf_event_max_sample_rate").and_then(|it| it.try_into().ok());
        return Ok(limit.unwrap_or(u32::MAX).clamp(1, HIGHEST_USEFUL_RATE));
    }
    let rate = text.parse().ok().filter(|rate| (1..=HIGHEST_RATE).contains(rate));
    rate.ok_or("give a number from 1 to 100000, or max")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    seconds.ok_or("give a number of seconds, such as 10 or 0.5")
}

pub fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("give more than 0 seconds")
}

impl Sampling {
    pub fn options(
        &self,
        probes: Vec<Spec>,
        probed_kernel: Option<KernelFiles>,
        watched: Watched,
    ) -> Result<Options> {
        let counted = CallScope { own_code: self.calls, modules: self.calls_in.clone() };
        // The runtime and the patcher would both change `execve`.
        let is_patched = !counted.is_empty()
            || (!probes.is_empty() && probed_kernel.is_none())
            || watched.is_any();
        let (target, events) = (self.subject.target(), self.distinct_events());
        let counts_calls = !self.no_calls && !is_patched && matches!(target, Target::Command(_));
        Ok(Options {
            target,
            side_command: self.subject.side_command().to_vec(),
            method: self.method(),
            frequency: self.frequency_for(&events)?,
            events,
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            runtime: counts_calls.then(crate::runtime_files::for_preloading).transpose()?,
            counted,
            probes,
            probed_kernel,
            watched,
            labels: Default::default(),
            debug_search: DebugSearch { folders: self.debug_folders.clone() },
        })
    }

    /// Whether the target is a command or processes, which can be patched.
    pub fn has_processes(&self) -> bool {
        matches!(self.subject.target(), Target::Command(_) | Target::Processes(_))
    }

    /// Empty unless a command is run.
    pub fn command(&self) -> &[OsString] {
        &self.subject.command
    }

    fn method(&self) -> Method {
        match self {
            Self { wall: true, no_perf: true, .. } => Method::WallClockByPtrace,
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
        events.into_iter().map(|event| event.with_period(self.period)).collect()
    }

    fn frequency_for(&self, events: &[EventKind]) -> Result<Option<u32>> {
        const SECOND_NS: u64 = 1_000_000_000;
        let Some(period) = self.period.filter(|_| events.iter().any(EventKind::is_clock)) else {
            return Ok(self.frequency);
        };
        let shortest = SECOND_NS / u64::from(HIGHEST_RATE);
        ensure!(
            (shortest..=SECOND_NS).contains(&period),
            "-c counts the nanoseconds of a clock, from {shortest} to {SECOND_NS}; give -c 1000000 \
             for a sample each millisecond, or name another event with -e"
        );
        Ok(Some(((SECOND_NS + period / 2) / period) as u32))
    }
}

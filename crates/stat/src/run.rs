//! Counts for one run of a command, or for one stretch of a target's time.

use std::collections::BTreeSet;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_linux::launch::raise_descriptor_limit;
use arcprof_linux::side_command::SideCommand;
use arcprof_linux::{procfs, signals};
use arcprof_record::Target;

use crate::accounting::Usage;
use crate::counter::Reading;
use crate::inherited::Inherited;
use crate::sources::{self, Source};
use crate::{Event, Options};

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The counts of one run or interval.
pub struct Measurement {
    /// One for each event.
    pub(crate) counts: Vec<Count>,
    pub(crate) elapsed: Duration,
    pub(crate) since_start: Duration,
    /// The user and system time of a command that has ended.
    pub(crate) cpu_times: Option<[Duration; 2]>,
    /// Why any event is not counted as it was asked for.
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    /// `None` if the event is not supported.
    pub reading: Option<Reading>,
    pub lacks_kernel: bool,
}

/// Gives `take` each run or each interval, for as long as it returns true. Returns the command's
/// status: its first failure, if it is repeated.
pub fn measure(
    options: &Options,
    take: &mut dyn FnMut(Measurement) -> bool,
) -> Result<Option<ExitStatus>> {
    let (inherited, mut status) = (Inherited::note(), None::<ExitStatus>);
    for index in (0..options.repeats).take_while(|_| signals::received().is_none()) {
        inherited.restore();
        let (mut run, mut repetition) = (Run::start(options)?, None);
        match index {
            0 => run.follow(take),
            _ => run.follow(&mut |counts| repetition.replace(counts).is_none()),
        }
        let has_target_ended = run.has_target_ended();
        // One that was cut short would lower the means.
        repetition.filter(|_| !has_target_ended && signals::received().is_none()).map(&mut *take);
        let ended = run.finish(has_target_ended);
        status = status.filter(|status| !status.success()).or(ended);
        if has_target_ended {
            break;
        }
    }
    Ok(status)
}

struct Run<'a> {
    options: &'a Options,
    command: Option<SideCommand>,
    /// The processes or threads that are counted. None for a cgroup or the machine.
    ids: Vec<u32>,
    sources: Vec<Source>,
    notes: Vec<String>,
    /// For each of `ids`, if any event needs it: at the last measurement, and as last seen.
    usage: Vec<(Usage, Usage)>,
    started: Instant,
    measured: Instant,
}

impl<'a> Run<'a> {
    fn start(options: &'a Options) -> Result<Self> {
        let pids = options.target.processes()?;
        let command = Some(&options.command).filter(|command| !command.is_empty());
        let command = command.map(|command| SideCommand::hold(command)).transpose()?;
        let child = command.as_ref().map(SideCommand::pid);
        signals::catch_endings(child);
        raise_descriptor_limit();
        let ids: Vec<u32> = match &options.target {
            Target::Command(_) => child.map(|pid| pid.as_raw() as u32).into_iter().collect(),
            Target::Processes(_) if options.inherits => procfs::eldest(&pids),
            Target::Threads(tids) => BTreeSet::from_iter(tids).into_iter().copied().collect(),
            _ => pids,
        };
        let (sources, notes) = sources::open(options, &ids)?;
        let (usage, now) = (Vec::new(), Instant::now());
        let mut run =
            Self { options, command, ids, sources, notes, usage, started: now, measured: now };
        if run.sources.iter().any(|source| matches!(source, Source::Accounting)) {
            let first =
                |&id| if run.is_command() { Some(Usage::at_start()) } else { run.usage_of(id) };
            run.usage =
                run.ids.iter().map(|id| first(id).unwrap_or_default()).map(|it| (it, it)).collect();
        }
        run.started = Instant::now();
        run.measured = run.started;
        for source in run.sources.iter().filter(|_| !run.is_command()) {
            if let Source::Counter(counter) = source {
                counter.enable()?;
            }
        }
        run.command.iter().try_for_each(SideCommand::release)?;
        Ok(run)
    }

    fn is_command(&self) -> bool {
        matches!(self.options.target, Target::Command(_))
    }

    fn usage_of(&self, id: u32) -> Option<Usage> {
        match (&self.options.target, self.command.as_ref().and_then(SideCommand::finished)) {
            (Target::Command(_), Some(finished)) => Some(Usage::of_child(&finished.usage)),
            (Target::Threads(_), _) => Usage::of_thread(id),
            _ => Usage::of_family(id),
        }
    }

    /// A process that ends takes its accounting with it, so that is read all along.
    fn update_usage(&mut self) {
        for index in 0..self.usage.len() {
            if let Some(now) = self.usage_of(self.ids[index]) {
                self.usage[index].1 = now;
            }
        }
    }

    fn has_target_ended(&self) -> bool {
        match self.options.target {
            Target::Processes(_) => self.ids.iter().all(|&pid| procfs::has_ended(pid)),
            Target::Threads(_) => self.ids.iter().all(|&tid| procfs::is_dead(tid)),
            _ => false,
        }
    }

    fn follow(&mut self, take: &mut dyn FnMut(Measurement) -> bool) {
        let [interval, end] =
            [self.options.interval, self.options.duration].map(|it| it.unwrap_or(Duration::MAX));
        let mut due = interval;
        loop {
            let longest =
                if self.is_command() { Duration::from_secs(3600) } else { CHECK_INTERVAL };
            let pause = due.min(end).saturating_sub(self.started.elapsed()).min(longest);
            let finished = match &mut self.command {
                Some(command) => command.wait(pause),
                None => {
                    std::thread::sleep(pause);
                    None
                }
            };
            self.update_usage();
            let now = self.started.elapsed();
            // A command gets the signal too, and decides for itself whether to end.
            let is_interrupted = !self.is_command() && signals::received().is_some();
            if finished.is_some() || now >= end || is_interrupted || self.has_target_ended() {
                take(self.measurement());
                return;
            }
            if now >= due {
                if !take(self.measurement()) {
                    return;
                }
                due = interval.saturating_mul(now.div_duration_f64(interval) as u32 + 1);
            }
        }
    }

    /// Since the last one.
    fn measurement(&mut self) -> Measurement {
        let finished =
            self.command.as_ref().and_then(SideCommand::finished).filter(|_| self.is_command());
        let now = finished.map_or_else(Instant::now, |finished| finished.at);
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.measured, now));
        let used =
            self.usage.iter_mut().map(|(before, now)| now.since(std::mem::replace(before, *now)));
        let used = used.reduce(Usage::plus).unwrap_or_default();
        let elapsed_ns = elapsed.as_nanos() as u64;
        let count = |(event, source): (&Event, &mut Source)| {
            let accounted = match (event, source) {
                (_, Source::Counter(counter)) => {
                    return Count {
                        reading: Some(counter.read()),
                        lacks_kernel: counter.lacks_kernel,
                    };
                }
                (Event::Elapsed, _) => Some((elapsed_ns, elapsed_ns)),
                (_, Source::Missing) => None,
                (Event::UserTime, _) => Some((used.user_ns, used.user_ns)),
                (Event::SystemTime, _) => Some((used.system_ns, used.system_ns)),
                (Event::Perf(kind), _) => used.count(kind).map(|count| (count, used.cpu_ns())),
            };
            let reading = accounted.map(|(count, time_ns)| Reading::exact(count, time_ns));
            Count { reading, lacks_kernel: false }
        };
        let whole = finished.map(|finished| Usage::of_child(&finished.usage));
        Measurement {
            counts: self.options.events.iter().zip(&mut self.sources).map(count).collect(),
            elapsed,
            since_start: now.saturating_duration_since(self.started),
            cpu_times: whole.map(|it| [it.user_ns, it.system_ns].map(Duration::from_nanos)),
            notes: std::mem::take(&mut self.notes),
        }
    }

    /// Waits for the command. One that only told for how long to count ends with the target.
    fn finish(mut self, has_target_ended: bool) -> Option<ExitStatus> {
        self.sources.clear();
        let mut command = self.command?;
        let is_cut = has_target_ended && command.terminate();
        command.wait(Duration::MAX).map(|finished| finished.status).filter(|_| !is_cut)
    }
}

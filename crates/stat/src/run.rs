//! Counts for one run of a command, or for one stretch of a target's time.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use arcprof_linux::launch::{find_program, gains_privileges, raise_descriptor_limit};
use arcprof_linux::side_command::SideCommand;
use arcprof_linux::{procfs, signals};
use arcprof_record::perf::EventKind;
use arcprof_record::{Target, open_cgroup};
use perf_event_open_sys::bindings::PERF_FLAG_PID_CGROUP;

use crate::Event;
use crate::accounting::Usage;
use crate::counter::{Counter, Manner, Place, Reading, is_forbidden, is_unsupported};
use crate::inherited::Inherited;

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Options {
    pub target: Target,
    /// The target, or else a command whose end ends the counting. It may be empty.
    pub command: Vec<OsString>,
    pub events: Vec<Event>,
    /// Whether the threads and processes that the target starts count too.
    pub inherits: bool,
    pub repeats: u32,
    pub interval: Option<Duration>,
    pub duration: Option<Duration>,
}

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

enum Source {
    Counter(Counter),
    Accounting,
    Missing,
}

/// Gives `take` each run or each interval, for as long as it returns true. Returns the command's
/// status: its first failure, if it is repeated.
pub fn measure(
    options: &Options,
    take: &mut dyn FnMut(Measurement) -> bool,
) -> Result<Option<ExitStatus>> {
    let (inherited, mut status) = (Inherited::note(), None::<ExitStatus>);
    for _ in (0..options.repeats).take_while(|_| signals::received().is_none()) {
        inherited.restore();
        let mut run = Run::start(options)?;
        run.follow(take);
        let has_target_ended = run.has_target_ended();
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
        let ids = match &options.target {
            Target::Command(_) => child.map(|pid| pid.as_raw() as u32).into_iter().collect(),
            Target::Processes(_) if options.inherits => procfs::eldest(&pids),
            Target::Threads(tids) => BTreeSet::from_iter(tids).into_iter().copied().collect(),
            _ => pids,
        };
        let ((sources, notes, usage), now) = (Default::default(), Instant::now());
        let mut run =
            Self { options, command, ids, sources, notes, usage, started: now, measured: now };
        run.open()?;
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

    /// Threads are listed once, before any has a counter: one that inherited a counter and got its
    /// own would count twice.
    fn places(&self, cgroup: Option<&File>) -> Vec<Place> {
        let on_cpus = |pid, flags| {
            procfs::online_cpus().into_iter().map(|cpu| Place { pid, cpu, flags }).collect()
        };
        match (&self.options.target, cgroup) {
            (_, Some(folder)) => on_cpus(folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
            (Target::Machine, _) => on_cpus(-1, 0),
            (Target::Processes(_), _) => {
                let own = std::process::id();
                let parents = self.ids.iter().filter(|_| self.options.inherits);
                let ours = procfs::descendants(own);
                let others = parents.flat_map(|&pid| procfs::descendants(pid));
                let others = others.filter(|pid| *pid != own && !ours.contains(pid));
                let pids = self.ids.iter().copied().chain(others);
                pids.flat_map(procfs::threads).map(Place::thread).collect()
            }
            _ => self.ids.iter().copied().map(Place::thread).collect(),
        }
    }

    fn open(&mut self) -> Result<()> {
        let Options { target, events, inherits, .. } = self.options;
        let cgroup =
            if let Target::Cgroup(path) = target { Some(open_cgroup(path)?) } else { None };
        let places = self.places(cgroup.as_ref());
        let inherits = *inherits && matches!(target, Target::Command(_) | Target::Processes(_));
        let manner = Manner { from_exec: self.is_command(), inherits };
        // The kernel takes the counters off a program that gains privileges, and they read 0.
        let is_privileged = match target {
            Target::Command(command) => gains_privileges(&find_program(Path::new(&command[0]))?),
            _ => false,
        };
        // The accounting knows no CPUs, and does not tell a process from its children.
        let has_accounting = inherits || matches!(target, Target::Threads(_));
        let fallback = || if has_accounting { Source::Accounting } else { Source::Missing };
        let (mut refused, mut refusal) = (Vec::new(), None);
        for event in events {
            let source = match event.kind() {
                None => fallback(),
                // A clock's counter runs in both modes, whatever it is told.
                Some(kind) if kind.is_clock() && (kind.is_user_only() || kind.is_kernel_only()) => {
                    fallback()
                }
                Some(_) if is_privileged => fallback(),
                Some(kind) => match Counter::open(kind, &places, manner) {
                    Ok(counter) => Source::Counter(counter),
                    Err(error) if is_forbidden(&error) && !self.ids.is_empty() => {
                        refused.push(kind.name());
                        refusal = Some(self.remedy(kind));
                        fallback()
                    }
                    Err(error) if is_unsupported(&error) && kind.needs_counter() => Source::Missing,
                    Err(error) => return Err(self.explain(kind, &error)),
                },
            };
            self.sources.push(source);
        }
        const ACCOUNTED: &str =
            "Any count shown for them is from the kernel's accounting of processes";
        if is_privileged {
            let note = "The program runs with privileges of its own, and so without perf events";
            self.notes.push(format!("{note}. {ACCOUNTED}; count it as root for the others."));
        }
        if let Some(remedy) = refusal {
            if !has_accounting {
                bail!("perf events were refused: {remedy}");
            }
            let refused = refused.join(", ");
            self.notes
                .push(format!("Perf events were refused for {refused}: {remedy}. {ACCOUNTED}."));
        }
        if self.sources.iter().any(|it| matches!(it, Source::Counter(it) if it.lacks_kernel)) {
            self.notes.push("Events with :u leave out the kernel, which takes root, CAP_PERFMON or kernel.perf_event_paranoid=1.".into());
        }
        Ok(())
    }

    fn remedy(&self, kind: &EventKind) -> String {
        let needed =
            if self.ids.is_empty() { 0 } else { 2 - i64::from(kind.happens_only_in_kernel()) };
        match procfs::kernel_setting("perf_event_paranoid") {
            Some(level) if level > needed && !nix::unistd::geteuid().is_root() => format!(
                "kernel.perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid={needed}`"
            ),
            _ if self.is_command() || self.ids.is_empty() => {
                "a sandbox forbids them; in a container, add the capability CAP_PERFMON".into()
            }
            _ => "the process is another user's, or a sandbox forbids them; run arcprof as root, with CAP_PERFMON".into(),
        }
    }

    fn explain(&self, kind: &EventKind, error: &io::Error) -> anyhow::Error {
        let remedy = match (error.raw_os_error(), &self.options.target) {
            _ if is_forbidden(error) => self.remedy(kind),
            (Some(libc::EMFILE), _) => "it takes a descriptor for each thread and event; raise `ulimit -Hn`".into(),
            (_, Target::Cgroup(_)) => {
                "name a folder of the cgroup2 hierarchy, or of the one with the perf_event controller".into()
            }
            _ => "try another event with -e".into(),
        };
        anyhow!("perf_event_open was refused for {}: {error}: {remedy}", kind.name())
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

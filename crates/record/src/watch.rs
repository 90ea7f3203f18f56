//! Gets hold of each kind of target.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use arcprof_collect::Collector;
use arcprof_intercept::Interception;
use arcprof_linux::launch::{HeldChild, find_program, gains_privileges};
use arcprof_linux::side_command::SideCommand;
use arcprof_linux::{procfs, signals};
use arcprof_patcher::{Holder, Patcher};
use arcprof_probe::live::{KernelRecording, Kprobes, RecordedProbes, Recording};
use arcprof_profile::Caveat;

use crate::calls::CallCounter;
use crate::choice::choose;
use crate::holding::Lender;
use crate::perf::Scope;
use crate::program::Program;
use crate::sampler::{NoSampler, Sampler, Totals};
use crate::{Method, Options, Target, open_cgroup};

pub(crate) struct Watch {
    pub sampler: Box<dyn Sampler>,
    pub program: Program,
    pub counter: Option<CallCounter>,
    pub patcher: Option<Patcher>,
    pub probes: Option<Box<dyn RecordedProbes>>,
    pub interception: Option<Interception>,
    pub side_command: Option<SideCommand>,
    held: Option<HeldChild>,
    /// At an `exec` that grants privileges, perf events are dropped, and ptrace withholds them.
    attaches_after_exec: bool,
}

impl Watch {
    /// Whether nothing but the sampler's buffers needs attention.
    pub fn is_only_sampled(&self) -> bool {
        self.patcher.is_none() && self.probes.is_none() && !self.sampler.holds_threads()
    }

    /// A command does not run until `release`. Notes for the user become the collector's caveats.
    pub fn prepare(options: &Options, collector: &mut Collector) -> Result<Self> {
        crate::calls::remove_abandoned_folders();
        let pids = options.target.processes()?;
        let eldest = procfs::eldest(&pids);
        // It is forked first, so that it inherits nothing that sampling changes.
        let side_command = Some(&options.side_command).filter(|it| !it.is_empty());
        let side_command = side_command.map(|it| SideCommand::hold(it)).transpose()?;
        let (program, counter, held, attaches_after_exec) = Default::default();
        let sampler = Box::new(NoSampler);
        let (search, is_attaching) =
            (&options.debug_search, !matches!(options.target, Target::Command(_)));
        let new_patcher = |probes| {
            let patcher =
                Patcher::new(options.counted.clone(), probes, search.clone(), is_attaching)?;
            Ok(patcher.watching(options.watched))
        };
        let needs_patcher = !options.counted.is_empty() || options.watched.is_any();
        let (patcher, probes) = match &options.probes[..] {
            specs @ [_, ..] if options.probed_kernel.is_none() => {
                let target = options.target.to_probe()?;
                let (patcher, probes) =
                    Recording::start(specs, &target, search, &|it| new_patcher(Some(it)))?;
                collector.call_frames = Some(Vec::new());
                (Some(patcher), Some(Box::new(probes) as _))
            }
            _ => (needs_patcher.then(|| new_patcher(None)).transpose()?, None),
        };
        patcher.iter().for_each(|patcher| patcher.explain_trampolines(&mut collector.images));
        let is_late = is_attaching || !options.delay.is_zero();
        let interception = patcher.as_ref().filter(|_| options.watched.is_any());
        let interception = interception
            .map(|it| Interception::start(it, options.watched, search, is_late))
            .transpose()?;
        let mut watch = Self {
            interception,
            sampler,
            program,
            counter,
            patcher,
            probes,
            side_command,
            held,
            attaches_after_exec,
        };
        match &options.target {
            Target::Command(command) => watch.hold(command, options, collector)?,
            Target::Processes(_) | Target::Threads(_) => {
                watch.program = match &options.target {
                    Target::Threads(tids) => Program::threads(tids),
                    _ => Program::processes(&pids),
                };
                watch.attach(&eldest, options, collector)?;
            }
            Target::Cgroup(path) => {
                watch.sample(Scope::Cgroup(&open_cgroup(path)?), options, collector)?
            }
            Target::Machine => watch.sample(Scope::Machine, options, collector)?,
        }
        let side_pid = watch.side_command.as_ref().map(SideCommand::pid);
        signals::catch_endings(watch.held.as_ref().map(HeldChild::pid).or(side_pid));
        if let Some(files) = &options.probed_kernel {
            let follow = |kprobes: &mut _| watch.follow_in_kernel(kprobes, &options.target);
            watch.probes =
                Some(Box::new(KernelRecording::start(&options.probes, files, search, follow)?));
            collector.call_frames = Some(Vec::new());
        }
        for pid in eldest {
            watch.with_patcher(collector, |patcher, holder| patcher.attach(pid, holder));
        }
        Ok(watch)
    }

    fn follow_in_kernel(&self, kprobes: &mut Kprobes, target: &Target) -> Result<()> {
        match (target, &self.held) {
            (_, Some(held)) => kprobes.watch_command(held.pid().as_raw() as u32, held.program()),
            (Target::Processes(_), _) => kprobes.watch_processes(&target.processes()?),
            (Target::Threads(tids), _) => kprobes.watch_threads(tids),
            (Target::Cgroup(path), _) => kprobes.watch(Scope::Cgroup(&open_cgroup(path)?)),
            _ => kprobes.watch(Scope::Machine),
        }
    }

    pub fn with_patcher(
        &mut self,
        collector: &mut Collector,
        work: impl FnOnce(&Patcher, &mut dyn Holder),
    ) {
        let Self { patcher: Some(patcher), sampler, program, .. } = self else { return };
        work(patcher, &mut Lender { sampler: sampler.as_mut(), collector, program });
    }

    /// Opens the window, and returns what the sampler has seen before it.
    pub fn begin(&mut self) -> Totals {
        self.counter.iter_mut().for_each(|counter| counter.set_origin(arcprof_linux::now_ns()));
        self.probes.iter_mut().for_each(|probes| probes.begin());
        self.interception.iter().for_each(Interception::begin);
        self.sampler.begin();
        self.sampler.totals()
    }

    pub fn release(&mut self, options: &Options, collector: &mut Collector) -> Result<()> {
        self.side_command.iter().try_for_each(SideCommand::release)?;
        let Some(held) = self.held.take() else { return Ok(()) };
        let name = held.program().display().to_string();
        let pid = held.release()?.as_raw() as u32;
        if !self.attaches_after_exec {
            return Ok(());
        }
        match self.sample(Scope::Thread(pid), options, collector) {
            Ok(()) if options.delay.is_zero() => self.sampler.begin(),
            Err(_) if !procfs::has_ended(pid) => {
                collector.run.warn(Caveat::Privileged { program: name })
            }
            _ => {}
        }
        Ok(())
    }

    fn hold(
        &mut self,
        command: &[OsString],
        options: &Options,
        collector: &mut Collector,
    ) -> Result<()> {
        let path = find_program(Path::new(command.first().context("no command was given")?))?;
        let runtime = options.runtime.as_ref();
        self.counter =
            runtime.map(|runtime| CallCounter::new(runtime, &path, command)).transpose()?;
        let variables = self.counter.as_ref().map(CallCounter::variables).unwrap_or_default();
        let pid = self.held.insert(HeldChild::new(command, &variables)?).pid().as_raw() as u32;
        self.program = Program::child(pid);

        self.attaches_after_exec = gains_privileges(&path);
        if !self.attaches_after_exec {
            self.sample(Scope::FromExec(pid), options, collector)?;
        } else if options.method == Method::Perf {
            // An event that cannot be had is an error before the program starts.
            choose(Scope::FromExec(pid), options, collector)?;
        }
        if let Some(patcher) = &self.patcher {
            patcher.follow_command(pid, &path);
        }
        if let Some(obstacle) = self.counter.as_ref().and_then(CallCounter::obstacle) {
            collector.run.warn(obstacle);
        }
        Ok(())
    }

    fn attach(&mut self, pids: &[u32], options: &Options, collector: &mut Collector) -> Result<()> {
        let (&first, others) = pids.split_first().context("no process was given")?;
        self.patcher.iter().for_each(|patcher| pids.iter().for_each(|&pid| patcher.prepare(pid)));
        self.probes.iter().try_for_each(|probes| probes.check())?;
        self.sample(Scope::Thread(first), options, collector)?;
        others.iter().try_for_each(|&pid| {
            let added = self.sampler.add_process(pid, collector);
            added.with_context(|| format!("cannot sample process {pid}"))
        })
    }

    fn sample(&mut self, scope: Scope, options: &Options, collector: &mut Collector) -> Result<()> {
        let note;
        (self.sampler, note) = choose(scope, options, collector)?;
        self.patcher.iter().for_each(|patcher| self.sampler.call_after_exec(patcher.after_exec()));
        collector.run.caveats.extend(note);
        Ok(())
    }
}

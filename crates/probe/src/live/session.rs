//! One run of `probe`, from starting or attaching to the summary.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use arcprof_collect::downloads;
use arcprof_linux::launch::{HeldChild, exit_code, raise_descriptor_limit};
use arcprof_linux::ptrace::{Exit, Follow, Tracee};
use arcprof_linux::signals::ChildAlarm;
use arcprof_linux::{guard, procfs, signals};
use arcprof_patcher::{Holder, Work, hold_untraced};
use arcprof_tracer::Tracer;
use nix::poll::{PollFd, PollFlags, poll};

use super::catalog::await_debug_files;
use super::conclusion::conclude;
use super::hit::Sink;
use super::prober::Prober;
use crate::live::options::{Options, Streams, Target, Warn};

/// The rings are read at least this often.
const POLL_MILLISECONDS: u8 = 10;
/// How often a process that is not our child is checked for its end.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

struct Session<'a> {
    tracer: Tracer,
    prober: Prober<'a>,
    warn: Warn,
    /// The command, or the processes that the user named.
    pids: Vec<u32>,
    is_attached: bool,
    /// Of the command, if another tracer than ours has seen it.
    exit: Option<Exit>,
    /// Why a process that had to be traced could not be.
    refusal: Option<anyhow::Error>,
}

/// Probes until the target ends or the time is up, or until a signal if it was attached to. Returns
/// the exit status.
pub fn run(options: &Options, Streams { hits, figures, sites, warn }: Streams) -> Result<u8> {
    let (pids, child) = match &options.target {
        Target::Command(command) => {
            guard::hold_command(command).map(|it| (vec![it.pid().as_raw() as u32], Some(it)))?
        }
        Target::Processes(ids) => {
            (procfs::running_processes(ids)?, guard::before_attaching().map(|()| None)?)
        }
        Target::Machine(_) => bail!("only the kernel can be probed in all processes; add --kernel"),
    };
    let arrivals = await_debug_files(options, &*warn);
    raise_descriptor_limit();
    let prober = Prober::new(options, hits, warn.clone())?;
    let tracer = Tracer::new(Follow { sets_traps: true, ..Follow::default() })?;
    let is_attached = child.is_none();
    let session = &mut Session {
        tracer,
        prober,
        warn: warn.clone(),
        pids,
        is_attached,
        exit: None,
        refusal: None,
    };
    let outcome = session.start(child).and_then(|()| session.follow(options.duration));
    session.finish();
    let reported = outcome.and_then(|()| session.report(options, figures, sites));
    session.wait_for_command(options.duration.is_some() && reported.is_ok());
    // Until we end, threads still stop for us.
    downloads::finish_while(&*warn, &mut || {
        if !session.tracer.poll(&mut ()).unwrap_or(false) {
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    let catalog = session.prober.placement.catalog.lock();
    catalog.warn_of_late_debug_files(arrivals);
    reported?;
    let status = session.exit().map_or(0, |exit| exit_code(exit.status));
    match catalog.failure(true) {
        Some(failure) if status == 0 => return Err(failure),
        Some(failure) => warn(&format!("{failure:#}")),
        None => {}
    }
    Ok(status)
}

impl Session<'_> {
    fn exit(&self) -> Option<Exit> {
        self.exit.or(self.tracer.root_exit()).filter(|_| !self.is_attached)
    }

    fn have_ended(&self) -> bool {
        self.pids.iter().all(|&pid| procfs::has_ended(pid))
    }

    fn start(&mut self, child: Option<HeldChild>) -> Result<()> {
        let (pids, placement) = (self.pids.clone(), self.prober.placement.clone());
        if let Some(child) = child {
            return self.tracer.launch(child);
        }
        match self.prober.patches.as_ref().map(|patches| patches.patcher.clone()) {
            Some(patcher) => {
                let eldest = procfs::eldest(&pids);
                eldest.iter().for_each(|&pid| patcher.prepare(pid));
                placement.catalog.lock().failure(false).map_or(Ok(()), Err)?;
                eldest.iter().for_each(|&pid| patcher.attach(pid, self));
            }
            None => pids.iter().for_each(|&pid| self.trace(pid)),
        }
        self.refusal.take().map_or(Ok(()), Err)?;
        let catalog = placement.catalog.lock();
        catalog.failure(false).map_or(Ok(()), Err)?;
        if let Some(missing) = catalog.failure(true) {
            (self.warn)(&format!("{missing:#}\nWaiting for a library or child that has it."));
        }
        let pids = Vec::from_iter(pids.iter().map(u32::to_string)).join(", ");
        (self.warn)(&format!("probing process {pids}; press Ctrl-C to stop"));
        Ok(())
    }

    /// Runs until the target ends, or until we must stop.
    fn follow(&mut self, duration: Option<Duration>) -> Result<()> {
        let (mut began, mut checked) = (Instant::now(), Instant::now());
        let alarm = self.prober.patches.is_some().then(ChildAlarm::new).transpose()?;
        while self.exit().is_none()
            && !(self.is_attached && signals::received().is_some())
            && !guard::is_abandoned()
            && duration.is_none_or(|duration| began.elapsed() < duration)
            && self.prober.hits.sink.printer.error.is_none()
        {
            if self.is_attached
                && (checked.elapsed() > CHECK_INTERVAL
                    || (alarm.is_none() && self.tracer.is_empty()))
            {
                if self.have_ended() || (alarm.is_none() && self.tracer.is_empty()) {
                    break;
                }
                checked = Instant::now();
            }
            let (turn, was_setting_probes) = (Instant::now(), self.is_setting_probes());
            match alarm {
                Some(alarm) => self.serve_patches(alarm)?,
                None => self.serve_tracer()?,
            }
            if was_setting_probes || self.is_setting_probes() {
                began += turn.elapsed();
            }
            self.prober.hits.sink.printer.flush_if_due();
        }
        self.prober.placement.take_failure().map_or(Ok(()), Err)
    }

    /// That time is no part of the duration, since the program waits meanwhile.
    fn is_setting_probes(&self) -> bool {
        let Prober { placement, patches, hits, .. } = &self.prober;
        let is_planning = || patches.as_ref().is_some_and(|it| it.patcher.is_planning());
        !placement.has_started() || (hits.counts.is_empty() && is_planning())
    }

    fn serve_patches(&mut self, alarm: ChildAlarm) -> Result<()> {
        let Some(patches) = &self.prober.patches else { return Ok(()) };
        let descriptors = [patches.rings.bell(), alarm.descriptor()];
        _ = poll(&mut descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN)), POLL_MILLISECONDS);
        let patcher = patches.patcher.clone();
        self.prober.catch_up();
        patcher.serve(self);
        patcher.forget_departed();
        alarm.take();
        self.tracer.poll(&mut self.prober).map(drop)
    }

    fn serve_tracer(&mut self) -> Result<()> {
        let Self { tracer, prober, .. } = self;
        if !prober.uprobes.as_ref().is_some_and(|uprobes| uprobes.is_active()) {
            tracer.wait(prober)?;
        } else if let (had_stops, Some(uprobes)) = (tracer.poll(prober)?, &mut prober.uprobes)
            && !uprobes.deliver(&mut prober.hits, false)
            && !had_stops
        {
            uprobes.sleep()?;
        }
        Ok(())
    }

    /// Removes every probe.
    fn finish(&mut self) {
        let has_started = self.prober.placement.has_started();
        let is_running = !self.is_attached && self.exit().is_none();
        if is_running
            && !has_started
            && !self.have_ended()
            && self.tracer.thread_of(self.pids[0]).is_some()
        {
            Tracee(self.pids[0]).send(libc::SIGKILL);
        }
        let Self { tracer, prober, .. } = self;
        let mut has_orphans = tracer.threads().any(|it| !procfs::is_dead(it.0));
        tracer
            .threads()
            .filter_map(|it| tracer.space_of(it))
            .for_each(|it| prober.set_semaphores(it, false));
        // A breakpoint may lie on a patch, so those go first.
        tracer.detach(prober);
        if let Some(patcher) = prober.patches.as_ref().map(|patches| patches.patcher.clone()) {
            prober.catch_up();
            has_orphans |= patcher.finish(self);
        }
        if has_orphans && self.have_ended() {
            (self.warn)("the process has ended; children that outlive it are no longer probed");
        }
        let prober = &mut self.prober;
        prober.catch_up();
        prober.uprobes.take().into_iter().for_each(|uprobes| uprobes.close(&mut prober.hits));
        prober.hits.finish();
        if (prober.placement.catalog.lock().is_complete() && has_started)
            || !prober.hits.counts.is_empty()
        {
            prober.hits.sink.printer.flush();
        }
    }

    fn report(
        &mut self,
        options: &Options,
        figures: &mut dyn FnMut(arcprof_profile::Profile) -> Result<()>,
        out: &mut dyn std::io::Write,
    ) -> Result<()> {
        let prober = &mut self.prober;
        let placement = prober.placement.clone();
        let catalog = placement.catalog.lock();
        let sites = catalog.actions.iter().enumerate().filter_map(|(number, action)| {
            action.site().map(|live| (&**live, prober.backends_of(number, live.image)))
        });
        let mut sites = Vec::from_iter(sites);
        sites.sort_by_key(|(live, _)| live.index);
        catalog.sites.iter().for_each(|site| prober.hits.sink.lose(site, 0));
        let summary = conclude(&mut prober.hits, &sites, options, out, &*self.warn)?;
        placement.unserved().iter().for_each(|note| (self.warn)(note));
        summary.map_or(Ok(()), figures)
    }

    fn wait_for_command(&mut self, says_so: bool) {
        if says_so && !self.is_attached && self.exit().is_none() && !guard::is_abandoned() {
            (self.warn)("probing has ended; waiting for the program to end too");
        }
        while !self.is_attached
            && self.exit().is_none()
            && !guard::is_abandoned()
            && self.tracer.wait(&mut ()).is_ok()
        {}
    }
}

impl Holder for Session<'_> {
    fn hold(&mut self, pid: u32, work: Work) -> Result<()> {
        if self.tracer.thread_of(pid).is_some() {
            return work(&mut self.tracer, &mut self.prober);
        }
        let (outcome, exit) = hold_untraced(pid, work);
        if let Some(exit) = exit.filter(|_| pid == self.pids[0]) {
            signals::forget_child();
            self.exit = Some(exit);
        }
        outcome
    }

    fn follow(&mut self, pid: u32) -> Result<()> {
        match self.tracer.thread_of(pid) {
            Some(_) => Ok(()),
            None => self.tracer.seize(pid, &mut ()),
        }
    }

    fn trace(&mut self, pid: u32) {
        let traced = match self.tracer.thread_of(pid) {
            Some(thread) => self.prober.arm_all(&self.tracer, thread),
            None => self.tracer.seize(pid, &mut self.prober),
        };
        match traced {
            Err(_) if procfs::has_ended(pid) => {}
            Err(refusal)
                if self.pids.contains(&pid) && self.is_attached && self.refusal.is_none() =>
            {
                self.refusal = Some(refusal.context(format!("cannot trace process {pid}")))
            }
            Err(refusal) => {
                (self.warn)(&format!("process {pid} has sites that are not probed: {refusal:#}"))
            }
            Ok(()) => {}
        }
    }
}

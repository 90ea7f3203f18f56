//! One stretch of observation: of a command, a process, a cgroup or the machine.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_collect::{Batch, Collector, ThisMachine};
use arcprof_linux::procfs::{has_ended, online_cpus, release_roots};
use arcprof_linux::{now_ns, signals};
use arcprof_patcher::Patcher;
use arcprof_profile::{Caveat, Ending, Run, Uncounted, signal_name};

use crate::chosen_threads::ChosenThreads;
use crate::sampler::Totals;
use crate::watch::Watch;
use crate::{Options, Target};

/// Files are opened at most this long after they are mapped, while new ones keep coming.
const SHORT_WAIT: Duration = Duration::from_millis(10);
/// Otherwise a few samples may gather, since waking up costs more than unwinding one.
const PERIODS_IN_A_LONG_WAIT: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// The files of a container that has ended stay within reach for its last samples.
const GRACE_FOR_CONTAINERS: Duration = Duration::from_secs(2);

/// With ptrace, the program is traced until the thread that started the session ends, and halts
/// at each signal, fork and exec until the next `pump` or `linger`.
pub struct Session {
    /// The caveats that the user was told at the start.
    pub(crate) said: Vec<Caveat>,
    watch: Watch,
    collector: Collector,
    chosen_threads: Option<ChosenThreads>,
    /// The target ended first, so we have ended the side command.
    is_side_command_cut: bool,
    window: Window,
    /// Otherwise, what is known only of the whole run does not belong to the last profile.
    is_one_profile: bool,
    started: Instant,
    delay: Duration,
    duration: Option<Duration>,
    long_wait: Duration,
}

/// The time in which samples and calls count.
#[derive(Clone, Copy)]
enum Window {
    Ahead,
    Open { since: Instant, before: Totals },
    Closed,
}

/// What ends with a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    Batch,
    /// One of the profiles of `record --every`.
    Window,
    Recording,
}

impl Session {
    /// Whatever can fail does so before the program starts. `say` gets notes for the user.
    pub fn start(options: &Options, say: &dyn Fn(&str)) -> Result<Self> {
        let mut collector =
            Collector::new(options.metrics(), Box::new(ThisMachine), options.debug_search.clone());
        collector.run.command = options.title();
        collector.run.scopes.insert(options.scope());
        collector.run.uncounted = match options.target {
            _ if !options.counted.is_empty() => None,
            _ if options.watched.is_any() => Some(Uncounted::NoHooks),
            _ if !options.probes.is_empty() && options.probed_kernel.is_none() => {
                Some(Uncounted::NoHooks)
            }
            Target::Command(_) => options.runtime.is_none().then_some(Uncounted::TurnedOff),
            _ => Some(Uncounted::Attached),
        };
        let mut watch = Watch::prepare(options, &mut collector)?;
        let started = Instant::now();
        arcprof_collect::note_start(&mut collector.run);
        let mut window = Window::Ahead;
        if options.delay.is_zero() {
            collector.origin_ns = Some(now_ns());
            window = Window::Open { since: started, before: watch.begin() };
        }
        let before = collector.run.caveats.len();
        collector.run.caveats.iter().for_each(|note| say(&note.to_string()));
        watch.release(options, &mut collector)?;
        let said = collector.run.caveats.clone();
        said[before..].iter().for_each(|note| say(&note.to_string()));
        let Options { delay, duration, .. } = *options;
        let chosen_threads = match &options.target {
            Target::Threads(tids) => Some(ChosenThreads::new(tids)),
            _ => None,
        };
        let is_side_command_cut = false;
        let period = Duration::from_secs(1) / options.frequency();
        Ok(Self {
            said,
            watch,
            collector,
            chosen_threads,
            is_side_command_cut,
            window,
            is_one_profile: true,
            started,
            delay,
            duration,
            long_wait: (PERIODS_IN_A_LONG_WAIT * period).clamp(SHORT_WAIT, LONGEST_WAIT),
        })
    }

    /// Waits briefly and collects what has happened. Returns whether there is more to come.
    pub fn pump(&mut self) -> bool {
        let is_calm = self.watch.is_only_sampled() && !self.collector.images.has_news();
        self.linger(self.time_left().min(if is_calm { self.long_wait } else { SHORT_WAIT }));
        let Watch { program, side_command, .. } = &mut self.watch;
        let has_ended = program.has_ended || side_command.iter().any(|it| it.finished().is_some());
        // A command gets the signal too, and decides for itself whether to end.
        if has_ended || (!program.is_child && signals::received().is_some()) {
            if let Some(command) = side_command {
                self.is_side_command_cut |= program.has_ended && command.terminate();
                command.wait(SHORT_WAIT);
            }
            return false;
        }
        if !self.time_left().is_zero() {
            return true;
        }
        let is_ahead = matches!(self.window, Window::Ahead);
        if is_ahead {
            self.collect_calls(false);
            self.collector.batch.arcs.clear();
            self.collector.run.lost_calls = 0;
            arcprof_collect::note_start(&mut self.collector.run);
            self.collector.origin_ns = Some(now_ns());
            self.window = Window::Open { since: Instant::now(), before: self.watch.begin() };
        }
        is_ahead
    }

    /// Of the command, once it has ended.
    pub fn status(&self) -> Option<ExitStatus> {
        let side_command = self.watch.side_command.as_ref().filter(|_| !self.is_side_command_cut);
        let own = self.watch.program.exit.map(|exit| exit.status);
        own.or_else(|| Some(side_command?.finished()?.status))
    }

    /// Whether there is a command, and it has not ended.
    pub fn has_running_command(&self) -> bool {
        let Watch { program, side_command, .. } = &self.watch;
        (program.is_child && !program.has_ended)
            || side_command.iter().any(|it| it.finished().is_none())
    }

    /// Whether threads are traced, which need `linger` to be called after the last batch.
    pub fn holds_threads(&self) -> bool {
        self.watch.sampler.holds_threads()
    }

    /// After the last batch, lets the program run on for a moment, and notices its end.
    pub fn linger(&mut self, longest: Duration) {
        self.watch.sampler.pump(&mut self.collector, &mut self.watch.program, longest);
        self.watch.side_command.iter_mut().for_each(|command| _ = command.wait(Duration::ZERO));
        // The ptrace sampler notices only the end of a process.
        if self.watch.program.is_thread {
            self.watch.program.check();
        }
        self.watch.with_patcher(&mut self.collector, Patcher::serve);
        if matches!(self.window, Window::Ahead | Window::Open { .. }) {
            self.collector.images.code_lists.look_if_due();
        }
        if let Some(probes) = &mut self.watch.probes {
            probes.add_samples(&mut self.collector, self.watch.sampler.horizon_ns());
        }
    }

    pub fn take_batch(&mut self) -> Batch {
        self.complete_batch(Closing::Batch);
        self.collector.take_batch()
    }

    /// For how long samples and calls have counted.
    pub(crate) fn recorded(&self) -> Duration {
        match self.window {
            Window::Open { since, .. } => since.elapsed(),
            Window::Ahead | Window::Closed => Duration::ZERO,
        }
    }

    /// For a recording with a profile for each stretch of time. The figures are those since the start.
    pub(crate) fn take_last_batch_of_window(&mut self) -> Batch {
        self.is_one_profile = false;
        self.complete_batch(Closing::Window);
        let mut batch = self.collector.take_batch();
        batch.run.set_ending(Ending::DurationOver);
        self.warn_of_gaps(&mut batch.run);
        self.collector.run.caveats.retain(|caveat| *caveat != Caveat::Throttled);
        batch
    }

    /// Just after a batch is taken.
    pub(crate) fn forget_the_past(&mut self) {
        self.collector.forget_the_past();
        release_roots(self.collector.running(), GRACE_FOR_CONTAINERS);
    }

    fn complete_batch(&mut self, closing: Closing) {
        let is_last = closing == Closing::Recording;
        let Window::Open { since, before } = self.window else { return };
        self.watch.sampler.flush(&mut self.collector, is_last);
        let totals = self.watch.sampler.totals();
        let sampled = totals.cpu_ns.map(|now| now.saturating_sub(before.cpu_ns.unwrap_or(0)));
        // The first misses a program that the kernel stopped sampling; the second, orphans.
        let reaped =
            self.watch.program.exit.filter(|_| self.delay.is_zero() && self.is_one_profile);
        let cpu_ns = sampled.max(reaped.map(|exit| exit.cpu_ns));
        let run = &mut self.collector.run;
        run.cpu_ns = cpu_ns;
        run.lost_samples = totals.lost.saturating_sub(before.lost);
        run.wall_ns = since.elapsed().as_nanos() as u64;

        let rest = (closing != Closing::Batch).then(|| self.collector.owner_of_the_rest());
        // The threads' records end a moment before the total was read, and the next window gets the rest.
        let unread_ns = match closing {
            Closing::Window => {
                now_ns().saturating_sub(self.watch.sampler.horizon_ns())
                    * online_cpus().len() as u64
            }
            Closing::Batch | Closing::Recording => 0,
        };
        let cpu_ns = cpu_ns.unwrap_or(0).saturating_sub(unread_ns);
        self.collector.add_unsampled(cpu_ns, rest);
        if let (Closing::Window, Some(unsampled)) = (closing, &mut self.collector.unsampled) {
            unsampled.end_window(cpu_ns);
        }
        self.chosen_threads.iter_mut().for_each(|threads| threads.keep(&mut self.collector));
        self.collect_calls(true);
        self.watch.interception.iter_mut().for_each(|it| it.collect(&mut self.collector, is_last));
        if let Some(probes) = &mut self.watch.probes {
            probes.collect(&mut self.collector, self.watch.sampler.horizon_ns(), is_last);
        }
    }

    /// Fails if the program was stopped before it began, since a specification has no site.
    pub fn check_probes(&self) -> Result<()> {
        self.watch.probes.iter().try_for_each(|probes| probes.check_start())
    }

    /// Whether a specification has found no site.
    pub fn lacks_probes(&self) -> bool {
        self.watch.probes.as_ref().is_some_and(|probes| !probes.is_complete())
    }

    /// The batch that ends the recording, with the caveats that only the whole run can give.
    pub fn take_last_batch(&mut self) -> Batch {
        self.watch.with_patcher(&mut self.collector, |patcher, holder| _ = patcher.finish(holder));
        self.complete_batch(Closing::Recording);
        self.collector.images.code_lists.close(|_| true);
        let mut batch = self.collector.take_batch();
        batch.run.set_ending(self.ending());
        self.watch.sampler.end(&mut self.watch.program);
        if matches!(std::mem::replace(&mut self.window, Window::Closed), Window::Ahead) {
            batch.run.warn(Caveat::EndedBeforeDelay);
        } else {
            self.warn_of_gaps(&mut batch.run);
        }
        batch
    }

    fn ending(&self) -> Ending {
        match self.status() {
            _ if signals::received().is_some() => Ending::Interrupted,
            Some(status) => status.into(),
            None if self.watch.program.has_ended => Ending::ProcessGone,
            None if self.time_left().is_zero() => Ending::DurationOver,
            None => Ending::Unfinished,
        }
    }

    /// Until the window opens or closes.
    fn time_left(&self) -> Duration {
        let edge = match self.window {
            Window::Ahead => self.delay,
            Window::Open { .. } => {
                self.delay.saturating_add(self.duration.unwrap_or(Duration::MAX))
            }
            Window::Closed => Duration::ZERO,
        };
        edge.saturating_sub(self.started.elapsed())
    }

    fn collect_calls(&mut self, is_wanted: bool) {
        if let Some(patcher) = &mut self.watch.patcher {
            self.watch.sampler.catch_up(&mut self.collector);
            patcher.collect(&mut self.collector, is_wanted);
        }
        if let Some(counter) = &mut self.watch.counter {
            // The calls must be tied to the same images each time.
            self.watch.sampler.catch_up(&mut self.collector);
            counter.collect(&mut self.collector);
        }
    }

    fn warn_of_gaps(&self, run: &mut Run) {
        let Watch { sampler, program, counter, patcher, probes, .. } = &self.watch;
        sampler.warn_of_gaps(run, self.collector.unsampled.as_ref().map_or(0, |it| it.found_ns));
        probes.iter().for_each(|probes| probes.warn_of_gaps(run));
        self.watch.interception.iter().for_each(|it| it.warn_of_gaps(run));
        if let Some(counter) = counter {
            counter.warn_of_uncounted(&self.collector, run, matches!(self.window, Window::Closed));
        } else if let Some(patcher) = patcher {
            patcher.warn_of_gaps(run);
        } else if !program.is_child
            && !self.collector.uncounted_images(&Default::default()).is_empty()
        {
            run.warn(Caveat::CallsNeedCommand);
        }
        let Some(exit) = program.exit else { return };
        // The record of an exit may have been lost.
        if self.collector.running().any(|pid| Some(pid) != program.pid && !has_ended(pid)) {
            run.warn(Caveat::ProcessesLeft);
            run.unmeasured.insert("the processes that outlived the command".into());
        }
        if let Some(signal) = exit.status.signal() {
            run.warn(Caveat::Killed { signal: signal_name(signal as u8) });
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.watch.with_patcher(&mut self.collector, |patcher, holder| _ = patcher.finish(holder));
        self.watch.sampler.end(&mut self.watch.program);
    }
}

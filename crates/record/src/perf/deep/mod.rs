//! Whole stacks for the processes whose stacks the kernel's copy does not hold.
//!
//! Such a process is traced. Each of its threads gets a timer whose samples send it a signal, so
//! it stops at the very instruction of a sample, or on its return from the kernel. Its stack is
//! then read from its memory, and the signal is dropped. The thread's other samples are left out.

mod load;
mod need;
mod threads;
mod timer;

use std::os::fd::BorrowedFd;

use anyhow::{Result, ensure};
use arcprof_collect::{Collector, Task};
use arcprof_linux::perf::bindings::perf_event_attr;
use arcprof_linux::procfs::{self, Status};
use arcprof_linux::ptrace::{Follow, Tracee};
use arcprof_linux::signals::ChildAlarm;
use arcprof_linux::{now_ns, thread_cpu_ns};
use arcprof_patcher::{AfterExec, Work};
use arcprof_tracer::{Tracer, can_join_unnoticed};
use rustc_hash::FxHashMap;

use crate::program::Program;
use crate::sampler::settle;
use load::Load;
pub(super) use need::Need;
use threads::{Threads, bears_signal};
use timer::{MOST_UNANSWERED, SIGNAL};

const READING_INTERVAL_NS: u64 = 10_000_000;
/// The first wait before a process that could not be traced is tried again. It doubles.
const FIRST_RETRY_NS: u64 = 2_000_000;
/// The other threads of a large process get their timers when they have cuts of their own.
const MOST_AT_ONCE: usize = 16;

pub(super) struct DeepStacks {
    /// Made when it is first needed.
    tracer: Option<(Tracer, ChildAlarm)>,
    threads: Threads,
    /// For each process that could not be traced: when it was last tried, and how long to wait.
    refused: FxHashMap<u32, (u64, u64)>,
    next_reading_ns: u64,
    /// When stops were last answered, or a process was seized.
    own_cpu_ns: u64,
    /// Why one of them could not.
    pub refusal: Option<String>,
}

impl DeepStacks {
    /// `clock` is the event of that metric.
    pub fn new(clock: perf_event_attr, metric: usize, period_ns: u64) -> Self {
        let (all, covered, unprepared, origin_ns, after_exec, samples) = Default::default();
        let threads = Threads {
            all,
            covered,
            unprepared,
            clock,
            metric,
            load: Load::new(period_ns),
            origin_ns,
            after_exec,
            samples,
        };
        let (tracer, refused, next_reading_ns, own_cpu_ns, refusal) = Default::default();
        Self { tracer, threads, refused, next_reading_ns, own_cpu_ns, refusal }
    }

    pub fn begin(&mut self, origin_ns: u64) {
        self.threads.origin_ns = Some(origin_ns);
    }

    pub fn samples(&self) -> u64 {
        self.threads.samples
    }

    pub fn metric(&self) -> usize {
        self.threads.metric
    }

    /// Whether the thread's samples of that time come from here.
    pub fn covers(&self, tid: u32, time_ns: u64) -> bool {
        self.threads.covered.get(&tid).is_some_and(|times| times.contains(&time_ns))
    }

    /// The threads that have a timer, each with its start.
    pub fn timed_threads(&self) -> impl Iterator<Item = (u32, u64)> {
        let current = self.threads.covered.iter().filter(|(_, times)| times.end == u64::MAX);
        current.map(|(&tid, times)| (tid, times.start))
    }

    pub fn forget(&mut self, tid: u32) {
        self.refused.remove(&tid);
        if self.threads.covered.get(&tid).is_some_and(|times| times.end != u64::MAX) {
            self.threads.covered.remove(&tid);
        }
    }

    /// Readable when a thread has stopped.
    pub fn alarm(&self) -> Option<BorrowedFd<'static>> {
        self.tracer.as_ref().map(|(_, alarm)| alarm.descriptor())
    }

    pub fn holds_threads(&self) -> bool {
        self.tracer.as_ref().is_some_and(|(tracer, _)| !tracer.is_empty())
    }

    pub fn call_after_exec(&mut self, work: AfterExec) {
        self.threads.after_exec = Some(work);
    }

    /// Has the thread stop for its samples from now on, if that can be done.
    pub fn add(&mut self, task: Task, program: &Program) {
        let is_resting = |&(tried_ns, wait_ns): &(u64, u64)| now_ns() < tried_ns + wait_ns;
        if self.threads.origin_ns.is_none()
            || self.covers(task.tid, now_ns())
            || self.refused.get(&task.pid).is_some_and(is_resting)
        {
            return;
        }
        if let Err(cause) = self.try_add(task, program)
            && !procfs::is_dead(task.tid)
        {
            log::debug!("process {} is not stopped for its deep stacks: {cause:#}", task.pid);
            let wait_ns = self.refused.get(&task.pid).map_or(FIRST_RETRY_NS, |(_, last)| 2 * last);
            self.refused.insert(task.pid, (now_ns(), wait_ns));
            self.refusal = Some(format!("{cause:#}"));
        }
    }

    fn try_add(&mut self, task: Task, program: &Program) -> Result<()> {
        let mut chosen = vec![task.tid];
        if !self.threads.all.contains_key(&task.tid) {
            self.seize(task.pid, program)?;
            self.threads.unprepared.insert(task.pid);
            chosen.extend(procfs::threads(task.pid).take(MOST_AT_ONCE));
        }
        if bears_signal(task.tid) {
            self.threads.unprepared.remove(&task.pid);
            chosen.into_iter().for_each(|tid| self.threads.start_timer(tid));
            ensure!(self.covers(task.tid, now_ns()), "its thread can get no timer");
        } else {
            ensure!(
                self.threads.unprepared.contains(&task.pid),
                "its seccomp filter is in the way"
            );
            Tracee(task.tid).interrupt()?;
        }
        Ok(())
    }

    fn seize(&mut self, pid: u32, program: &Program) -> Result<()> {
        ensure!(can_join_unnoticed(pid), "tracing would disturb it");
        // A signal that finds no room in the queue becomes a SIGIO.
        let room = Status::of(pid).and_then(|status| {
            let (queued, most) = status.field("SigQ").split_once('/')?;
            most.parse::<u64>().ok()?.checked_sub(queued.parse().ok()?)
        });
        ensure!(room > Some(2 * u64::from(MOST_UNANSWERED)), "its `ulimit -i` is too low");
        if self.tracer.is_none() {
            let follow = Follow { exit: true, wake_signal: Some(SIGNAL), ..Follow::default() };
            let mut tracer = Tracer::new(follow)?;
            if let Some(child) = program.pid.filter(|_| program.is_child) {
                tracer.set_root(child, self.threads.after_exec.is_some());
            }
            self.tracer = Some((tracer, ChildAlarm::new()?));
        }
        let (tracer, _) = self.tracer.as_mut().expect("it was just made");
        ensure!(tracer.thread_of(pid).is_none(), "it is being let go");
        tracer.seize(pid, &mut self.threads.client(None))?;
        self.own_cpu_ns = thread_cpu_ns();
        log::debug!("process {pid} has stacks that outgrow the copy; stopping it for its samples");
        Ok(())
    }

    /// Notes which threads have stopped. The collector must then hear of their mappings.
    pub fn take_stops(&mut self) {
        if let Some((tracer, alarm)) = &mut self.tracer {
            tracer.end_overdue_waits();
            alarm.take();
            tracer.reap_all();
        }
    }

    /// Samples the threads that `take_stops` has found, and lets them go on.
    pub fn answer_stops(&mut self, mut collector: Option<&mut Collector>, program: &mut Program) {
        let Some((tracer, _)) = &mut self.tracer else { return };
        let samples = self.threads.samples;
        _ = tracer.handle_reaped(&mut self.threads.client(collector.as_deref_mut()));
        // Waking up is much of the cost.
        let before_ns = std::mem::replace(&mut self.own_cpu_ns, thread_cpu_ns());
        self.threads.load.add(
            self.threads.samples - samples,
            self.own_cpu_ns - before_ns,
            now_ns(),
        );
        if let Some(exit) = tracer.root_exit().filter(|_| program.is_child) {
            program.ended(exit);
        }
        if let Some(collector) = collector.filter(|_| now_ns() >= self.next_reading_ns) {
            self.next_reading_ns = now_ns() + READING_INTERVAL_NS;
            self.threads.read_timers(collector);
        }
    }

    /// The timers rest meanwhile, since their signals would be taken for the program's.
    pub fn lend_tracer(&mut self, pid: u32, to: &mut Collector, work: Work) -> Option<Result<()>> {
        let (tracer, _) = self.tracer.as_mut()?;
        tracer.thread_of(pid)?;
        let timed = self.threads.stop_all_timers(Some(to));
        let outcome = work(tracer, &mut self.threads.client(Some(to)));
        timed.into_iter().for_each(|tid| self.threads.start_timer(tid));
        Some(outcome)
    }

    /// Leaves no thread with a signal of ours ahead of it, or in a call that we have changed.
    pub fn end(&mut self, program: &mut Program) {
        let mut timed = self.threads.stop_all_timers(None);
        self.threads.origin_ns = None;
        self.threads.unprepared.clear();
        let Some((tracer, alarm)) = &mut self.tracer else { return };
        tracer.let_go();
        settle(*alarm, || {
            timed.retain(|&tid| Tracee(tid).has_pending(SIGNAL));
            self.take_stops();
            self.answer_stops(None, program);
            timed.is_empty() && self.tracer.iter().all(|(tracer, _)| tracer.is_settled())
        });
    }
}

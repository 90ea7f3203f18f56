//! Sampling with ptrace, which takes no privilege and also finds where threads wait.
//!
//! At each tick, /proc tells which threads run. Only those are stopped, for as long as it takes to
//! unwind them, and each sample weighs the CPU time that its thread has used since the last one.

mod activity;
mod ledger;
mod memory;
mod sampling;
mod stops;
#[cfg_attr(not(target_arch = "x86_64"), path = "syscalls_elsewhere.rs")]
mod syscalls;

use std::time::Duration;

use anyhow::Result;
use arcprof_profile::Run;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::procfs::Status;
use crate::program::Program;
use crate::ptrace::{Follow, seize_process};
use crate::sampler::{Sampler, Totals, now_ns, sleep_until_readable};
use crate::signals::ChildAlarm;
use crate::{Collector, Method, Options, Task};
use memory::Process;
use sampling::{Context, Thread};

/// How long threads that were asked to stop get to do so, when sampling ends.
const LONGEST_SETTLING_NS: u64 = 500_000_000;

const FOLLOW: Follow = Follow { exit: true, dies_with_us: false };

/// Too few to tell the rate by.
const FEW_TICKS: u64 = 100;

pub(crate) struct Tracer {
    threads: FxHashMap<u32, Thread>,
    processes: FxHashMap<u32, Process>,
    alarm: ChildAlarm,
    period_ns: u64,
    samples_waits: bool,
    /// When sampling began, while it lasts.
    origin_ns: Option<u64>,
    next_tick_ns: u64,
    ticks: u64,
    /// The CPU time of the threads that are gone.
    retired_ns: u64,
}

impl Tracer {
    /// Follows every thread of the process, and all that they start, without stopping any.
    pub fn attach(pid: u32, options: &Options, collector: &mut Collector) -> Result<Self> {
        let mut tracer = Self {
            threads: Default::default(),
            processes: Default::default(),
            alarm: ChildAlarm::new()?,
            period_ns: 1_000_000_000 / u64::from(options.frequency),
            samples_waits: options.method == Method::WallClock,
            origin_ns: None,
            next_tick_ns: 0,
            ticks: 0,
            retired_ns: 0,
        };
        seize_process(pid, FOLLOW, |tracee| tracer.adopt(tracee.0, collector))?;
        Ok(tracer)
    }

    /// Starts to keep track of a thread that is traced already.
    fn adopt(&mut self, tid: u32, collector: &mut Collector) {
        let Some(status) = Status::of(tid) else { return };
        let task = Task { pid: status.pid().unwrap_or(tid), tid };
        let process = self.processes.entry(task.pid).or_insert_with(|| {
            let leader = Task { tid: task.pid, ..task };
            collector
                .executed(leader, Status::of(task.pid).as_ref().unwrap_or(&status).field("Name"));
            Process::new(task)
        });
        process.thread_count += 1;
        collector.named(task, status.field("Name"));
        let thread = Thread::new(task, &status);
        if !thread.is_readable() {
            collector.run.warn("Some threads could not be sampled, for want of their files in /proc; try raising `ulimit -Hn`.");
        }
        self.threads.insert(tid, thread);
    }

    fn retire(&mut self, tid: u32) -> Option<Task> {
        let thread = self.threads.remove(&tid)?;
        self.retired_ns += thread.cpu_ns();
        let process = self.processes.get_mut(&thread.task.pid)?;
        process.thread_count -= 1;
        if process.thread_count == 0 {
            self.processes.remove(&thread.task.pid);
        }
        Some(thread.task)
    }

    fn tick(&mut self, origin_ns: u64, collector: &mut Collector) {
        let started = now_ns();
        self.ticks += 1;
        for thread in self.threads.values_mut() {
            if let Some(process) = self.processes.get_mut(&thread.task.pid) {
                let (period_ns, waits) = (self.period_ns, self.samples_waits);
                thread.look(
                    &mut Context { process, collector, origin_ns, period_ns, waits },
                    started,
                );
            }
        }
        // With very many threads the ticks come less often, so as not to take a whole CPU.
        let earliest = 2 * now_ns() - started;
        self.next_tick_ns += self.period_ns;
        if self.next_tick_ns < earliest {
            self.next_tick_ns = earliest.max(started + self.period_ns);
        }
    }

    /// Sleeps until a thread stops or `deadline_ns` comes, and deals with the threads that stopped.
    fn serve(
        &mut self,
        mut collector: Option<&mut Collector>,
        program: &mut Program,
        deadline_ns: u64,
    ) {
        let left = Duration::from_nanos(deadline_ns.saturating_sub(now_ns()));
        sleep_until_readable([self.alarm.descriptor()].into_iter(), left);
        if !self.alarm.take() {
            return;
        }
        // All are taken first, or threads that stop again at once would starve the others.
        let events: Vec<_> = std::iter::from_fn(|| program.next_event(None)).collect();
        for (tracee, event) in events {
            self.handle(tracee, event, collector.as_deref_mut());
        }
    }
}

impl Sampler for Tracer {
    fn begin(&mut self) {
        self.threads.values_mut().for_each(Thread::begin);
        self.origin_ns = Some(now_ns());
        self.next_tick_ns = now_ns() + self.period_ns;
    }

    fn pump(&mut self, collector: &mut Collector, program: &mut Program, longest: Duration) {
        let deadline = now_ns() + longest.as_nanos() as u64;
        loop {
            let tick = self.origin_ns.map_or(deadline, |_| self.next_tick_ns);
            self.serve(Some(collector), program, tick.min(deadline));
            if let Some(origin) = self.origin_ns.filter(|_| now_ns() >= tick) {
                self.tick(origin, collector);
            }
            if now_ns() >= deadline || (program.has_ended && self.origin_ns.is_some()) {
                return;
            }
        }
    }

    /// Leaves no thread with a stop ahead of it, or in a system call that we have changed. The
    /// kernel lets all go when our thread ends; detaching them sooner would wake those that wait.
    fn end(&mut self, program: &mut Program) {
        self.origin_ns = None;
        self.threads.values_mut().for_each(Thread::leave_alone);
        let deadline = now_ns() + LONGEST_SETTLING_NS;
        while now_ns() < deadline && self.threads.values().any(Thread::is_unsettled) {
            self.serve(None, program, deadline);
        }
    }

    fn totals(&self) -> Totals {
        let cpu_ns = self.retired_ns + self.threads.values().map(Thread::cpu_ns).sum::<u64>();
        Totals { cpu_ns: Some(cpu_ns), lost: 0 }
    }

    fn catch_up(&mut self, collector: &mut Collector) {
        let mut done = FxHashSet::default();
        for task in self.threads.values().map(|thread| thread.task) {
            if let Some(process) =
                self.processes.get_mut(&task.pid).filter(|_| done.insert(task.pid))
            {
                process.read_mappings(task, collector);
            }
        }
    }

    fn warn_of_gaps(&self, run: &mut Run) {
        let due = run.wall_ns / self.period_ns;
        if due > FEW_TICKS && self.ticks < due / 2 {
            run.warn(format!(
                "The sampler kept only {}% of its rate, for want of a free CPU or because threads are many. \
                 Time in short bursts and waits may be given to the wrong place.",
                self.ticks * 100 / due
            ));
        }
    }

    fn holds_threads(&self) -> bool {
        !self.threads.is_empty()
    }
}

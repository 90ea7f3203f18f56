//! Sampling with ptrace, which takes no privilege and also finds where threads wait.
//!
//! At each tick, /proc tells which threads run. Only those are stopped, for as long as it takes to
//! unwind them.

pub(crate) mod activity;
mod ledger;
mod nudge;
mod phase;
mod sampling;
mod sighting;
mod threads;
mod ticks;
mod weights;

use std::time::Duration;

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_collect::unsampled::Unsampled;
use arcprof_linux::now_ns;
use arcprof_linux::ptrace::Follow;
use arcprof_linux::signals::ChildAlarm;
use arcprof_patcher::{AfterExec, Work};
use arcprof_profile::{Caveat, Run};
use arcprof_tracer::Tracer;
use rustc_hash::FxHashSet;

use crate::program::Program;
use crate::sampler::{Sampler, Totals, attach_descendants, settle, sleep_until_readable};
use crate::{Options, Target};

use nudge::Nudger;
use sampling::{RUNNING, Thread};
use threads::Threads;
use ticks::Ticks;
use weights::Weights;

/// Too few to tell the rate by.
const FEW_TICKS: u64 = 100;

pub(crate) struct PtraceSampler {
    tracer: Tracer,
    threads: Threads,
    alarm: ChildAlarm,
    nudger: Option<Nudger>,
}

impl PtraceSampler {
    /// Follows every thread of the process and of its descendants, and all that they start,
    /// without stopping any.
    pub fn attach(pid: u32, options: &Options, collector: &mut Collector) -> Result<Self> {
        let period_ns = 1_000_000_000 / u64::from(options.frequency());
        let tracer = Tracer::new(Follow { exit: true, ..Follow::default() })?;
        let (alarm, nudger) = (ChildAlarm::new()?, Nudger::start());
        let threads = Threads {
            all: Default::default(),
            processes: Default::default(),
            ticks: Ticks::new(period_ns),
            weights: Weights::new(period_ns),
            samples_waits: options.method.samples_waits(),
            origin_ns: None,
            retired_ns: 0,
            after_exec: None,
        };
        let mut sampler = Self { tracer, threads, alarm, nudger };
        match options.target {
            Target::Command(_) => sampler.seize(pid, collector)?,
            _ => sampler.add_process(pid, collector)?,
        }
        collector.unsampled = Some(Unsampled::new(RUNNING as u32, period_ns));
        Ok(sampler)
    }

    fn seize(&mut self, pid: u32, collector: &mut Collector) -> Result<()> {
        self.tracer.seize(pid, &mut self.threads.client(Some(collector)))
    }

    fn tick(&mut self, time_ns: u64, collector: &mut Collector) {
        let tick = self.threads.ticks.begin(time_ns);
        self.threads.each(collector, |thread, context| thread.look(&self.tracer, context, tick));
        self.threads.ticks.plan_next();
        let left = Duration::from_nanos(self.threads.ticks.next_ns.saturating_sub(now_ns()));
        match &mut self.nudger {
            Some(nudger) if self.threads.ticks.is_bursty() => nudger.expect_after(left),
            Some(nudger) => nudger.rest(),
            None => {}
        }
    }

    fn sleep_until(&self, deadline_ns: u64) {
        let left = Duration::from_nanos(deadline_ns.saturating_sub(now_ns()));
        sleep_until_readable([self.alarm.descriptor()].into_iter(), left);
    }

    /// Deals with the threads that have stopped.
    fn serve(&mut self, collector: Option<&mut Collector>, program: &mut Program) {
        self.tracer.end_overdue_waits();
        if self.alarm.take() {
            // Their times are gone once they are reaped.
            self.threads.all.values_mut().filter(|it| it.is_exiting).for_each(Thread::update_times);
            let mut client = self.threads.client(collector);
            _ = self.tracer.poll(&mut client);
        }
        match self.tracer.root_exit() {
            Some(exit) => program.ended(exit),
            // Its main thread had ended before we came.
            None if self.tracer.is_empty() => program.check(),
            None => {}
        }
    }
}

impl Sampler for PtraceSampler {
    fn add_process(&mut self, pid: u32, collector: &mut Collector) -> Result<()> {
        self.seize(pid, collector)?;
        attach_descendants(pid, collector, |child, collector| self.seize(child, collector));
        Ok(())
    }

    fn begin(&mut self) {
        self.threads.all.values_mut().for_each(Thread::begin);
        self.threads.origin_ns = Some(now_ns());
        self.threads.ticks = Ticks::new(self.threads.ticks.period_ns);
    }

    fn pump(&mut self, collector: &mut Collector, program: &mut Program, longest: Duration) {
        let deadline = now_ns() + longest.as_nanos() as u64;
        loop {
            let due_ns = self.threads.origin_ns.map_or(u64::MAX, |_| self.threads.ticks.next_ns);
            self.sleep_until(due_ns.min(deadline));
            // The threads are looked at first, while they are as they were when we woke.
            let woke_ns = now_ns();
            if woke_ns >= due_ns {
                self.tick(woke_ns, collector);
            }
            if self.threads.origin_ns.is_some() {
                self.threads.ticks.note_waking(woke_ns);
            }
            self.serve(Some(collector), program);
            if now_ns() >= deadline || (program.has_ended && self.threads.origin_ns.is_some()) {
                return;
            }
        }
    }

    /// Leaves no thread with a stop ahead of it, or in a system call that we have changed.
    fn end(&mut self, program: &mut Program) {
        self.threads.origin_ns = None;
        self.nudger = None;
        self.tracer.let_go();
        settle(self.alarm, || {
            self.serve(None, program);
            self.tracer.is_settled() && !self.threads.all.values().any(Thread::is_asked)
        });
    }

    fn totals(&self) -> Totals {
        let cpu_ns =
            self.threads.retired_ns + self.threads.all.values().map(Thread::cpu_ns).sum::<u64>();
        Totals { cpu_ns: Some(cpu_ns), lost: 0 }
    }

    fn catch_up(&mut self, collector: &mut Collector) {
        let mut done = FxHashSet::default();
        for task in self.threads.all.values().map(|thread| thread.task) {
            if let Some(process) =
                self.threads.processes.get_mut(&task.pid).filter(|_| done.insert(task.pid))
            {
                process.read_mappings(task, collector);
            }
        }
    }

    fn flush(&mut self, collector: &mut Collector, is_last: bool) {
        if is_last {
            self.threads.each(collector, |thread, context| {
                thread.update_times();
                thread.charge(context);
            });
        }
        self.threads.weights.flush(collector);
    }

    fn warn_of_gaps(&self, run: &mut Run, _: u64) {
        let due = run.wall_ns / self.threads.ticks.period_ns;
        if due > FEW_TICKS && self.threads.ticks.count < due / 2 {
            run.warn(Caveat::SamplerBehind { percentage: self.threads.ticks.count * 100 / due });
        }
    }

    fn call_after_exec(&mut self, work: AfterExec) {
        self.threads.after_exec = Some(work);
    }

    fn lend_tracer(
        &mut self,
        pid: u32,
        collector: &mut Collector,
        work: Work,
    ) -> Option<Result<()>> {
        self.tracer.thread_of(pid)?;
        Some(work(&mut self.tracer, &mut self.threads.client(Some(collector))))
    }

    fn holds_threads(&self) -> bool {
        !self.tracer.is_empty()
    }
}

//! Sampling with ptrace, which takes no privilege and also finds where threads wait.
//!
//! At each tick, /proc tells which threads run. Only those are stopped, for as long as it takes to
//! unwind them.

mod activity;
mod ledger;
mod memory;
mod nudge;
mod sampling;
mod sighting;
mod stops;
mod ticks;
mod weights;

use std::time::Duration;

use anyhow::Result;
use arcprof_collect::unsampled::Unsampled;
use arcprof_collect::{Collector, Task};
use arcprof_linux::now_ns;
use arcprof_linux::procfs::Status;
use arcprof_linux::ptrace::Follow;
use arcprof_linux::signals::ChildAlarm;
use arcprof_profile::{Caveat, Run};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::Program;
use crate::sampler::{Sampler, Totals, attach_descendants, sleep_until_readable};
use crate::{Method, Options, Target};

use memory::Process;
use nudge::Nudger;
use sampling::{Context, RUNNING, Thread};
use ticks::Ticks;
use weights::Weights;

/// How long threads that were asked to stop get to do so, when sampling ends.
const LONGEST_SETTLING_NS: u64 = 500_000_000;

const FOLLOW: Follow = Follow { exit: true, dies_with_us: false, sets_traps: false };

/// Too few to tell the rate by.
const FEW_TICKS: u64 = 100;

pub(crate) struct Tracer {
    tracer: arcprof_tracer::Tracer,
    threads: FxHashMap<u32, Thread>,
    processes: FxHashMap<u32, Process>,
    /// The threads that have made their last stop.
    exiting: FxHashSet<u32>,
    alarm: ChildAlarm,
    ticks: Ticks,
    nudger: Option<Nudger>,
    weights: Weights,
    samples_waits: bool,
    /// When sampling began, while it lasts.
    origin_ns: Option<u64>,
    /// The CPU time of the threads that are gone.
    retired_ns: u64,
}

impl Tracer {
    /// Follows every thread of the process and of its descendants, and all that they start,
    /// without stopping any.
    pub fn attach(pid: u32, options: &Options, collector: &mut Collector) -> Result<Self> {
        let period_ns = 1_000_000_000 / u64::from(options.frequency());
        let mut sampler = Self {
            tracer: arcprof_tracer::Tracer::new(FOLLOW)?,
            threads: Default::default(),
            processes: Default::default(),
            exiting: Default::default(),
            alarm: ChildAlarm::new()?,
            ticks: Ticks::new(period_ns),
            nudger: Nudger::start(),
            weights: Weights::new(period_ns),
            samples_waits: options.method == Method::WallClock,
            origin_ns: None,
            retired_ns: 0,
        };
        sampler.seize(pid, collector)?;
        if let Target::Process(_) = options.target {
            attach_descendants(pid, collector, |child, collector| sampler.seize(child, collector));
        }
        collector.unsampled = Some(Unsampled::new(RUNNING as u32, period_ns));
        Ok(sampler)
    }

    fn seize(&mut self, pid: u32, collector: &mut Collector) -> Result<()> {
        self.tracer.seize(pid)?.into_iter().for_each(|tracee| self.adopt(tracee.0, collector));
        Ok(())
    }

    /// Starts to keep track of a thread that is traced already.
    fn adopt(&mut self, tid: u32, collector: &mut Collector) {
        let Some(status) = Status::of(tid).filter(|status| !status.is_dead()) else { return };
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
            collector.run.warn(Caveat::ThreadsMissing);
        }
        self.threads.insert(tid, thread);
    }

    /// A thread, and what sampling it takes while the window is open.
    fn thread<'a>(
        &'a mut self,
        tid: u32,
        collector: Option<&'a mut Collector>,
    ) -> Option<(&'a mut Thread, Option<Context<'a>>)> {
        let thread = self.threads.get_mut(&tid)?;
        let process = self.processes.get_mut(&thread.task.pid);
        let context =
            process.zip(collector).zip(self.origin_ns).map(|((process, collector), origin_ns)| {
                Context {
                    process,
                    collector,
                    weights: &mut self.weights,
                    origin_ns,
                    ticks: &mut self.ticks,
                    waits: self.samples_waits,
                }
            });
        Some((thread, context))
    }

    fn each_thread(
        &mut self,
        collector: &mut Collector,
        visit: impl Fn(&mut Thread, &mut Context),
    ) {
        let Some(origin_ns) = self.origin_ns else { return };
        let (weights, ticks, waits) = (&mut self.weights, &mut self.ticks, self.samples_waits);
        for thread in self.threads.values_mut() {
            if let Some(process) = self.processes.get_mut(&thread.task.pid) {
                visit(
                    thread,
                    &mut Context { process, collector, weights, origin_ns, ticks, waits },
                );
            }
        }
    }

    fn retire(&mut self, tid: u32, collector: Option<&mut Collector>) -> Option<Task> {
        if let (thread, Some(mut context)) = self.thread(tid, collector)? {
            thread.charge(&mut context);
        }
        let thread = self.threads.remove(&tid)?;
        self.exiting.remove(&tid);
        self.retired_ns += thread.cpu_ns();
        let process = self.processes.get_mut(&thread.task.pid)?;
        process.thread_count -= 1;
        if process.thread_count == 0 {
            self.processes.remove(&thread.task.pid);
        }
        Some(thread.task)
    }

    fn tick(&mut self, time_ns: u64, collector: &mut Collector) {
        let tick = self.ticks.begin(time_ns);
        self.each_thread(collector, |thread, context| thread.look(context, tick));
        self.ticks.plan_next();
        let left = Duration::from_nanos(self.ticks.next_ns.saturating_sub(now_ns()));
        match &mut self.nudger {
            Some(nudger) if self.ticks.is_bursty() => nudger.expect_after(left),
            Some(nudger) => nudger.rest(),
            None => {}
        }
    }

    fn sleep_until(&self, deadline_ns: u64) {
        let left = Duration::from_nanos(deadline_ns.saturating_sub(now_ns()));
        sleep_until_readable([self.alarm.descriptor()].into_iter(), left);
    }

    /// Deals with the threads that have stopped.
    fn serve(&mut self, mut collector: Option<&mut Collector>, program: &mut Program) {
        self.tracer.end_overdue_waits();
        if !self.alarm.take() {
            return;
        }
        // Their times are gone once they are reaped.
        for tid in &self.exiting {
            self.threads.get_mut(tid).map(Thread::update_times);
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
        self.ticks = Ticks::new(self.ticks.period_ns);
    }

    fn pump(&mut self, collector: &mut Collector, program: &mut Program, longest: Duration) {
        let deadline = now_ns() + longest.as_nanos() as u64;
        loop {
            let due_ns = self.origin_ns.map_or(u64::MAX, |_| self.ticks.next_ns);
            self.sleep_until(due_ns.min(deadline));
            // The threads are looked at first, while they are as they were when we woke.
            let woke_ns = now_ns();
            if woke_ns >= due_ns {
                self.tick(woke_ns, collector);
            }
            if self.origin_ns.is_some() {
                self.ticks.note_waking(woke_ns);
            }
            self.serve(Some(collector), program);
            if now_ns() >= deadline || (program.has_ended && self.origin_ns.is_some()) {
                return;
            }
        }
    }

    /// Leaves no thread with a stop ahead of it, or in a system call that we have changed.
    fn end(&mut self, program: &mut Program) {
        self.origin_ns = None;
        self.nudger = None;
        self.tracer.let_go();
        let deadline = now_ns() + LONGEST_SETTLING_NS;
        while now_ns() < deadline
            && (!self.tracer.is_settled() || self.threads.values().any(Thread::is_asked))
        {
            self.sleep_until(deadline);
            self.serve(None, program);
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

    fn flush(&mut self, collector: &mut Collector, is_last: bool) {
        if is_last {
            self.each_thread(collector, |thread, context| {
                thread.update_times();
                thread.charge(context);
            });
        }
        self.weights.flush(collector);
    }

    fn warn_of_gaps(&self, run: &mut Run, _: u64) {
        let due = run.wall_ns / self.ticks.period_ns;
        if due > FEW_TICKS && self.ticks.count < due / 2 {
            run.warn(Caveat::SamplerBehind { percentage: self.ticks.count * 100 / due });
        }
    }

    fn holds_threads(&self) -> bool {
        !self.threads.is_empty()
    }
}

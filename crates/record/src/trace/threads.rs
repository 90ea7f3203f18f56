//! The sampler's account of each thread, and what it does when one starts, stops or ends.

use anyhow::Result;
use arcprof_collect::{Collector, LiveProcess, Task};
use arcprof_linux::procfs::Status;
use arcprof_linux::ptrace::{Event, Tracee};
use arcprof_profile::Caveat;
use arcprof_tracer::{Client, End, Origin, Resume, Stop, Tracer};
use rustc_hash::FxHashMap;

use super::sampling::{Context, Taken, Thread};
use super::ticks::Ticks;
use super::weights::Weights;
use arcprof_patcher::AfterExec;

pub struct Threads {
    pub all: FxHashMap<u32, Thread>,
    pub processes: FxHashMap<u32, LiveProcess>,
    pub ticks: Ticks,
    pub weights: Weights,
    pub samples_waits: bool,
    /// When sampling began, while it lasts.
    pub origin_ns: Option<u64>,
    /// The CPU time of the threads that are gone.
    pub retired_ns: u64,
    pub after_exec: Option<AfterExec>,
}

impl Threads {
    /// Visits none unless the window is open.
    pub fn each(&mut self, collector: &mut Collector, visit: impl Fn(&mut Thread, &mut Context)) {
        let Some(origin_ns) = self.origin_ns else { return };
        let (weights, ticks, waits) = (&mut self.weights, &mut self.ticks, self.samples_waits);
        for thread in self.all.values_mut() {
            if let Some(process) = self.processes.get_mut(&thread.task.pid) {
                visit(
                    thread,
                    &mut Context { process, collector, weights, origin_ns, ticks, waits },
                );
            }
        }
    }

    /// There is no collector once the recording is over.
    pub fn client<'a>(&'a mut self, collector: Option<&'a mut Collector>) -> impl Client {
        Hooks { threads: self, collector, sample: None }
    }
}

struct Hooks<'a> {
    threads: &'a mut Threads,
    collector: Option<&'a mut Collector>,
    /// With its weight. It is stored once its thread runs again.
    sample: Option<Taken>,
}

impl Hooks<'_> {
    /// A thread, and what sampling it takes while the window is open.
    fn thread(&mut self, Tracee(tid): Tracee) -> Option<(&mut Thread, Option<Context<'_>>)> {
        let Threads { all, processes, ticks, weights, samples_waits, origin_ns, .. } = self.threads;
        let thread = all.get_mut(&tid)?;
        let parts = processes.get_mut(&thread.task.pid).zip(self.collector.as_deref_mut());
        let context = parts.zip(*origin_ns).map(|((process, collector), origin_ns)| Context {
            process,
            collector,
            weights,
            origin_ns,
            ticks,
            waits: *samples_waits,
        });
        Some((thread, context))
    }
}

impl Client for Hooks<'_> {
    fn thread_ended(&mut self, tracee: Tracee, end: End) -> Result<()> {
        let Some((thread, context)) = self.thread(tracee) else { return Ok(()) };
        match context {
            Some(mut context) if end == End::Executed => thread.executed(&mut context),
            Some(mut context) => _ = thread.charge(&mut context),
            None => {}
        }
        let (task, cpu_ns) = (thread.task, thread.cpu_ns());
        self.threads.all.remove(&task.tid);
        self.threads.retired_ns += cpu_ns;
        // A main thread's end is told last.
        self.threads.processes.remove(&task.tid);
        if let (End::Exited(_), Some(collector)) = (end, &mut self.collector) {
            collector.exited(task);
        }
        Ok(())
    }

    fn thread_started(&mut self, tracer: &mut Tracer, tracee: Tracee, from: Origin) -> Result<()> {
        let status = tracee.status().ok().filter(|status| !status.is_dead());
        let Some((status, collector)) = status.zip(self.collector.as_mut()) else { return Ok(()) };
        let task = Task { pid: tracer.pid_of(tracee), tid: tracee.0 };
        if from == Origin::Executed {
            self.threads.processes.remove(&task.pid);
            tracee.withheld_privileges().into_iter().for_each(|it| collector.run.warn(it));
        }
        self.threads.processes.entry(task.pid).or_insert_with(|| {
            let leader = Status::of(task.pid);
            let name = leader.as_ref().unwrap_or(&status).name();
            collector.executed(Task { tid: task.pid, ..task }, &name);
            LiveProcess::new(tracer.space_of(tracee).map(|space| space.memory.clone()))
        });
        collector.named(task, &status.name());
        let thread = Thread::new(task, &status);
        if !thread.is_readable() {
            collector.run.warn(Caveat::ThreadsMissing);
        }
        self.threads.all.insert(task.tid, thread);
        if from != Origin::Seized {
            self.threads.ticks.note_burst();
        }
        Ok(())
    }

    fn observe(&mut self, tracee: Tracee, event: Event) {
        self.sample = self.thread(tracee).and_then(|(thread, mut context)| {
            thread.is_suspended = event == Event::Suspended;
            let sample = thread.stopped(event, context.as_mut());
            if event == Event::Exiting {
                thread.exiting(context.as_mut());
                if let Some(context) = context {
                    context.process.before_exit(thread.task, context.collector);
                }
            }
            sample
        });
    }

    fn stopped(&mut self, tracer: &mut Tracer, tracee: Tracee, stop: Stop) -> Result<Resume> {
        if let (Stop::Executed, Some(work)) = (stop, &self.threads.after_exec) {
            work(tracee, tracer.follow());
        }
        Ok(Resume::as_untraced(stop))
    }

    fn resumed(&mut self, tracee: Tracee) {
        if let Some(taken) = self.sample.take()
            && let Some((thread, Some(mut context))) = self.thread(tracee)
        {
            thread.emit_running(&taken, &mut context);
        }
    }
}

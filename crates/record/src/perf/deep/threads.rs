//! The traced threads and their timers, and what is done when one starts, stops or ends.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use arcprof_collect::{Collector, LiveMemory, StackSample, Task, UserStack};
use arcprof_isa::native::ptrace::from_ptrace;
use arcprof_linux::now_ns;
use arcprof_linux::perf::bindings::perf_event_attr;
use arcprof_linux::procfs::{Memory, Status};
use arcprof_linux::ptrace::{Event, Position, Tracee, signal_bit};
use arcprof_patcher::AfterExec;
use arcprof_symbols::unwind::Ending;
use arcprof_symbols::{CodePointer, RuntimeAddress};
use arcprof_tracer::{Client, End, Origin, Resume, Stop, Tracer, ignore_signal, repeat_exec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::load::Load;
use super::timer::{SIGNAL, Tick, Timer};

pub(super) struct Thread {
    task: Task,
    memory: Option<Rc<Memory>>,
    timer: Option<Timer>,
}

pub(super) struct Threads {
    pub all: FxHashMap<u32, Thread>,
    /// When each thread's samples came from its timer. It outlasts the timer, as records come late.
    pub covered: FxHashMap<u32, Range<u64>>,
    /// The processes that are traced, but to which a stray signal would still be fatal.
    pub unprepared: FxHashSet<u32>,
    pub clock: perf_event_attr,
    pub metric: usize,
    pub load: Load,
    /// When sampling began, while it lasts.
    pub origin_ns: Option<u64>,
    pub after_exec: Option<AfterExec>,
    pub samples: u64,
}

/// Whether a signal that outlived us would leave the process unharmed.
pub(super) fn bears_signal(tid: u32) -> bool {
    let handled = |status: Status| status.signals("SigCgt") | status.signals("SigIgn");
    Status::of(tid).is_some_and(|status| handled(status) & signal_bit(SIGNAL) != 0)
}

impl Threads {
    pub fn client<'a>(&'a mut self, collector: Option<&'a mut Collector>) -> impl Client {
        Hooks { threads: self, collector, taken: None }
    }

    pub fn start_timer(&mut self, tid: u32) {
        let Some(thread) = self.all.get_mut(&tid).filter(|it| it.timer.is_none()) else { return };
        // One that is still pending has been blocked, by other means than the C library.
        if self.origin_ns.is_none() || thread.memory.is_none() || Tracee(tid).has_pending(SIGNAL) {
            return;
        }
        match Timer::start(tid, &self.clock, self.load.period_ns) {
            Ok(timer) => {
                thread.timer = Some(timer);
                self.covered.insert(tid, now_ns()..u64::MAX);
            }
            Err(error) => log::debug!("thread {tid} cannot be stopped for its samples: {error}"),
        }
    }

    /// Its last samples get no user frames but the first.
    pub fn stop_timer(&mut self, tid: u32, collector: Option<&mut Collector>) {
        let Some(Thread { task, timer, .. }) = self.all.get_mut(&tid) else { return };
        let Some((task, ticks)) = timer.take().map(|timer| (*task, timer.stop())) else { return };
        self.covered.entry(tid).and_modify(|times| times.end = now_ns());
        if let Some(collector) = collector {
            ticks.iter().for_each(|tick| self.add_sample(task, tick, &bare_stack(tick), collector));
        }
    }

    /// Returns the threads that had one.
    pub fn stop_all_timers(&mut self, mut collector: Option<&mut Collector>) -> Vec<u32> {
        let timed = self.all.iter().filter(|(_, thread)| thread.timer.is_some());
        let timed = Vec::from_iter(timed.map(|(&tid, _)| tid));
        timed.iter().for_each(|&tid| self.stop_timer(tid, collector.as_deref_mut()));
        timed
    }

    /// Keeps the rings from filling during long system calls, and gives up on threads that run on.
    pub fn read_timers(&mut self, collector: &mut Collector) {
        let runs_on = |(&tid, thread): (&u32, &mut Thread)| {
            let timer = thread.timer.as_mut()?;
            timer.read();
            timer.ticks.iter().filter(|tick| tick.kernel.is_empty()).nth(2).map(|_| tid)
        };
        for tid in Vec::from_iter(self.all.iter_mut().filter_map(runs_on)) {
            self.stop_timer(tid, Some(collector));
        }
    }

    fn add_sample(&mut self, task: Task, tick: &Tick, stack: &UserStack, to: &mut Collector) {
        let Some(time_ns) = self.origin_ns.and_then(|it| tick.time_ns.checked_sub(it)) else {
            return;
        };
        let (metric, weight, kernel) = (self.metric, tick.weight_ns, &tick.kernel[..]);
        let sample = StackSample { metric, task, time_ns, weight, kernel };
        let sample = to.place_stack(&sample, stack);
        to.add_sample(sample);
        self.samples += 1;
    }
}

fn bare_stack(tick: &Tick) -> UserStack {
    let innermost = tick.position.map(|it| CodePointer::Instruction(RuntimeAddress(it.pc)));
    let (frames, time_ns) = (Vec::from_iter(innermost), tick.time_ns);
    UserStack { frames, ending: Ending::Cut, time_ns, ..UserStack::default() }
}

/// A stop's samples, and where it has found the thread.
struct Taken {
    task: Task,
    ticks: Vec<Tick>,
    position: Option<Position>,
    stack: UserStack,
    has_executed: bool,
}

struct Hooks<'a> {
    threads: &'a mut Threads,
    /// There is none once the recording is over.
    collector: Option<&'a mut Collector>,
    /// They are stored once their thread runs again.
    taken: Option<Taken>,
}

impl Hooks<'_> {
    fn take_samples(&mut self, tracee: Tracee) -> Option<Taken> {
        let Thread { task, memory, timer } = self.threads.all.get_mut(&tracee.0)?;
        let (timer, collector) = (timer.as_mut()?, self.collector.as_deref_mut()?);
        timer.read();
        let time_ns = timer.ticks.last()?.time_ns;
        let registers = from_ptrace(tracee.registers().ok()?);
        let position = Position::of(&registers);
        let mut stack = UserStack { time_ns, ..UserStack::default() };
        stack.unwind(registers, &LiveMemory::new(memory.as_deref()), &collector.code_of(task.pid));
        timer.go_on(self.threads.load.period_ns);
        let ticks = std::mem::take(&mut timer.ticks);
        Some(Taken { task: *task, ticks, position, stack, has_executed: false })
    }

    fn store_samples(&mut self) {
        let Some((taken, collector)) = self.taken.take().zip(self.collector.as_deref_mut()) else {
            return;
        };
        let Taken { task, ticks, position, stack, has_executed } = taken;
        for tick in &ticks {
            let stack = match tick.position {
                // The old program's frames are no more.
                _ if has_executed => &UserStack { time_ns: tick.time_ns, ..UserStack::default() },
                Some(at) if position.is_some_and(|stop| at.is_shown_as(stop)) => &stack,
                // The stop has come a few instructions late, and is as fair a sample.
                _ if ticks.len() == 1 && tick.kernel.is_empty() => &stack,
                _ => &bare_stack(tick),
            };
            self.threads.add_sample(task, tick, stack, collector);
        }
    }

    /// The process is let go, since its new program may need no stops.
    fn executed(&mut self, tracer: &mut Tracer, tracee: Tracee) {
        tracer.release(tracee);
        if let Some(caveat) = tracee.withheld_privileges() {
            if let Err(cause) = repeat_exec(tracee, tracer.follow()) {
                log::debug!("process {tracee} cannot execute its program again: {cause:#}");
                self.collector.iter_mut().for_each(|it| it.run.warn(caveat.clone()));
            }
        } else if let Some(work) = &self.threads.after_exec {
            work(tracee, tracer.follow());
        }
    }
}

impl Client for Hooks<'_> {
    fn thread_ended(&mut self, Tracee(tid): Tracee, end: End) -> Result<()> {
        if !matches!(end, End::Exited(_))
            && let Some(Thread { task, timer: Some(timer), .. }) = self.threads.all.get_mut(&tid)
        {
            timer.read();
            let (ticks, stack) = (std::mem::take(&mut timer.ticks), UserStack::default());
            self.taken =
                Some(Taken { task: *task, ticks, position: None, stack, has_executed: true });
            self.store_samples();
        }
        self.threads.stop_timer(tid, self.collector.as_deref_mut());
        self.threads.all.remove(&tid);
        self.threads.unprepared.remove(&tid);
        Ok(())
    }

    fn thread_started(&mut self, tracer: &mut Tracer, tracee: Tracee, from: Origin) -> Result<()> {
        let task = Task { pid: tracer.pid_of(tracee), tid: tracee.0 };
        match from {
            Origin::Executed => return Ok(()),
            // A child may be about to gain privileges, or to be traced by its parent.
            Origin::Spawned { .. } if task.pid == task.tid => {
                tracer.release(tracee);
                return Ok(());
            }
            _ => {}
        }
        let memory = tracer.space_of(tracee).map(|space| space.memory.clone());
        self.threads.all.insert(task.tid, Thread { task, memory, timer: None });
        if from != Origin::Seized && bears_signal(task.tid) {
            self.threads.start_timer(task.tid);
        }
        Ok(())
    }

    fn observe(&mut self, tracee: Tracee, event: Event) {
        self.store_samples();
        self.taken = self.take_samples(tracee);
        if event == Event::Exiting {
            self.threads.stop_timer(tracee.0, self.collector.as_deref_mut());
        }
    }

    fn stopped(&mut self, tracer: &mut Tracer, tracee: Tracee, stop: Stop) -> Result<Resume> {
        let pid = tracer.pid_of(tracee);
        match stop {
            Stop::Executed => self.executed(tracer, tracee),
            Stop::Woken if self.threads.unprepared.remove(&pid) => {
                let prepare = || ignore_signal(tracee, SIGNAL, tracer.follow());
                match if bears_signal(tracee.0) { Ok(()) } else { prepare() } {
                    Ok(()) => self.threads.start_timer(tracee.0),
                    Err(cause) => log::debug!("process {pid} cannot be stopped safely: {cause:#}"),
                }
            }
            _ => {}
        }
        Ok(Resume::as_untraced(stop))
    }

    fn resumed(&mut self, _: Tracee) {
        self.store_samples();
    }
}

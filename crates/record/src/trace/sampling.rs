//! Decides when a traced thread is sampled, and takes its samples.

use std::rc::Rc;

use arcprof_collect::batch::RawSample;
use arcprof_collect::{Collector, LiveProcess, StackSample, Task, UserStack};
use arcprof_isa::native::LAYOUT;
use arcprof_isa::native::ptrace::from_ptrace;
use arcprof_linux::now_ns;
use arcprof_linux::procfs::Status;
use arcprof_linux::ptrace::{Event, Position, Tracee};
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::unwind::{Ending, Registers};
use arcprof_tracer::Tracer;

use super::activity::Activity;
use super::ledger::Ledger;
use super::phase::{Phase, Stretch};
use super::sighting::Sighting;
use super::ticks::{Tick, Ticks};
use super::weights::{Owner, Weights};

pub const RUNNING: usize = 0;
const WAITING: usize = 1;
/// A thread is left to run this long for each frame of its last sample: ten times what one costs.
const RESPITE_PER_FRAME_NS: u64 = 1000;

/// Until a thread has run for this many periods, its samples are weighed with others of its name.
const YOUTH_PERIODS: u64 = 8;

/// More CPU time than a thread takes to stop and to go back into its system call.
const LONGEST_RESTART_NS: u64 = 500_000;

pub struct Context<'a> {
    pub process: &'a mut LiveProcess,
    pub collector: &'a mut Collector,
    pub weights: &'a mut Weights,
    pub origin_ns: u64,
    pub ticks: &'a mut Ticks,
    /// Whether waiting threads are sampled too.
    pub waits: bool,
}

pub struct Thread {
    pub task: Task,
    /// Stopped by job control rather than by us.
    pub is_suspended: bool,
    pub is_exiting: bool,
    name: Rc<str>,
    stretch: Stretch,
    activity: Activity,
    ledger: Ledger,
    /// The CPU time from before the ledger was opened.
    earlier_ns: u64,
    /// Its turns on a CPU when it was last known to be off it.
    idle_turns: Option<u64>,
    preemptions: Option<u64>,
    /// How often it will have blocked at the next look, if only our stops make it.
    expected_blocks: Option<u64>,
    asked: Option<Purpose>,
    wait: Option<Wait>,
    not_before_ns: u64,
}

/// Why a thread was asked to stop.
#[derive(Clone, Copy)]
enum Purpose {
    Running(Sighting),
    Waiting,
}

/// A sample of a running thread.
pub struct Taken {
    stack: UserStack,
    weight: u64,
    phase: Phase,
}

/// One stay in one place, whose stack is unwound once.
struct Wait {
    /// The default if it is not known.
    position: Position,
    stack: UserStack,
    /// How often the thread has blocked, this time and our stops included.
    number: Option<u64>,
    /// The time that no sample stands for yet.
    owed_ns: u64,
    /// Whether we have stopped and resumed it, and have not seen it blocked since.
    is_resumed: bool,
}

fn times_preempted(status: &Status) -> Option<u64> {
    status.number("nonvoluntary_ctxt_switches")
}

impl Thread {
    pub fn new(task: Task, status: &Status) -> Self {
        let activity = Activity::new(task);
        let ledger = Ledger::new(now_ns(), activity.times().unwrap_or_default());
        let (earlier_ns, idle_turns, asked, wait, not_before_ns) = Default::default();
        let name = status.name().into();
        Self {
            task,
            is_suspended: false,
            is_exiting: false,
            name,
            stretch: Stretch::default(),
            activity,
            ledger,
            earlier_ns,
            idle_turns,
            preemptions: times_preempted(status),
            expected_blocks: None,
            asked,
            wait,
            not_before_ns,
        }
    }

    fn tracee(&self) -> Tracee {
        Tracee(self.task.tid)
    }

    pub fn is_readable(&self) -> bool {
        self.activity.is_readable()
    }

    pub fn cpu_ns(&self) -> u64 {
        self.earlier_ns + self.ledger.cpu_ns()
    }

    /// No sample will stand for the time until now.
    pub fn begin(&mut self) {
        self.update_times();
        self.earlier_ns = self.cpu_ns();
        self.ledger = Ledger::new(now_ns(), self.ledger.latest);
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_some()
    }

    pub fn update_times(&mut self) {
        self.ledger.latest = self.activity.times().unwrap_or(self.ledger.latest);
    }

    fn owner(&self, phase: Phase, period_ns: u64) -> Owner {
        let is_grown = self.ledger.cpu_ns() >= YOUTH_PERIODS * period_ns;
        Owner { name: self.name.clone(), tid: is_grown.then_some(self.task.tid), phase }
    }

    /// Books and returns the CPU time since the last call, which samples are to stand for.
    pub fn charge(&mut self, context: &mut Context) -> u64 {
        let cpu_ns = self.ledger.take_running();
        context.collector.used(self.task, cpu_ns);
        if !self.is_exiting {
            for (phase, ns) in self.stretch.add(cpu_ns) {
                context.weights.used(self.owner(phase, context.ticks.period_ns), ns);
            }
        }
        cpu_ns
    }

    fn add_running(&self, sample: RawSample, phase: Phase, context: &mut Context) {
        let owner = self.owner(phase, context.ticks.period_ns);
        context.weights.add(owner, sample, context.collector);
    }

    /// Its last stop. What it does from here on cannot be sampled.
    pub fn exiting(&mut self, context: Option<&mut Context>) {
        self.update_times();
        if let Some(context) = context {
            self.charge(context);
        }
        self.is_exiting = true;
    }

    /// Asks the thread to stop if it runs, and samples it at once if it waits.
    pub fn look(&mut self, tracer: &Tracer, context: &mut Context, tick: Tick) {
        if self.is_exiting || (self.asked.is_some() && !context.waits) {
            return;
        }
        self.update_times();
        let turns = self.ledger.latest.turns;
        let has_run = turns.is_none() || turns != self.idle_turns;
        let looked_ns = now_ns();
        let Some(status) = (has_run || context.waits).then(|| self.activity.status()).flatten()
        else {
            return;
        };
        let state = status.state();
        let is_running = state == Some('R');
        // It runs on until it is asked, so nothing else comes first.
        let is_due =
            is_running && has_run && self.asked.is_none() && now_ns() >= self.not_before_ns;
        let is_asked = is_due && tracer.ask_to_stop(self.tracee());
        let before = std::mem::replace(&mut self.preemptions, times_preempted(&status));
        if is_asked {
            let (times, was_preempted) = (self.ledger.latest, before != self.preemptions);
            self.asked = Some(Purpose::Running(Sighting { tick, times, was_preempted }));
        }

        if let Some(name) = Some(status.name()).filter(|name| *name != *self.name) {
            self.name = name.into();
            context.collector.named(self.task, &self.name);
        }
        let blocks = status.times_blocked();
        if std::mem::replace(&mut self.expected_blocks, blocks).is_some_and(|it| Some(it) < blocks)
        {
            context.ticks.note_burst();
        }
        let is_our_stop = state == Some('t') && !self.is_suspended;
        let is_blocked = !is_running && !is_our_stop && !status.is_dead();
        if !is_running {
            self.idle_turns = turns;
            if self.asked.is_none() {
                self.charge(context);
            }
        }
        match context.waits {
            true if is_blocked => self.sample_waiting(&status, looked_ns, context),
            true => self.ledger.note_look(now_ns()),
            false => {}
        }
    }

    /// It has replaced its program. A tick that found it doing so has lost its stack, but must not
    /// leave that time to the other samples.
    pub fn executed(&mut self, context: &mut Context) {
        self.update_times();
        let cpu_ns = self.charge(context);
        if let Some(Purpose::Running(sighting)) = self.asked.take()
            && let Some(weight) =
                sighting.weight(self.ledger.latest, cpu_ns, self.stretch, context.ticks)
        {
            let sample = context.collector.place_unsampled(self.task, RUNNING as u32, weight);
            self.add_running(sample, self.stretch.phase(), context);
        }
    }

    /// Any stop answers a request to stop. Returns the sample to `emit` once the thread runs again.
    pub fn stopped(&mut self, event: Event, context: Option<&mut Context>) -> Option<Taken> {
        self.expected_blocks = self.expected_blocks.map(|blocks| blocks + 1);
        // On its way back into the call it stops again: at the call's entry, or for a tick.
        if let Some(wait) = self.wait.as_mut().filter(|wait| wait.is_resumed) {
            wait.number = wait.number.map(|number| number + 1);
        }
        let purpose = self.asked.take();
        let taken = context.and_then(|context| self.sample_stop(purpose, context));
        self.stretch.note_stop(event);
        taken
    }

    fn sample_stop(&mut self, purpose: Option<Purpose>, context: &mut Context) -> Option<Taken> {
        self.update_times();
        self.idle_turns = self.ledger.latest.turns;
        let cpu_ns = self.charge(context);
        let purpose = purpose?;
        let registers = from_ptrace(self.tracee().registers().ok()?);
        let Purpose::Running(sighting) = purpose else {
            self.complete_wait(registers, context);
            return None;
        };
        let weight = sighting.weight(self.ledger.latest, cpu_ns, self.stretch, context.ticks)?;
        let stack = context.process.unwind(self.task, registers, context.collector);
        self.not_before_ns = now_ns() + stack.frames.len() as u64 * RESPITE_PER_FRAME_NS;
        Some(Taken { stack, weight, phase: self.stretch.phase() })
    }

    pub fn emit_running(&self, taken: &Taken, context: &mut Context) {
        let sample = place(self.task, RUNNING, &taken.stack, taken.weight, context);
        self.add_running(sample, taken.phase, context);
    }

    /// `looked_ns` is from before `status` was read, since the wait may have ended at any time after.
    fn sample_waiting(&mut self, status: &Status, looked_ns: u64, context: &mut Context) {
        let number = status.times_blocked();
        let is_same =
            number.is_some() && self.wait.as_ref().is_some_and(|wait| wait.number == number);
        let waited_ns = if is_same && !self.has_moved() {
            self.ledger.take_same_wait(now_ns())
        } else {
            let waited_ns = self.ledger.take_new_wait(now_ns());
            self.pay(context);
            self.wait = self.find_wait(status, context);
            waited_ns
        };
        let Some(wait) = &mut self.wait else { return };
        wait.owed_ns += waited_ns;
        wait.stack.time_ns = wait.stack.time_ns.max(looked_ns);
        if self.asked.is_none() || status.state() == Some('D') {
            self.pay(context);
        }
    }

    /// A call that we interrupted may have returned rather than blocked again.
    fn has_moved(&mut self) -> bool {
        let Some(wait) = self.wait.as_mut().filter(|wait| wait.is_resumed) else { return false };
        wait.is_resumed = false;
        self.ledger.running_since_wait_ns() > LONGEST_RESTART_NS
            || self.activity.position().unwrap_or_default() != wait.position
    }

    /// Without a stop only two registers are known. That is enough unless a frame pointer is needed.
    fn find_wait(&mut self, status: &Status, context: &mut Context) -> Option<Wait> {
        let (position, mut number) =
            (self.activity.position().unwrap_or_default(), status.times_blocked());
        let registers = Registers::with_sp(LAYOUT.abi, RuntimeAddress(position.pc), position.sp);
        let mut stack = context.process.unwind(self.task, registers, context.collector);
        if self.activity.times()?.turns != self.ledger.latest.turns {
            // It may have woken while we read its stack, so the next look reads it again.
            number = None;
            stack = UserStack {
                frames: stack.frames[..1].to_vec(),
                ending: Ending::Cut,
                ..Default::default()
            };
        } else if stack.ending == Ending::Cut && self.asked.is_none() && status.state() == Some('S')
        {
            self.asked = self.tracee().interrupt().is_ok().then_some(Purpose::Waiting);
        }
        Some(Wait { position, stack, number, owed_ns: 0, is_resumed: false })
    }

    fn complete_wait(&mut self, registers: Registers, context: &mut Context) {
        let here = Position::of(&registers);
        let is_here = |position: Position| {
            here.is_some_and(|it| position.is_shown_as(it)) || position == Position::default()
        };
        if let Some(wait) = self.wait.as_mut().filter(|wait| is_here(wait.position)) {
            wait.stack = context.process.unwind(self.task, registers, context.collector);
            // It will block once more, in the same call.
            wait.number = self
                .activity
                .status()
                .as_ref()
                .and_then(Status::times_blocked)
                .map(|count| count + 1);
            wait.is_resumed = true;
        }
        self.pay(context);
    }

    fn pay(&mut self, context: &mut Context) {
        if let Some(wait) = self.wait.as_mut().filter(|wait| wait.owed_ns > 0) {
            let weight = std::mem::take(&mut wait.owed_ns);
            let sample = place(self.task, WAITING, &wait.stack, weight, context);
            context.collector.add_sample(sample);
        }
    }
}

fn place(
    task: Task,
    metric: usize,
    stack: &UserStack,
    weight: u64,
    context: &mut Context,
) -> RawSample {
    let time_ns = now_ns() - context.origin_ns;
    let sample = StackSample { metric, task, time_ns, weight, kernel: &[] };
    context.collector.place_stack(&sample, stack)
}

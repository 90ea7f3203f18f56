//! Decides when a traced thread is sampled, and takes its samples.

use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::unwind::{Ending, Registers};

use super::activity::{Activity, Times};
use super::ledger::Ledger;
use super::memory::{Process, Stack};
use super::syscalls::{self, Mender};
use crate::perf::registers::{NATIVE, from_ptrace};
use crate::procfs::Status;
use crate::ptrace::{Position, Tracee};
use crate::sampler::now_ns;
use crate::{Collector, StackSample, Task};

const RUNNING: usize = 0;
const WAITING: usize = 1;
/// A thread is left to run this long for each frame of its last sample: ten times what one costs.
const RESPITE_PER_FRAME_NS: u64 = 1000;

/// From the start of our turn on a CPU to the start of the tick.
const SWITCH_NS: u64 = 10_000;

pub struct Context<'a> {
    pub process: &'a mut Process,
    pub collector: &'a mut Collector,
    pub origin_ns: u64,
    pub period_ns: u64,
    /// Whether waiting threads are sampled too.
    pub waits: bool,
}

pub struct Thread {
    pub task: Task,
    pub mender: Mender,
    /// Stopped by job control rather than by us.
    pub is_suspended: bool,
    name: String,
    activity: Activity,
    ledger: Ledger,
    /// The CPU time from before the ledger was opened.
    earlier_ns: u64,
    /// Its turns on a CPU when it was last known to be off it.
    idle_turns: Option<u64>,
    preemptions: Option<u64>,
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

/// A tick that found a thread running or ready to run.
#[derive(Clone, Copy)]
struct Sighting {
    tick_ns: u64,
    times: Times,
    /// Since the look before.
    was_preempted: bool,
}

impl Sighting {
    /// Whether the thread was on a CPU at the tick, or lost it to us; `later` is from its stop.
    fn was_on_cpu(self, later: Times) -> bool {
        let queued_ns = later.queued_ns.saturating_sub(self.times.queued_ns);
        later.turns == self.times.turns
            || (self.was_preempted && queued_ns <= now_ns() - self.tick_ns + SWITCH_NS)
    }
}

/// One stay in one place, whose stack is unwound once.
struct Wait {
    /// The default if it is not known.
    position: Position,
    stack: Stack,
    /// How often the thread has blocked, this time included.
    number: Option<u64>,
    /// The time that no sample stands for yet.
    owed_ns: u64,
    /// Whether we have stopped and resumed it since the last look.
    is_resumed: bool,
}

fn times_blocked(status: &Status) -> Option<u64> {
    status.number("voluntary_ctxt_switches")
}

impl Thread {
    pub fn new(task: Task, status: &Status) -> Self {
        let activity = Activity::new(task);
        let ledger = Ledger::new(now_ns(), activity.times().unwrap_or_default());
        let (mender, earlier_ns, idle_turns, preemptions, asked, wait, not_before_ns) =
            Default::default();
        let name = status.field("Name").to_owned();
        Self {
            task,
            mender,
            is_suspended: false,
            name,
            activity,
            ledger,
            earlier_ns,
            idle_turns,
            preemptions,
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

    pub fn leave_alone(&mut self) {
        if self.mender.is_busy() {
            _ = self.tracee().interrupt();
        }
    }

    pub fn is_unsettled(&self) -> bool {
        self.asked.is_some() || self.mender.is_busy()
    }

    pub fn update_times(&mut self) {
        self.ledger.latest = self.activity.times().unwrap_or(self.ledger.latest);
    }

    /// Asks the thread to stop if it runs, and samples it at once if it waits.
    pub fn look(&mut self, context: &mut Context, tick_ns: u64) {
        if self.asked.is_some() && !context.waits {
            return;
        }
        self.update_times();
        let turns = self.ledger.latest.turns;
        let has_run = turns.is_none() || turns != self.idle_turns;
        let Some(status) = (has_run || context.waits).then(|| self.activity.status()).flatten()
        else {
            return;
        };
        if self.name != status.field("Name") {
            self.name = status.field("Name").to_owned();
            context.collector.named(self.task, &self.name);
        }
        let before =
            std::mem::replace(&mut self.preemptions, status.number("nonvoluntary_ctxt_switches"));
        let is_running = status.field("State").starts_with('R');
        let is_our_stop = status.field("State").starts_with('t') && !self.is_suspended;
        let is_blocked = !is_running && !is_our_stop && !status.is_dead();
        let waited_ns = self.ledger.take_waiting(now_ns(), is_blocked);
        if !is_running {
            self.idle_turns = turns;
            if context.waits && waited_ns > 0 {
                self.sample_waiting(&status, waited_ns, context);
            }
        } else if has_run && self.asked.is_none() && now_ns() >= self.not_before_ns {
            let (times, was_preempted) = (self.ledger.latest, before != self.preemptions);
            self.ask(Purpose::Running(Sighting { tick_ns, times, was_preempted }));
        }
    }

    fn ask(&mut self, purpose: Purpose) {
        self.asked = self.tracee().interrupt().is_ok().then_some(purpose);
    }

    /// Any stop answers a request to stop. Returns the sample to `emit` once the thread runs again.
    pub fn stopped(&mut self, context: Option<&mut Context>) -> Option<(Stack, u64)> {
        let (purpose, context) = (self.asked.take()?, context?);
        let registers = from_ptrace(self.tracee().registers().ok()?);
        self.update_times();
        self.idle_turns = self.ledger.latest.turns;
        let Purpose::Running(sighting) = purpose else {
            self.complete_wait(registers, context);
            return None;
        };
        // Threads queue for a CPU in calls that woke them or others, and did not spend their time there.
        if !sighting.was_on_cpu(self.ledger.latest) && syscalls::is_in_call(self.tracee()) {
            return None;
        }
        let weight = self.ledger.take_running(context.period_ns / 4)?;
        let stack = context.process.unwind(self.task, registers, context.collector);
        self.not_before_ns = now_ns() + stack.frames.len() as u64 * RESPITE_PER_FRAME_NS;
        Some((stack, weight))
    }

    pub fn emit_running(&self, stack: &Stack, weight: u64, context: &mut Context) {
        emit(self.task, RUNNING, stack, weight, context);
    }

    fn sample_waiting(&mut self, status: &Status, waited_ns: u64, context: &mut Context) {
        let number = times_blocked(status);
        let is_same =
            number.is_some() && self.wait.as_ref().is_some_and(|wait| wait.number == number);
        if !is_same || self.has_moved() {
            self.pay(context);
            self.wait = self.find_wait(status, context);
        }
        let Some(wait) = &mut self.wait else { return };
        wait.owed_ns += waited_ns;
        if self.asked.is_none() || status.field("State").starts_with('D') {
            self.pay(context);
        }
    }

    /// A call that we interrupted may have returned rather than blocked again.
    fn has_moved(&mut self) -> bool {
        let Some(wait) = self.wait.as_mut().filter(|wait| wait.is_resumed) else { return false };
        wait.is_resumed = false;
        self.activity.position().unwrap_or_default() != wait.position
    }

    /// Without a stop only two registers are known. That is enough unless a frame pointer is needed.
    fn find_wait(&mut self, status: &Status, context: &mut Context) -> Option<Wait> {
        let (position, number) =
            (self.activity.position().unwrap_or_default(), times_blocked(status));
        let registers = Registers::with_sp(NATIVE.abi, RuntimeAddress(position.pc), position.sp);
        let mut stack = context.process.unwind(self.task, registers, context.collector);
        if self.activity.times()?.turns != self.ledger.latest.turns {
            // It woke while we read its stack.
            stack = Stack { frames: stack.frames[..1].to_vec(), ending: Ending::Cut };
        } else if stack.ending == Ending::Cut
            && self.asked.is_none()
            && status.field("State").starts_with('S')
        {
            self.ask(Purpose::Waiting);
        }
        Some(Wait { position, stack, number, owed_ns: 0, is_resumed: false })
    }

    fn complete_wait(&mut self, registers: Registers, context: &mut Context) {
        let here = registers.sp().map(|sp| Position { sp, pc: registers.pc.0 });
        let is_here = |position| Some(position) == here || position == Position::default();
        if let Some(wait) = self.wait.as_mut().filter(|wait| is_here(wait.position)) {
            wait.stack = context.process.unwind(self.task, registers, context.collector);
            // It will block once more, in the same call.
            wait.number =
                self.activity.status().as_ref().and_then(times_blocked).map(|count| count + 1);
            wait.is_resumed = true;
        }
        self.pay(context);
    }

    fn pay(&mut self, context: &mut Context) {
        if let Some(wait) = self.wait.as_mut().filter(|wait| wait.owed_ns > 0) {
            emit(self.task, WAITING, &wait.stack, std::mem::take(&mut wait.owed_ns), context);
        }
    }
}

fn emit(task: Task, metric: usize, stack: &Stack, weight: u64, context: &mut Context) {
    let time_ns = now_ns() - context.origin_ns;
    let sample = StackSample { metric, task, time_ns, weight, kernel: &[], user: None };
    context.collector.sampled_frames(&sample, &stack.frames, stack.ending);
}

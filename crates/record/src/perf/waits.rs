//! Waiting time from the scheduler's events, for which no thread is stopped.
//!
//! A thread's stack is sampled as it blocks. Its wait ends when it is woken, so the time in which it
//! then stands in line for a CPU is left out.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arcprof_collect::{Collector, LiveMemory, StackSample, Task, UserStack};
use arcprof_isa::native::LAYOUT;
use arcprof_linux::now_ns;
use arcprof_linux::perf::Fields;
use arcprof_linux::procfs::Memory;
use arcprof_linux::tracepoint::Field;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::table::SymbolTable;
use arcprof_symbols::table::kallsyms::Kallsyms;
use arcprof_symbols::unwind::{Ending, Registers};
use rustc_hash::FxHashMap;

use super::EventKind;
use crate::trace::activity::Activity;

/// The indices of the two events, after that of the clock. The first is that of the metric too.
pub(super) const SWITCH: usize = 1;
pub(super) const WAKEUP: usize = 2;

/// The states in which a thread sleeps, is stopped or is parked. Without any it was preempted, or
/// has stopped for a tracer, which may be arcprof.
const BLOCKED: i64 = 0b1100_0111;
/// With more waiting threads than this, their samples become fewer and heavier.
const THREADS_AT_FULL_RATE: u64 = 16;
/// Waits shorter than this part of a period are thinned out.
const SHORTEST_PART: u64 = 10;
/// Every wait ends in these, so a stack is cut off at what called them.
const SCHEDULER: [&str; 4] =
    ["perf_trace_sched_switch", "__traceiter_sched_switch", "__schedule", "schedule"];

pub(super) struct Waits {
    /// The fields that hold the leaving thread, its state, and the woken thread.
    fields: [Field; 3],
    period_ns: u64,
    listing: Arc<Kallsyms>,
    /// The code of functions of the kernel, by name.
    functions: FxHashMap<String, Option<Range<u64>>>,
    scheduler: Vec<Range<u64>>,
    /// The threads that are off their CPUs. Those that were preempted have no wait.
    threads: FxHashMap<u32, Option<Wait>>,
    /// The waiting ones, by their ids outside any namespace, which are what the events have.
    by_global_id: FxHashMap<i64, u32>,
    pub origin_ns: Option<u64>,
    horizon_ns: u64,
}

struct Wait {
    task: Task,
    global_id: Option<i64>,
    /// Samples stand for the time until then.
    paid_ns: u64,
    /// `None` if its sample was lost.
    stack: Option<(Vec<u64>, UserStack)>,
    /// Of a stack that was cut, until it is read again from the thread's memory.
    registers: Option<Registers>,
    /// That stack, which is right if the thread still waited at its time.
    reread: Option<UserStack>,
}

impl Waits {
    /// The events to open after the clock.
    pub fn events() -> Result<[EventKind; 2]> {
        let find =
            |name: &str| name.parse::<EventKind>().map_err(|cause| anyhow!("{name}: {cause}"));
        Ok([find("sched:sched_switch")?, find("sched:sched_wakeup")?.without_stacks()])
    }

    pub fn new(kinds: &[EventKind], period_ns: u64, listing: Arc<Kallsyms>) -> Result<Self> {
        let field = |index: usize, name| {
            let found = kinds[index].format.as_ref().and_then(|format| format.field(name));
            found.cloned().with_context(|| format!("{} has no field {name}", kinds[index].name))
        };
        let fields =
            [field(SWITCH, "prev_pid")?, field(SWITCH, "prev_state")?, field(WAKEUP, "pid")?];
        let (functions, scheduler, threads, by_global_id, origin_ns, horizon_ns) =
            Default::default();
        let mut waits = Self {
            fields,
            period_ns,
            listing,
            functions,
            scheduler,
            threads,
            by_global_id,
            origin_ns,
            horizon_ns,
        };
        waits.scheduler = SCHEDULER.iter().filter_map(|name| waits.function(name)).collect();
        Ok(waits)
    }

    fn function(&mut self, name: &str) -> Option<Range<u64>> {
        let find = || {
            let start = ModuleAddress(self.listing.address_of(name)?);
            Some(start.0..SymbolTable::new(self.listing.around(start)).find(start)?.end().0)
        };
        self.functions.entry(name.into()).or_insert_with(find).clone()
    }

    /// Notes that the thread leaves its CPU. Returns whether it blocks, and so needs a stack.
    pub fn switched(&mut self, task: Task, time_ns: u64, record: Fields) -> bool {
        let is_blocked = self.fields[1].number(record).is_some_and(|state| state & BLOCKED != 0);
        self.forget(task.tid);
        match is_blocked {
            true => self.begin(task, self.fields[0].number(record), time_ns),
            false => _ = self.threads.insert(task.tid, None),
        }
        is_blocked
    }

    /// The kernel's small record of a switch follows the sample, and may fit where that did not.
    pub fn confirm_blocked(&mut self, task: Task, time_ns: u64) {
        if !self.threads.contains_key(&task.tid) {
            self.begin(task, None, time_ns);
        }
    }

    fn begin(&mut self, task: Task, global_id: Option<i64>, paid_ns: u64) {
        self.by_global_id.extend(global_id.map(|id| (id, task.tid)));
        let wait = Wait { task, global_id, paid_ns, stack: None, registers: None, reread: None };
        self.threads.insert(task.tid, Some(wait));
    }

    pub fn set_stack(&mut self, tid: u32, kernel: &[u64], user: &UserStack, at: Option<Registers>) {
        let Some(Some(wait)) = self.threads.get_mut(&tid) else { return };
        let is_scheduler = |address: &u64| self.scheduler.iter().any(|it| it.contains(address));
        let kernel = kernel.iter().copied().skip_while(is_scheduler).collect();
        wait.stack = Some((kernel, user.clone()));
        wait.registers = at.filter(|_| user.ending == Ending::Cut);
    }

    /// Takes up a wait that began before the events were opened. Returns whether the thread's stack
    /// is whole: only two registers can be had without stopping it.
    pub fn adopt(&mut self, task: Task, collector: &mut Collector) -> bool {
        let activity = Activity::new(task);
        let turns = || activity.times().and_then(|times| times.turns);
        let (time_ns, turns_before) = (now_ns(), turns());
        let is_blocked =
            activity.status().is_some_and(|it| matches!(it.state(), Some('S' | 'D' | 'T')));
        let Some(position) = activity.position().filter(|_| is_blocked) else { return true };
        let registers = Registers::with_sp(LAYOUT.abi, RuntimeAddress(position.pc), position.sp);
        let (user, kernel) = (read_stack(task, registers, collector), self.kernel_stack(task));
        if turns() != turns_before {
            return true;
        }
        /// The number of the first pid namespace's inode.
        const OUTERMOST: u64 = 0xefff_fffc;
        let is_global =
            std::fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == OUTERMOST);
        self.begin(task, is_global.then_some(task.tid.into()), time_ns);
        self.set_stack(task.tid, &kernel.unwrap_or_default(), &user, None);
        user.ending == Ending::Whole
    }

    /// From lines such as `[<0>] do_epoll_wait+0x698/0x7d0`. `None` unless each is in the kernel's image.
    fn kernel_stack(&mut self, Task { pid, tid }: Task) -> Option<Vec<u64>> {
        let text = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/stack")).ok()?;
        let address = |line: &str| {
            let (name, rest) = line.split_once("] ")?.1.split_once("+0x")?;
            let offset = u64::from_str_radix(rest.split('/').next()?, 16).ok()?;
            let code = self.function(name)?;
            (offset <= code.end - code.start).then_some(code.start + offset)
        };
        text.lines().map(address).collect()
    }

    pub fn woken(&mut self, record: Fields, time_ns: u64, collector: &mut Collector) {
        let tid = self.fields[2].number(record).and_then(|id| self.by_global_id.get(&id));
        if let Some(&tid) = tid {
            self.end(tid, time_ns, collector);
        }
    }

    pub fn end(&mut self, tid: u32, time_ns: u64, collector: &mut Collector) {
        let (payer, shortest_ns) = (self.payer(), self.period_ns / SHORTEST_PART);
        let (Some(mut wait), Some(payer)) = (self.forget(tid), payer) else { return };
        wait.adopt_reread(time_ns);
        payer.pay_whole_parts(&mut wait, time_ns, collector);
        let rest_ns = time_ns.saturating_sub(wait.paid_ns);
        if fastrand::u64(..shortest_ns.max(1)) < rest_ns {
            payer.pay(&mut wait, time_ns, rest_ns.max(shortest_ns), collector);
        }
    }

    fn forget(&mut self, tid: u32) -> Option<Wait> {
        let wait = self.threads.remove(&tid)??;
        wait.global_id.and_then(|id| self.by_global_id.remove(&id));
        Some(wait)
    }

    /// No more records are to come from before `time_ns`.
    pub fn reach(&mut self, time_ns: u64, collector: &mut Collector) {
        let payer = self.payer();
        for wait in self.threads.values_mut().flatten() {
            wait.adopt_reread(time_ns);
            if let Some(registers) = wait.registers.take() {
                wait.reread = Some(read_stack(wait.task, registers, collector));
            }
            if let Some(payer) = payer.filter(|_| wait.reread.is_none()) {
                payer.pay_whole_parts(wait, time_ns, collector);
            }
        }
        self.horizon_ns = time_ns;
    }

    /// The recording ends.
    pub fn finish(&mut self, collector: &mut Collector) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            self.end(tid, self.horizon_ns, collector);
        }
    }

    /// `None` until the window opens.
    fn payer(&self) -> Option<Payer> {
        let periods = (self.by_global_id.len() as u64).div_ceil(THREADS_AT_FULL_RATE).max(1);
        let (part_ns, horizon_ns) = (periods * self.period_ns, self.horizon_ns);
        Some(Payer { origin_ns: self.origin_ns?, part_ns, horizon_ns })
    }
}

impl Wait {
    /// The thread is known to have waited until `time_ns`.
    fn adopt_reread(&mut self, time_ns: u64) {
        let reread = self.reread.take_if(|stack| stack.time_ns <= time_ns);
        if let (Some(whole), Some((_, stack))) = (reread, &mut self.stack)
            && whole.frames.len() > stack.frames.len()
        {
            *stack = whole;
        }
    }
}

/// Its time is from after it was read.
fn read_stack(task: Task, registers: Registers, collector: &mut Collector) -> UserStack {
    let (memory, mut stack) = (Memory::for_reading(task.tid).ok(), UserStack::default());
    stack.unwind(registers, &LiveMemory::new(memory.as_ref()), &collector.code_of(task.pid));
    UserStack { time_ns: now_ns(), ..stack }
}

/// Turns waiting time into samples.
#[derive(Clone, Copy)]
struct Payer {
    origin_ns: u64,
    /// What one sample of a long wait stands for.
    part_ns: u64,
    horizon_ns: u64,
}

impl Payer {
    fn pay_whole_parts(self, wait: &mut Wait, until_ns: u64, collector: &mut Collector) {
        wait.paid_ns = wait.paid_ns.max(self.origin_ns);
        while wait.paid_ns + self.part_ns <= until_ns {
            self.pay(wait, wait.paid_ns + self.part_ns, self.part_ns, collector);
        }
    }

    fn pay(self, wait: &mut Wait, until_ns: u64, weight: u64, collector: &mut Collector) {
        let time_ns = std::mem::replace(&mut wait.paid_ns, until_ns) - self.origin_ns;
        let task = wait.task;
        let sample = match &mut wait.stack {
            Some((kernel, user)) => {
                // Probed calls have been told that no sample is to come from before the horizon.
                user.time_ns = until_ns.max(self.horizon_ns);
                let sample = StackSample { metric: SWITCH, task, time_ns, weight, kernel };
                collector.place_stack(&sample, user)
            }
            None => collector.place_unsampled(task, SWITCH as u32, weight),
        };
        collector.add_sample(sample);
    }
}

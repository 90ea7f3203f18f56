//! Tells a collector what the kernel's records say.

use arcprof_collect::{
    Collector, FieldLabels, Overflows, StackSample, Task, UserStack, WatchedCopy, existing,
};
use arcprof_linux::perf::{Fields, Record, Sample, SideBand};
use arcprof_profile::Caveat;
use arcprof_symbols::unwind::{Ending, Registers, StackCopy};
use perf_event_open_sys::bindings::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::EventKind;
use super::cgroups::Cgroups;
use super::deep::{DeepStacks, Need};
use super::format::{FORMAT, FORMAT_WITHOUT_PERIOD, Source};
use super::on_cpu::OnCpu;
use super::overlap::Overlap;
use super::roots::{Overflow, Roots};
use super::waits::{SWITCH, WAKEUP, Waits};
use super::young::YoungThreads;

#[derive(Default)]
pub(super) struct Reader {
    /// What each event id stands for.
    pub sources: FxHashMap<u64, Source>,
    pub kinds: Vec<EventKind>,
    /// For each tracepoint that the user has asked for.
    pub fields: Vec<Option<FieldLabels>>,
    /// Only for wall-clock time.
    pub waits: Option<Waits>,
    /// When the window opened. Samples before it are dropped.
    pub origin_ns: Option<u64>,
    pub horizon_ns: u64,
    /// The samples that have come from `sources`.
    pub received: u64,
    /// The records that did not fit in a buffer.
    pub lost: u64,
    /// The samples that the hardware dropped, or that made no sense.
    pub unreadable: u64,
    pub young: Option<YoungThreads>,
    /// Only with records of context switches.
    pub on_cpu: Option<OnCpu>,
    pub overlap: Overlap,
    pub overflows: Overflows,
    /// Only for the clock's samples of a command or a process.
    pub deep: Option<DeepStacks>,
    pub need: Need,
    /// Only for a cgroup or the machine.
    pub cgroups: Option<Cgroups>,
    /// The processes whose mappings are known. Any other ran before we watched it.
    known: FxHashSet<u32>,
    /// The processes that have called `exec`, and have not been seen in their new program.
    executing: FxHashSet<u32>,
    /// Reused for each sample.
    chain: Vec<u64>,
    stack: UserStack,
    roots: Roots,
    build_ids: existing::BuildIds,
}

struct Unwound {
    kernel_depth: usize,
    /// The stack reaches beyond its copy.
    is_outgrown: bool,
    registers: Option<Registers>,
}

impl Reader {
    /// Reads from /proc what the kernel's records have not told about a process.
    pub fn meet(&mut self, pid: u32, collector: &mut Collector) {
        if !self.known.contains(&pid) && existing::describe(pid, &mut self.build_ids, collector) {
            self.known.insert(pid);
        }
    }

    /// Books the time for which `task` has run on that CPU since it was last seen there.
    fn ran(&mut self, cpu: i32, task: Task, time: u64, collector: &mut Collector) {
        let on_cpu = self.on_cpu.as_mut().filter(|_| !collector.has_exited(task));
        let Some(ns) = on_cpu.and_then(|on_cpu| on_cpu.seen(cpu, task, time)) else { return };
        if let Some(young) = &mut self.young {
            young.ran(task.tid, cpu, ns);
        }
        let in_window = self.origin_ns.map_or(0, |origin| time.saturating_sub(origin));
        collector.used(task, ns.min(in_window));
    }

    /// No more records are to come from before `time`.
    pub fn reach(&mut self, time: u64, collector: &mut Collector) {
        self.horizon_ns = time;
        for (cpu, task) in self.on_cpu.as_ref().map(OnCpu::running).unwrap_or_default() {
            self.ran(cpu, task, time, collector);
        }
        self.waits.iter_mut().for_each(|waits| waits.reach(time, collector));
    }

    fn vacate(&mut self, cpu: i32) {
        if let Some(on_cpu) = &mut self.on_cpu {
            on_cpu.vacate(cpu);
        }
    }

    /// Of a buffer for young threads only the samples matter: what it loses shows as time not sampled.
    pub fn read(
        &mut self,
        record: &[u8],
        cpu: i32,
        is_for_young: bool,
        collector: &mut Collector,
    ) -> Option<()> {
        let record @ Record { kind, body, .. } = Record::take(&mut Fields::native(record))?;
        (kind == PERF_RECORD_SAMPLE || !is_for_young).then_some(())?;
        let mut running = body.after(FORMAT.time_offset(kind, record.size())?.checked_sub(8)?)?;
        let (running, time) = (running.task()?, running.u64()?);
        let is_switch_out = kind == PERF_RECORD_SWITCH && record.is(PERF_RECORD_MISC_SWITCH_OUT);
        if kind == PERF_RECORD_LOST || (kind == PERF_RECORD_SWITCH && !is_switch_out) {
            self.vacate(cpu);
        }
        // A wake-up is told in the name of whoever caused it.
        let source = { body }
            .u64()
            .filter(|_| kind == PERF_RECORD_SAMPLE)
            .and_then(|id| self.sources.get(&id).copied());
        if !source.is_some_and(|source| self.kinds[source.metric].is_tracepoint()) {
            self.ran(cpu, running, time, collector);
        }
        match &mut self.waits {
            Some(waits) if kind == PERF_RECORD_SWITCH && !is_switch_out => {
                waits.end(running.tid, time, collector)
            }
            Some(waits) if is_switch_out && !record.is(PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) => {
                waits.confirm_blocked(running, time)
            }
            _ => {}
        }
        if is_switch_out || kind == PERF_RECORD_EXIT {
            self.vacate(cpu);
        }
        match record.side_band()? {
            SideBand::Other if kind == PERF_RECORD_SAMPLE => {
                if let Some(cgroups) = &mut self.cgroups {
                    collector.label_thread(running, cgroups.labels(body.rest, running, time));
                }
                self.unreadable += u64::from(self.sample(record, source, cpu, collector).is_none())
            }
            SideBand::Mapped(mapped) => {
                if let Some(mapping) = collector.add_mapping(&mapped) {
                    self.need.want_if_deep(running, mapping.image);
                }
            }
            SideBand::Named(task, name) if record.is(PERF_RECORD_MISC_COMM_EXEC) => {
                self.known.insert(task.pid);
                self.executing.insert(task.pid);
                self.roots.forget(task.pid);
                self.need.wanted.retain(|wanted| wanted.pid != task.pid);
                collector.executed(task, &name);
            }
            SideBand::Named(task, name) => collector.named(task, &name),
            SideBand::Started { parent, child } => {
                self.meet(parent.pid, collector);
                self.known.insert(child.pid);
                if let Some(young) = &mut self.young {
                    young.started(parent.tid, child.tid, time);
                }
                collector.started(parent, child);
            }
            SideBand::Exited(task @ Task { tid, .. }) => {
                self.known.remove(&tid);
                self.executing.remove(&tid);
                self.overlap.forget(tid);
                self.waits.iter_mut().for_each(|waits| waits.end(tid, time, collector));
                self.roots.forget(tid);
                self.deep.iter_mut().for_each(|deep| deep.forget(tid));
                if let Some(young) = &mut self.young {
                    young.ended(tid);
                }
                collector.exited(task);
            }
            SideBand::Lost(records) => {
                // News of mappings may be among what was lost.
                self.known.clear();
                self.lost += records;
            }
            SideBand::KernelCode { addresses, is_freed: true, .. } => {
                collector.kernel_freed(addresses)
            }
            SideBand::KernelCode { name, addresses, is_bpf, .. } => {
                collector.kernel_generated(&name, addresses, is_bpf)
            }
            SideBand::LostSamples(samples) => self.unreadable += samples,
            SideBand::Throttled { event_id } if self.sources.contains_key(&event_id) => {
                collector.run.warn(Caveat::Throttled)
            }
            _ => {}
        }
        Some(())
    }

    /// The metric and weight of a sample, or `None` if it does not count.
    fn weigh(
        &mut self,
        source: Option<Source>,
        tid: u32,
        cpu: i32,
        period: u64,
    ) -> Option<(usize, u64)> {
        let Some(source) = source else {
            let young = self.young.as_mut()?;
            return Some((young.metric, young.weigh(tid, cpu, period)?));
        };
        self.received += 1;
        let is_young =
            |young: &YoungThreads| young.metric == source.metric && young.youth(tid, cpu).is_some();
        let is_left_out =
            self.overlap.is_repeat(tid, source) || self.young.as_ref().is_some_and(is_young);
        (!is_left_out).then_some((source.metric, period))
    }

    /// The samples of young threads' events have no source.
    fn sample(
        &mut self,
        record: Record,
        source: Option<Source>,
        cpu: i32,
        collector: &mut Collector,
    ) -> Option<()> {
        let kind = source.map(|source| source.metric);
        // A sample leaves a fixed period out.
        let period = kind.and_then(|kind| self.kinds[kind].period);
        let format = if period.is_some() { &FORMAT_WITHOUT_PERIOD } else { &FORMAT };
        let sample = &Sample::read(format, record.body)?;
        let (task, raw) = (sample.task, Fields::native(sample.raw));
        match (&mut self.waits, kind) {
            (Some(waits), Some(WAKEUP)) => waits.woken(raw, sample.time, collector),
            (Some(waits), Some(SWITCH)) => {
                if waits.switched(task, sample.time, raw) {
                    let Unwound { kernel_depth, registers, .. } =
                        self.unwind(record, sample, collector)?;
                    let kernel = &self.chain[..kernel_depth];
                    self.waits.as_mut()?.set_stack(task.tid, kernel, &self.stack, registers);
                }
            }
            _ => {
                let weighed = self.weigh(source, task.tid, cpu, sample.period.or(period)?);
                self.add(record, sample, weighed, collector)?
            }
        }
        Some(())
    }

    fn add(
        &mut self,
        record: Record,
        sample: &Sample,
        weighed: Option<(usize, u64)>,
        collector: &mut Collector,
    ) -> Option<()> {
        let (task, time_ns) =
            (sample.task, self.origin_ns.and_then(|origin| sample.time.checked_sub(origin)));
        let Some(((metric, weight), time_ns)) = weighed.zip(time_ns) else { return Some(()) };
        let deep = self.deep.as_ref().filter(|deep| deep.metric() == metric);
        let may_stop = deep.is_some() && !sample.is_32_bit;
        if deep.is_some_and(|deep| deep.covers(task.tid, sample.time)) {
            return Some(());
        }
        let Unwound { kernel_depth, is_outgrown, .. } = self.unwind(record, sample, collector)?;
        self.overflows.samples += 1;
        self.overflows.cut += u64::from(is_outgrown);
        if may_stop {
            self.need.sampled(task, record.mode(), is_outgrown, collector);
        }
        let kernel = &self.chain[..kernel_depth];
        let taken = StackSample { metric, task, time_ns, weight, kernel };
        let placed = collector.place_stack(&taken, &self.stack);
        match self.fields.get_mut(metric)? {
            Some(fields) => {
                let labels = fields.of(Fields::native(sample.raw), &mut collector.run);
                collector.add_with_labels(placed, labels);
            }
            None => collector.add_sample(placed),
        }
        Some(())
    }

    /// Leaves the kernel's frames at the start of `chain`, and the others in `stack`.
    fn unwind(
        &mut self,
        record: Record,
        sample: &Sample,
        collector: &mut Collector,
    ) -> Option<Unwound> {
        let &Sample { task, stack: bytes, time: time_ns, .. } = sample;
        self.meet(task.pid, collector);
        self.chain.clear();
        self.chain.extend(sample.kernel_frames(record.mode()));
        let kernel_depth = self.chain.len();
        self.chain.extend(sample.chain_after(PERF_CONTEXT_USER).skip(1));
        let (kernel, frame_chain) = self.chain.split_at(kernel_depth);

        let stack = &mut self.stack;
        stack.clear();
        stack.time_ns = sample.time;
        let mut unwound = Unwound { kernel_depth, is_outgrown: false, registers: None };
        if !sample.registers.rest.is_empty() {
            let layout = match sample.is_32_bit && cfg!(target_arch = "x86_64") {
                true => &arcprof_isa::x86_64::registers::X86,
                false => &arcprof_isa::native::LAYOUT,
            };
            let registers = layout.registers(FORMAT.user_registers, sample.registers.words());
            let copy = &StackCopy { start: registers.sp()?, bytes, frame_chain };
            let watched = WatchedCopy::new(copy);
            stack.unwind(registers.clone(), &watched, &collector.code_of(task.pid));
            if stack.ending == Ending::Cut {
                let overflow = Overflow { task, time_ns, registers: &registers, copy };
                stack.ending = self.roots.complete(&overflow, &mut stack.frames, collector);
            }
            // Until `exec` returns, the registers are those of the old program, whose frames are no more.
            if !kernel.is_empty()
                && self.executing.contains(&task.pid)
                && (bytes.is_empty() || !collector.is_mapped(task.pid, registers.pc))
            {
                stack.clear();
            } else {
                self.executing.remove(&task.pid);
            }
            unwound.is_outgrown = stack.ending == Ending::Cut
                && watched.was_outgrown(&stack.frames, &collector.code_of(task.pid));
            unwound.registers = Some(registers);
        }
        Some(unwound)
    }
}

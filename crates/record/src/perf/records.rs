//! Reads the kernel's records, in the one layout that `open` asks for.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arcprof_collect::{Collector, Overflows, StackSample, Task, WatchedCopy};
use arcprof_linux::perf::Ring;
use arcprof_linux::procfs::{FileIdentity, MappedFile};
use arcprof_profile::Caveat;
use arcprof_symbols::unwind::{Ending, StackCopy};
use arcprof_symbols::{CodePointer, FileOffset};
use perf_event_open_sys::bindings::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::existing;
use super::on_cpu::OnCpu;
use super::open::Source;
use super::overlap::Overlap;
use super::roots::{Overflow, Roots};
use super::young::YoungThreads;

pub(super) const SAMPLE_FIELDS: u64 = (PERF_SAMPLE_IDENTIFIER
    | PERF_SAMPLE_IP
    | PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_PERIOD
    | PERF_SAMPLE_CALLCHAIN
    | PERF_SAMPLE_REGS_USER
    | PERF_SAMPLE_STACK_USER) as u64;

/// Where a record of this kind and size has the thread that was running, and after it the time.
fn task_offset(kind: u32, size: usize) -> usize {
    // Other records end with these two and the event's id.
    if kind == PERF_RECORD_SAMPLE { 24 } else { size.saturating_sub(24) }
}

/// When the oldest record in `ring` was made.
pub(super) fn next_time(ring: &Ring) -> Option<u64> {
    let (kind, size) = ring.peek()?;
    ring.peek_word(task_offset(kind, size) + 8)
}

#[derive(Default)]
pub(super) struct Reader {
    /// What each event id stands for.
    pub sources: FxHashMap<u64, Source>,
    /// When the window opened. Samples before it are dropped.
    pub origin_ns: Option<u64>,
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
    /// The processes whose mappings are known. Any other ran before we watched it.
    known: FxHashSet<u32>,
    /// The processes that have called `exec`, and have not been seen in their new program.
    executing: FxHashSet<u32>,
    /// Reused for each sample.
    chain: Vec<u64>,
    frames: Vec<CodePointer>,
    roots: Roots,
    build_ids: existing::BuildIds,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }

    fn words(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(
            self.bytes(count.checked_mul(8)?)?
                .as_chunks()
                .0
                .iter()
                .map(|word| u64::from_ne_bytes(*word)),
        )
    }

    fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    fn text(self) -> Option<&'a OsStr> {
        Some(OsStr::from_bytes(CStr::from_bytes_until_nul(self.0).ok()?.to_bytes()))
    }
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
        for (cpu, task) in self.on_cpu.as_ref().map(OnCpu::running).unwrap_or_default() {
            self.ran(cpu, task, time, collector);
        }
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
        let mut fields = Fields(record);
        let kind = fields.u32()?;
        let misc = u32::from(u16::from_ne_bytes(*fields.bytes(4)?.first_chunk()?));
        (kind == PERF_RECORD_SAMPLE || !is_for_young).then_some(())?;
        let mut running = Fields(record.get(task_offset(kind, record.len())..)?);
        let (running, time) = (running.task()?, running.u64()?);
        let is_switch_out = kind == PERF_RECORD_SWITCH && misc & PERF_RECORD_MISC_SWITCH_OUT != 0;
        if kind == PERF_RECORD_LOST || (kind == PERF_RECORD_SWITCH && !is_switch_out) {
            self.vacate(cpu);
        }
        self.ran(cpu, running, time, collector);
        if is_switch_out || kind == PERF_RECORD_EXIT {
            self.vacate(cpu);
        }
        match kind {
            PERF_RECORD_SAMPLE => {
                self.unreadable += u64::from(self.sample(fields, misc, cpu, collector).is_none())
            }
            PERF_RECORD_MMAP2 => collector.mapped(&mapping(fields, misc)?),
            PERF_RECORD_COMM => {
                let (task, name) = (fields.task()?, fields.text()?.to_string_lossy());
                if misc & PERF_RECORD_MISC_COMM_EXEC == 0 {
                    collector.named(task, &name);
                } else {
                    self.known.insert(task.pid);
                    self.executing.insert(task.pid);
                    self.roots.forget(task.pid);
                    collector.executed(task, &name);
                }
            }
            PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                let (pid, parent_pid, tid, parent_tid) =
                    (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
                if kind == PERF_RECORD_FORK {
                    self.meet(parent_pid, collector);
                    self.known.insert(pid);
                    if let Some(young) = &mut self.young {
                        young.started(parent_tid, tid, time);
                    }
                    collector.started(Task { pid: parent_pid, tid: parent_tid }, Task { pid, tid });
                } else {
                    self.known.remove(&tid);
                    self.executing.remove(&tid);
                    self.overlap.forget(tid);
                    self.roots.forget(tid);
                    if let Some(young) = &mut self.young {
                        young.ended(tid);
                    }
                    collector.exited(Task { pid, tid });
                }
            }
            PERF_RECORD_LOST => {
                // News of mappings may be among what was lost.
                self.known.clear();
                self.lost += fields.words(2)?.last()?;
            }
            PERF_RECORD_LOST_SAMPLES => self.unreadable += fields.u64()?,
            PERF_RECORD_THROTTLE if self.sources.contains_key(&fields.words(2)?.last()?) => {
                collector.run.warn(Caveat::Throttled)
            }
            _ => {}
        }
        Some(())
    }

    /// The metric and weight of a sample, or `None` if it does not count.
    fn weigh(&mut self, id: u64, tid: u32, cpu: i32, period: u64) -> Option<(usize, u64)> {
        let Some(&source) = self.sources.get(&id) else {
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

    fn sample(
        &mut self,
        mut fields: Fields,
        misc: u32,
        cpu: i32,
        collector: &mut Collector,
    ) -> Option<()> {
        let (id, ip, task, time, period) =
            (fields.u64()?, fields.u64()?, fields.task()?, fields.u64()?, fields.u64()?);
        let time_ns = self.origin_ns.and_then(|origin| time.checked_sub(origin));
        let Some(((metric, weight), time_ns)) = self.weigh(id, task.tid, cpu, period).zip(time_ns)
        else {
            return Some(());
        };
        self.meet(task.pid, collector);
        let chain_length = fields.u64()?;
        self.chain.clear();
        self.chain.extend(fields.words(chain_length)?);
        // Each part follows a marker, and begins with the interrupted instruction.
        let part = |marker| {
            let after = self
                .chain
                .iter()
                .position(|&entry| entry == marker)
                .map_or(&[][..], |at| &self.chain[at + 1..]);
            after.split(|&entry| entry >= PERF_CONTEXT_MAX).next().unwrap_or_default()
        };
        let ip = [ip];
        let kernel = match part(PERF_CONTEXT_KERNEL) {
            [] if misc & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL => &ip,
            frames => frames,
        };

        let mask = arcprof_isa::native::LAYOUT.mask;
        let layout = match fields.u64()? as u32 {
            PERF_SAMPLE_REGS_ABI_NONE => None,
            PERF_SAMPLE_REGS_ABI_32 if cfg!(target_arch = "x86_64") => {
                Some(&arcprof_isa::x86_64::registers::X86)
            }
            _ => Some(&arcprof_isa::native::LAYOUT),
        };
        let mut ending = Ending::Whole;
        self.frames.clear();
        if let Some(layout) = layout {
            let registers = layout.registers(mask, fields.words(mask.count_ones().into())?);
            let reserved = fields.u64()?;
            let copy = fields.bytes(reserved)?;
            let bytes = if reserved == 0 { copy } else { copy.get(..fields.u64()? as usize)? };
            let frame_chain = part(PERF_CONTEXT_USER).get(1..).unwrap_or_default();
            let copy = &StackCopy { start: registers.sp()?, bytes, frame_chain };
            let watched = WatchedCopy { copy, was_outgrown: false.into() };
            ending = collector.unwind(task.pid, registers.clone(), &watched, &mut self.frames);
            if ending == Ending::Cut {
                let overflow = Overflow { task, time_ns, registers: &registers, copy };
                ending = self.roots.complete(&overflow, &mut self.frames, collector);
            }
            // Until `exec` returns, the registers are those of the old program, whose frames are no more.
            if !kernel.is_empty()
                && self.executing.contains(&task.pid)
                && (bytes.is_empty() || !collector.is_mapped(task.pid, registers.pc))
            {
                self.frames.clear();
                ending = Ending::Whole;
            } else {
                self.executing.remove(&task.pid);
            }
            self.overflows.cut += u64::from(ending == Ending::Cut && watched.was_outgrown.get());
        }
        self.overflows.samples += 1;
        let sample = StackSample { metric, task, time_ns, weight, kernel, user: None };
        collector.sampled_frames(&sample, &self.frames, ending);
        Some(())
    }
}

fn mapping(mut fields: Fields<'_>, misc: u32) -> Option<MappedFile<'_>> {
    let (task, start, length, offset) =
        (fields.task()?, fields.u64()?, fields.u64()?, FileOffset(fields.u64()?));
    let identity = if misc & PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
        let (_device, number, generation) = (fields.u64()?, fields.u64()?, fields.u64()?);
        FileIdentity::Inode { number, generation }
    } else {
        let (size, build_id) = (fields.bytes(4)?[0], fields.bytes(20)?);
        FileIdentity::BuildId(build_id.get(..size.into())?.to_vec())
    };
    let _protection_and_flags = fields.u64()?;
    Some(MappedFile {
        pid: task.pid,
        addresses: start..start.checked_add(length)?,
        offset,
        path: Path::new(fields.text()?),
        identity,
    })
}

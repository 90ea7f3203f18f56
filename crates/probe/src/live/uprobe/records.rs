//! Moves records out of the rings quickly, and turns them into hits at leisure.

use std::ops::Range;

use arcprof_linux::Task;
use arcprof_linux::perf::{Fields, Record, Sample};
use arcprof_linux::ptrace::Tracee;
use perf_event_open_sys::bindings::*;

use super::super::calls::CallerState;
use super::super::hit::{Outcome, Sink};
use super::super::hits::{Hits, Seen};
use super::super::machine::caller_at;
use super::plan::Recorded;
use super::probes::Purpose;
use super::{Batch, FORMAT, Uprobes};
use crate::arch::Arch;
use crate::live::options::Backend;
use crate::value::expr::Machine;

const LARGEST_RECORD: usize = 8192;

/// If printing falls further behind than this, the rings fill and the kernel drops hits.
const BACKLOG_BYTES: usize = 512 << 20;
/// The rings are emptied again after this many records.
const RECORDS_AT_A_TIME: usize = 4096;

fn sample(record: &[u8]) -> Option<Sample<'_>> {
    Sample::read(&FORMAT, Record::take(&mut Fields::native(record))?.body)
}

impl Uprobes {
    /// Reports some of the hits so far, or `all` of them. Tells whether any remain.
    pub fn deliver(&mut self, hits: &mut Hits<impl Sink>, all: bool) -> bool {
        self.collect(all);
        for _ in 0..if all { self.backlog.len() } else { self.backlog.len().min(1) } {
            while self.report_some(hits) && all {
                self.collect(false);
            }
        }
        !self.backlog.is_empty()
    }

    fn collect(&mut self, whatever_the_backlog: bool) {
        if !whatever_the_backlog
            && self.backlog.iter().map(|batch| batch.bytes.len()).sum::<usize>() > BACKLOG_BYTES
        {
            return;
        }
        let mut batch = Batch::default();
        for (&tid, binding) in &mut self.threads {
            // Bounded, since the thread may write as fast as this reads.
            let (limit, mut time) = (batch.bytes.len() + binding.size, 0);
            while let Some((kind, _)) = binding.ring.peek().filter(|_| batch.bytes.len() < limit) {
                let start = batch.bytes.len() as u32;
                binding.ring.pop(|record| {
                    if kind == PERF_RECORD_SAMPLE {
                        time = sample(record).map_or(time, |sample| sample.time);
                        binding.received += 1;
                        batch.bytes.extend_from_slice(record);
                    }
                });
                binding.has_overflowed |= kind == PERF_RECORD_LOST;
                batch.records.push((time, tid, start..batch.bytes.len() as u32));
            }
            // The kernel tells of a loss only with the next hit, which may never come.
            binding.has_overflowed |= batch.bytes.len() + LARGEST_RECORD >= limit;
        }
        batch.records.sort_by_key(|record| record.0);
        batch.records.reverse();
        self.backlog.extend((!batch.records.is_empty()).then_some(batch));
    }

    /// Works on the oldest batch. Tells whether some of it is left.
    fn report_some(&mut self, hits: &mut Hits<impl Sink>) -> bool {
        let Some(mut batch) = self.backlog.pop_front() else { return false };
        let rest = batch.records.len().saturating_sub(RECORDS_AT_A_TIME);
        for (time_ns, tid, Range { start, end }) in batch.records.drain(rest..).rev() {
            if self.report(hits, tid, time_ns, &batch.bytes[start as usize..end as usize]).is_none()
            {
                hits.forget(tid.0, Outcome::Lost);
            }
        }
        if rest > 0 {
            self.backlog.push_front(batch);
        }
        rest > 0
    }

    fn report(
        &mut self,
        hits: &mut Hits<impl Sink>,
        tid: Tracee,
        time_ns: u64,
        record: &[u8],
    ) -> Option<()> {
        let sample = sample(record)?;
        // After eight common bytes come the probe's address and its number.
        let mut raw = Fields::native(sample.raw).after(8)?;
        let (address, probe) = (raw.u64()?, self.probes.get(raw.u64()? as usize)?);
        let bias = address.wrapping_sub(probe.address);
        let recorded = Recorded::new(&probe.plan, bias, raw.rest)?;
        let (task, machine) = (Task { pid: sample.task.pid, tid: tid.0 }, &recorded);
        let seen = &Seen { backend: Backend::Uprobe, task, time_ns, stalled_ns: 0, bias, machine };
        match &probe.purpose {
            Purpose::Actions(actions) => actions.iter().for_each(|action| {
                hits.trapped(action, seen, &mut |address, callers| {
                    caller_at(self.spaces.get(&tid)?, address, callers)
                })
            }),
            &Purpose::Return { site } => {
                let stack = machine.register(Arch::NATIVE.stack_pointer()).ok()? as u64;
                let frame = stack.wrapping_add(Arch::NATIVE.frame_offset_at_entry());
                let was_awaited = hits.end(
                    seen,
                    frame,
                    |call| call.site.index == site,
                    || CallerState::read(frame, machine),
                );
                self.orphans += u64::from(!was_awaited)
            }
        }
        Some(())
    }
}

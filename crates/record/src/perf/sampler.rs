//! Feeds a collector from the buffers of all CPUs, in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use arcprof_profile::Metric;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::EventKind;
use super::open::{Cpu, open_all};
use super::records::{Reader, next_time};
use crate::Collector;

pub(crate) struct PerfSampler {
    cpus: Vec<Cpu>,
    metrics: Vec<Metric>,
    reader: Reader,
    pub sees_kernel: bool,
}

#[derive(Default)]
pub(crate) struct Totals {
    /// How long the sampled threads were on a CPU, in the kernel too.
    pub cpu_ns: u64,
    pub lost: u64,
}

impl PerfSampler {
    pub fn open(pid: Pid, kinds: &[EventKind], frequency: u32) -> Result<Self> {
        let (cpus, sees_kernel) = open_all(pid, kinds, frequency)?;
        let ids =
            cpus.iter().flat_map(|cpu| &cpu.events).map(|event| (event.id, event.metric)).collect();
        let reader = Reader { metrics: ids, origin_ns: now_ns(), lost: 0, chain: Vec::new() };
        Ok(Self {
            cpus,
            metrics: kinds.iter().map(|kind| kind.metric(frequency)).collect(),
            reader,
            sees_kernel,
        })
    }

    pub fn metrics(&self) -> Vec<Metric> {
        self.metrics.clone()
    }

    /// Sleeps until a buffer fills up, `also` is readable, a signal arrives or the time has passed.
    pub fn wait(&self, also: Option<BorrowedFd>, longest: Duration) {
        let timeout = PollTimeout::try_from(longest).unwrap_or(PollTimeout::MAX);
        let descriptors = self.cpus.iter().map(|cpu| cpu.events[0].file.as_fd()).chain(also);
        let mut polled: Vec<_> =
            descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        _ = poll(&mut polled, timeout);
        // An event whose tasks are all gone is ready for ever.
        if polled[0].revents().is_some_and(|ready| ready.contains(PollFlags::POLLHUP)) {
            _ = poll(&mut polled[self.cpus.len()..], timeout);
        }
    }

    /// Newer records than the start of this call stay: what caused them may not be visible yet.
    pub fn drain(&mut self, collector: &mut Collector) {
        let horizon = now_ns();
        let next = |index: usize, cpu: &Cpu| {
            next_time(&cpu.ring).filter(|&time| time <= horizon).map(|time| Reverse((time, index)))
        };
        let mut oldest: BinaryHeap<_> =
            self.cpus.iter().enumerate().filter_map(|(index, cpu)| next(index, cpu)).collect();
        while let Some(Reverse((_, index))) = oldest.pop() {
            let cpu = &mut self.cpus[index];
            cpu.ring.pop(|record| self.reader.read(record, collector));
            oldest.extend(next(index, cpu));
        }
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for event in self.cpus.iter().flat_map(|cpu| &cpu.events) {
            // The count, the time enabled, and on newer kernels the samples lost.
            let mut words = [[0; 8]; 3];
            _ = (&event.file).read(words.as_flattened_mut());
            let [_, enabled, lost] = words.map(u64::from_ne_bytes);
            // Each CPU's event is enabled while its thread runs on any CPU.
            totals.cpu_ns = totals.cpu_ns.max(enabled);
            totals.lost += lost;
        }
        // A loss is written to the buffer only when a later record fits.
        totals.lost = totals.lost.max(self.reader.lost);
        totals
    }
}

fn now_ns() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

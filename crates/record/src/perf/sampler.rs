//! Feeds a collector from the buffers of all CPUs, in order of time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, ensure};
use arcprof_profile::Run;

use super::open::{Cpu, Events, Scope};
use super::records::{Reader, next_time};
use crate::program::Program;
use crate::sampler::{Sampler, Totals, now_ns, sleep_until_readable};
use crate::{Collector, Options, procfs};

/// A process that keeps starting threads is listed this often; by then they inherit the events.
const MOST_LISTINGS: usize = 8;

pub(crate) struct PerfSampler {
    events: Events,
    reader: Reader,
    clock: Clock,
}

/// What the time for which an event was enabled says about CPU time.
#[derive(Clone, Copy)]
enum Clock {
    /// Each CPU's event is enabled while its thread runs on any CPU.
    Shared,
    PerCpu,
    /// It includes idle time.
    Unknown,
}

impl PerfSampler {
    /// With `Scope::Thread`, samples every thread of that process.
    pub fn open(scope: Scope, options: &Options, collector: &mut Collector) -> Result<Self> {
        let events = Events::new(&options.events, options.frequency, scope)?;
        let clock = match scope {
            Scope::FromExec(_) | Scope::Thread(_) => Clock::Shared,
            Scope::Cgroup(_) => Clock::PerCpu,
            Scope::Machine => Clock::Unknown,
        };
        let mut sampler = Self { events, reader: Reader::default(), clock };
        match scope {
            Scope::Thread(pid) => sampler.attach(pid, collector)?,
            _ => sampler.add(scope)?,
        }
        Ok(sampler)
    }

    fn add(&mut self, scope: Scope) -> Result<()> {
        let opened = self.events.add(scope)?;
        self.reader.sources.extend(opened.iter().map(|event| (event.id, event.source)));
        Ok(())
    }

    fn attach(&mut self, pid: u32, collector: &mut Collector) -> Result<()> {
        let mut seen = BTreeSet::new();
        for listing in 0..MOST_LISTINGS {
            let new: Vec<_> = procfs::threads(pid).filter(|&tid| seen.insert(tid)).collect();
            if new.is_empty() {
                break;
            }
            self.reader.overlap.is_possible = listing > 0;
            new.into_iter().try_for_each(|tid| self.add(Scope::Thread(tid)))?;
        }
        ensure!(!self.events.scopes.is_empty(), "process {pid} has ended");
        self.reader.meet(pid, collector);
        Ok(())
    }

    /// Newer records than the start of this call stay: what caused them may not be visible yet.
    fn drain(&mut self, collector: &mut Collector) {
        let (cpus, horizon) = (&mut self.events.cpus, now_ns());
        let next = |index: usize, cpu: &Cpu| {
            next_time(&cpu.ring).filter(|&time| time <= horizon).map(|time| Reverse((time, index)))
        };
        let mut oldest: BinaryHeap<_> =
            cpus.iter().enumerate().filter_map(|(index, cpu)| next(index, cpu)).collect();
        while let Some(Reverse((_, index))) = oldest.pop() {
            let cpu = &mut cpus[index];
            cpu.ring.pop(|record| self.reader.read(record, collector));
            oldest.extend(next(index, cpu));
        }
    }
}

impl Sampler for PerfSampler {
    fn begin(&mut self) {
        self.reader.origin_ns = Some(now_ns());
    }

    fn pump(&mut self, collector: &mut Collector, program: &mut Program, longest: Duration) {
        let buffers = self.events.cpus.iter().map(|cpu| cpu.owner.as_fd());
        sleep_until_readable(buffers.chain(program.ending()), longest);
        program.check();
        self.drain(collector);
    }

    fn end(&mut self, _: &mut Program) {
        self.events.scopes.clear();
        self.events.cpus.clear();
    }

    fn totals(&self) -> Totals {
        let (mut cpu_ns, mut lost) = (0, 0);
        for (index, events) in self.events.scopes.iter().enumerate() {
            let (mut longest, mut all_enabled, mut all_running) = (0, 0, 0);
            for event in events {
                // Only newer kernels count the samples lost.
                let [_, enabled, running, lost_here] = event.event.counts();
                lost += lost_here;
                if event.source.metric == 0 {
                    longest = enabled.max(longest);
                    all_enabled += enabled;
                    all_running += running;
                }
            }
            let used = match self.clock {
                // Each can fall short: the first when a child ends far from that event's CPU, the
                // second when events take turns on a hardware counter.
                Clock::Shared => longest.max(all_running),
                Clock::PerCpu | Clock::Unknown => all_enabled,
            };
            cpu_ns += if self.reader.overlap.redundant.contains(&index) { 0 } else { used };
        }
        Totals {
            cpu_ns: (!matches!(self.clock, Clock::Unknown)).then_some(cpu_ns),
            // A loss is written to the buffer only when a later record fits.
            lost: lost.max(self.reader.lost),
        }
    }

    fn warn_of_gaps(&self, run: &mut Run) {
        let overflows = &self.reader.overflows;
        let more_room = if overflows.is_copy_small() { ", raise `ulimit -l`" } else { "" };
        overflows.warn(run, &format!("record a command or process with --no-perf{more_room}"));
    }

    fn omits_kernel_time(&self) -> bool {
        !self.events.kernel
    }
}

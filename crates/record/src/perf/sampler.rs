//! Feeds a collector from the buffers of all CPUs, in order of time.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use arcprof_collect::unsampled::Unsampled;
use arcprof_collect::{Collector, FieldLabels, Overflows, Task};
use arcprof_linux::perf::Scope;
use arcprof_linux::{now_ns, procfs};
use arcprof_patcher::{AfterExec, Work};
use arcprof_profile::{Caveat, Idle, Run};

use super::EventKind;
use super::cgroups::Cgroups;
use super::deep::DeepStacks;
use super::multiplexing::Coverage;
use super::open::{Events, highest_rate};
use super::records::Reader;
use super::waits::Waits;
use super::young::YoungThreads;
use crate::Options;
use crate::program::Program;
use crate::sampler::{Sampler, Totals, attach_descendants, sleep_until_readable};

/// A process that keeps starting threads is listed this often; by then they inherit the events.
const MOST_LISTINGS: usize = 8;

pub(crate) struct PerfSampler {
    events: Events,
    reader: Reader,
    clock: Clock,
    /// When the events of young threads next need attention.
    due_ns: Option<u64>,
    /// For each kind of event: when the window opened, and at the last batch.
    first_coverage: Vec<Coverage>,
    last_coverage: Vec<Coverage>,
    /// The processes that ran before their events were opened.
    attached: BTreeSet<u32>,
    /// Of a whole machine, when the window opened.
    idle_at_start: Option<u64>,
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
    /// With `Scope::Thread`, samples every thread of that process and of its descendants.
    pub fn open(
        scope: Scope,
        options: &Options,
        frequency: u32,
        collector: &mut Collector,
    ) -> Result<Self> {
        let mut kinds = options.events.clone();
        if options.method.samples_waits() {
            kinds.extend(Waits::events()?);
        }
        let events = Events::new(&kinds, frequency, scope)?;
        let clock = match scope {
            Scope::FromExec(_) | Scope::Thread(_) => Clock::Shared,
            Scope::Cgroup(_) => Clock::PerCpu,
            Scope::Machine => Clock::Unknown,
        };
        let (reader, due_ns, first_coverage, last_coverage) = Default::default();
        let (attached, idle_at_start) = Default::default();
        let mut sampler = Self {
            events,
            reader,
            clock,
            due_ns,
            first_coverage,
            last_coverage,
            attached,
            idle_at_start,
        };
        sampler.reader.kinds = kinds;
        let labels = |kind: &EventKind| Some(FieldLabels::new(&kind.name, kind.format.clone()?));
        sampler.reader.fields = options.events.iter().map(labels).collect();
        sampler.reader.overflows.copy_size = sampler.events.copy_size() as u64;
        match scope {
            Scope::Thread(pid) => sampler.add_process(pid, collector)?,
            _ => sampler.add(scope)?,
        }
        if sampler.events.kernel && !options.events.iter().all(EventKind::is_user_only) {
            collector.prepare_kernel();
        }
        if options.method.samples_waits() {
            sampler.follow_waits(options, collector)?;
        }

        sampler.reader.cgroups = scope.is_per_cpu().then(|| Cgroups::new(sampler.events.cgroups));
        let clock = options.events.iter().position(EventKind::is_whole_clock);
        if let Some(metric) = clock.filter(|_| !scope.is_per_cpu()) {
            let period_ns = sampler.events.period_ns();
            collector.unsampled = Some(Unsampled::new(metric as u32, period_ns));
            sampler.reader.young = YoungThreads::new(metric, period_ns, highest_rate());
            sampler.reader.on_cpu = Some(Default::default());
        }
        if let Some(metric) = options.events.iter().position(EventKind::is_clock)
            && !scope.is_per_cpu()
            && !options.events[metric].is_kernel_only()
        {
            let clock = sampler.events.attributes(&options.events[metric], scope, false);
            let period_ns = sampler.events.period_ns();
            sampler.reader.deep = Some(DeepStacks::new(clock, metric, period_ns));
        }
        if frequency != options.frequency() {
            let timed = collector.metrics.iter_mut().filter(|metric| metric.frequency > 0);
            timed.for_each(|metric| metric.frequency = frequency);
            collector.run.warn(Caveat::RateLimited { rate: frequency, limit: highest_rate() });
        }
        Ok(sampler)
    }

    /// Fails if a thread that waits already must be stopped to be unwound.
    fn follow_waits(&mut self, options: &Options, collector: &mut Collector) -> Result<()> {
        for pid in procfs::eldest(&options.target.processes()?) {
            self.add_process(pid, collector)?;
        }
        let listing = collector.prepare_kernel();
        let mut waits = Waits::new(&self.events.kinds, self.events.period_ns(), listing)?;
        for &pid in &self.attached {
            for tid in procfs::threads(pid) {
                let is_whole = waits.adopt(Task { pid, tid }, collector);
                ensure!(is_whole, "thread {tid} waits, and cannot be unwound without a stop");
            }
        }
        self.reader.waits = Some(waits);
        Ok(())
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
            self.reader.overlap.is_possible |= listing > 0;
            new.into_iter().try_for_each(|tid| self.add(Scope::Thread(tid)))?;
        }
        ensure!(!self.events.scopes.is_empty(), "process {pid} has ended");
        self.reader.meet(pid, collector);
        self.attached.insert(pid);
        Ok(())
    }

    /// How soon the buffers are read, so that a process with deep stacks loses few of them before
    /// it is stopped for its samples.
    fn vigilance(&self) -> Option<Duration> {
        const PART_OF_RUN: u64 = 200;
        const FOR_KNOWN_PROGRAM: u64 = 2;
        let (origin_ns, _) = self.reader.origin_ns.zip(self.reader.deep.as_ref())?;
        let period_ns = self.events.period_ns().max(1_000_000);
        let most = if self.reader.need.knows_deep_program() { FOR_KNOWN_PROGRAM } else { u64::MAX };
        let periods = ((now_ns() - origin_ns) / period_ns / PART_OF_RUN).clamp(1, most);
        // In step with the samples, our waking would put them in the switch back to the program.
        Some(Duration::from_nanos(periods * period_ns + fastrand::u64(..period_ns)))
    }

    fn drain(&mut self, collector: &mut Collector) {
        let (records, horizon) = self.events.backlog.take();
        for (record, origin) in records.iter() {
            self.reader.read(record, origin.cpu, origin.is_for_young, collector);
        }
        self.reader.reach(horizon, collector);
    }

    /// For each kind of event, since it was opened; and the records that the kernel has dropped.
    fn coverage(&self) -> (Vec<Coverage>, u64) {
        let (mut all, mut lost) = (vec![Coverage::default(); self.events.kinds.len()], 0);
        let scopes = self.events.scopes.iter().enumerate();
        for (_, events) in scopes.filter(|(at, _)| !self.reader.overlap.redundant.contains(at)) {
            let mut own = vec![Coverage::default(); all.len()];
            for event in events {
                let [_, enabled, running, lost_here] = event.event.counts();
                let Coverage { wanted_ns, counted_ns } = &mut own[event.source.metric];
                lost += lost_here;
                *counted_ns += running;
                *wanted_ns = match self.clock {
                    // The time enabled falls short when a child ends far from that event's CPU.
                    Clock::Shared => enabled.max(*wanted_ns).max(*counted_ns),
                    Clock::PerCpu | Clock::Unknown => enabled + *wanted_ns,
                };
            }
            for (all, own) in all.iter_mut().zip(own) {
                all.wanted_ns += own.wanted_ns;
                all.counted_ns += own.counted_ns;
            }
        }
        (all, lost)
    }

    /// The kinds of event that may have to take turns, by index.
    fn hardware_kinds(&self) -> impl Iterator<Item = (usize, &EventKind)> {
        self.events.kinds.iter().enumerate().filter(|(_, kind)| kind.needs_counter())
    }
}

impl Sampler for PerfSampler {
    fn add_process(&mut self, pid: u32, collector: &mut Collector) -> Result<()> {
        if self.attached.contains(&pid) {
            return Ok(());
        }
        self.attach(pid, collector)?;
        attach_descendants(pid, collector, |child, collector| {
            self.reader.overlap.is_possible = true;
            self.attach(child, collector)
        });
        Ok(())
    }

    fn begin(&mut self) {
        let origin_ns = *self.reader.origin_ns.insert(now_ns());
        self.reader.deep.iter_mut().for_each(|deep| deep.begin(origin_ns));
        self.reader.waits.iter_mut().for_each(|waits| waits.origin_ns = Some(origin_ns));
        self.idle_at_start = matches!(self.clock, Clock::Unknown).then(procfs::idle_ns).flatten();
        self.first_coverage = self.coverage().0;
        self.last_coverage = self.first_coverage.clone();
    }

    fn pump(&mut self, collector: &mut Collector, program: &mut Program, longest: Duration) {
        let left = self.due_ns.map(|due| Duration::from_nanos(due.saturating_sub(now_ns())));
        let longest = left.into_iter().chain(self.vigilance()).fold(longest, Duration::min);
        let alarm = self.reader.deep.as_ref().and_then(DeepStacks::alarm);
        sleep_until_readable(program.ending().into_iter().chain(alarm), longest);
        self.reader.deep.iter_mut().for_each(DeepStacks::take_stops);
        program.check();
        self.drain(collector);
        if let Some(deep) = &mut self.reader.deep {
            deep.answer_stops(Some(collector), program);
            self.reader.need.wanted.drain(..).for_each(|task| deep.add(task, program));
            // The samples of other events are still unwound from their copies.
            if self.events.kinds.len() == 1 {
                self.events.backlog.drop_stacks_of(deep.timed_threads());
            }
        }
        self.due_ns = self.reader.young.as_mut().and_then(|young| young.adjust(&mut self.events));
    }

    fn horizon_ns(&self) -> u64 {
        self.reader.horizon_ns
    }

    fn flush(&mut self, collector: &mut Collector, is_last: bool) {
        if let Some(waits) = self.reader.waits.as_mut().filter(|_| is_last) {
            waits.finish(collector);
        }
        if let Some((before_ns, origin_ns)) = self.idle_at_start.zip(self.reader.origin_ns) {
            let available_ns = (now_ns() - origin_ns) * self.events.cpu_count() as u64;
            let idle_ns =
                procfs::idle_ns().map(|ns| ns.saturating_sub(before_ns).min(available_ns));
            collector.run.idle = idle_ns.map(|idle_ns| Idle { idle_ns, available_ns });
            // The samples must reach as far.
            self.drain(collector);
        }
        if self.hardware_kinds().next().is_none() {
            return;
        }
        let now = self.coverage().0;
        for (metric, _) in self.hardware_kinds() {
            let samples = collector.batch.samples.iter_mut();
            let coverage = now[metric].since(self.last_coverage[metric]);
            coverage.scale(samples.filter(|sample| sample.metric == metric as u32));
        }
        self.last_coverage = now;
    }

    fn call_after_exec(&mut self, work: AfterExec) {
        if let Some(deep) = &mut self.reader.deep {
            deep.call_after_exec(work);
        }
    }

    fn lend_tracer(&mut self, pid: u32, to: &mut Collector, work: Work) -> Option<Result<()>> {
        self.reader.deep.as_mut()?.lend_tracer(pid, to, work)
    }

    fn holds_threads(&self) -> bool {
        self.reader.deep.as_ref().is_some_and(DeepStacks::holds_threads)
    }

    fn end(&mut self, program: &mut Program) {
        self.reader.deep.iter_mut().for_each(|deep| deep.end(program));
        (self.reader.young, self.reader.on_cpu, self.reader.waits) = (None, None, None);
        self.events.close();
    }

    fn totals(&self) -> Totals {
        let (coverage, counted_lost) = self.coverage();
        let cpu_ns = coverage.iter().map(|it| it.wanted_ns).max().unwrap_or(0);
        // A loss is written to the buffer only when a later record fits; newer kernels count them.
        let mut lost = if self.events.modern { counted_lost } else { self.reader.lost };
        if self.events.kinds.iter().all(EventKind::is_clock) {
            // The kernel counts other records too, and context switches can be very many.
            let due = cpu_ns / self.events.period_ns() * coverage.len() as u64;
            lost = lost.min(due.saturating_sub(self.reader.received));
        }
        Totals {
            cpu_ns: (!matches!(self.clock, Clock::Unknown)).then_some(cpu_ns),
            lost: lost + self.reader.unreadable,
        }
    }

    fn warn_of_gaps(&self, run: &mut Run, unsampled_ns: u64) {
        let stopped = self.reader.deep.as_ref().map_or(0, DeepStacks::samples);
        let samples = self.reader.overflows.samples + stopped;
        let overflows = Overflows { samples, ..self.reader.overflows };
        let more_room = if overflows.is_copy_small() { ", raise `ulimit -l`" } else { "" };
        let remedy = match self.reader.deep.as_ref().map(|deep| &deep.refusal) {
            Some(Some(cause)) => format!("let arcprof stop the process for its samples ({cause})"),
            Some(None) => {
                "record a longer run, since only a process's first samples are cut".into()
            }
            None => "record the CPU time of a command or process".into(),
        };
        overflows.warn(run, &format!("{remedy}{more_room}"));
        for (metric, kind) in self.hardware_kinds() {
            let coverage = self.last_coverage[metric].since(self.first_coverage[metric]);
            if let Some(warning) = coverage.warning(&kind.name) {
                run.warn(warning);
            }
        }
        if !self.events.kernel && unsampled_ns > run.cpu_ns.unwrap_or(0) / 20 {
            run.warn(Caveat::KernelNotSampled);
        }
    }
}

//! What the samplers have in common.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_linux::procfs;
use arcprof_linux::signals::ChildAlarm;
use arcprof_patcher::{AfterExec, Work};
use arcprof_profile::{Caveat, Run};
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::program::Program;

/// A sampler follows its processes from when it is made, and takes samples from `begin` to `end`.
pub(crate) trait Sampler {
    /// Before `begin`: follows another running process, and its descendants.
    fn add_process(&mut self, _pid: u32, _: &mut Collector) -> Result<()> {
        Ok(())
    }

    fn begin(&mut self) {}

    /// Collects what happens for at most `longest`, and notices the program's end.
    fn pump(&mut self, _: &mut Collector, program: &mut Program, longest: Duration) {
        sleep_until_readable(program.ending().into_iter(), longest);
        program.check();
    }

    fn end(&mut self, _: &mut Program) {}

    /// Since the sampler was made.
    fn totals(&self) -> Totals {
        Totals::default()
    }

    /// The collector has all the samples from before this time, on the monotonic clock.
    fn horizon_ns(&self) -> u64 {
        arcprof_linux::now_ns()
    }

    /// Tells the collector of every mapping, if it does not do so as they are made.
    fn catch_up(&mut self, _: &mut Collector) {}

    /// Hands over what it holds back, before a batch is taken.
    fn flush(&mut self, _: &mut Collector, _is_last: bool) {}

    /// `unsampled_ns` is the CPU time that no sample stands for.
    fn warn_of_gaps(&self, _: &mut Run, _unsampled_ns: u64) {}

    /// A sampler that traces its threads is the only one that can stop them.
    fn call_after_exec(&mut self, _: AfterExec) {}

    /// `None` unless it traces the process.
    fn lend_tracer(&mut self, _pid: u32, _: &mut Collector, _: Work) -> Option<Result<()>> {
        None
    }

    fn holds_threads(&self) -> bool {
        false
    }
}

/// For a program that may not be sampled.
pub(crate) struct NoSampler;

impl Sampler for NoSampler {}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// How long the sampled threads were on a CPU, in the kernel too.
    pub cpu_ns: Option<u64>,
    pub lost: u64,
}

/// Calls `attach` for each descendant of a running process, and warns of those for which it fails.
/// What an attached process starts is followed by the kernel.
pub(crate) fn attach_descendants(
    pid: u32,
    collector: &mut Collector,
    mut attach: impl FnMut(u32, &mut Collector) -> Result<()>,
) {
    /// Processes that are not attached yet may start others meanwhile.
    const MOST_LISTINGS: usize = 3;
    let mut seen = BTreeSet::from([std::process::id()]);
    seen.extend(procfs::descendants(std::process::id()));
    let mut refusals = Vec::new();
    for _ in 0..MOST_LISTINGS {
        let new: Vec<_> =
            procfs::descendants(pid).into_iter().filter(|&it| seen.insert(it)).collect();
        if new.is_empty() {
            break;
        }
        for child in new {
            let refusal = attach(child, collector).err().filter(|_| !procfs::has_ended(child));
            refusals.extend(refusal.map(|refusal| (child, refusal)));
        }
    }
    if let Some((child, refusal)) = refusals.first() {
        let all = refusals.len() as u64;
        collector.run.warn(Caveat::DescendantsMissing {
            pid,
            all,
            example: *child,
            refusal: refusal.to_string(),
        });
    }
}

/// When sampling ends: calls `serve` until it tells that no thread needs us any more. One that cannot
/// stop, as in a wait for a disk, is given up on.
pub(crate) fn settle(alarm: ChildAlarm, mut serve: impl FnMut() -> bool) {
    const LONGEST: Duration = Duration::from_millis(500);
    let started = Instant::now();
    while !serve() && started.elapsed() < LONGEST {
        sleep_until_readable([alarm.descriptor()].into_iter(), Duration::from_millis(1));
    }
}

/// A signal ends the sleep too.
pub(crate) fn sleep_until_readable<'a>(
    descriptors: impl Iterator<Item = BorrowedFd<'a>>,
    longest: Duration,
) {
    let mut polled: Vec<_> =
        descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
    _ = ppoll(&mut polled, Some(longest.into()), None);
}

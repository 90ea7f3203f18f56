//! What the samplers have in common, and the choice between them.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Result, anyhow};
use arcprof_profile::Run;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::ClockId;

use crate::perf::{PerfSampler, Scope, check_frequency};
use crate::program::Program;
use crate::trace::Tracer;
use crate::{Collector, Method, Options};

/// A sampler follows its processes from when it is made, and takes samples from `begin` to `end`.
pub(crate) trait Sampler {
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

    /// Tells the collector of every mapping, if it does not do so as they are made.
    fn catch_up(&mut self, _: &mut Collector) {}

    fn warn_of_gaps(&self, _: &mut Run) {}

    fn holds_threads(&self) -> bool {
        false
    }

    fn omits_kernel_time(&self) -> bool {
        false
    }
}

/// For a program that may not be sampled.
pub(crate) struct Bystander;

impl Sampler for Bystander {}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// How long the sampled threads were on a CPU, in the kernel too.
    pub cpu_ns: Option<u64>,
    pub lost: u64,
}

/// The sampler, and a note for the user if it is not the best one.
pub(crate) fn choose(
    scope: Scope,
    options: &Options,
    collector: &mut Collector,
) -> Result<(Box<dyn Sampler>, Option<String>)> {
    prepare_this_thread();
    let refusal = if matches!(options.method, Method::Best | Method::Perf) {
        check_frequency(options.frequency)?;
        match PerfSampler::open(scope, options, collector) {
            Ok(sampler) => return Ok((Box::new(sampler), None)),
            Err(refusal) if options.method == Method::Perf => return Err(refusal),
            Err(refusal) => Some(refusal),
        }
    } else {
        None
    };
    let (Scope::FromExec(pid) | Scope::Thread(pid)) = scope else {
        return Err(refusal.unwrap_or_else(|| anyhow!("ptrace can only sample a process")));
    };
    let tracer = Tracer::attach(pid, options, collector).map_err(|error| match &refusal {
        Some(refusal) => anyhow!("there is no way to sample:\n  {refusal}\n  {error}"),
        None => error,
    })?;
    const USING: &str =
        "Sampling with ptrace, which is slower than perf events and sees no kernel frames";
    let note = match refusal {
        Some(refusal) => Some(format!("{USING}. {refusal}.")),
        None => (options.method == Method::Ptrace)
            .then(|| format!("{USING}; leave out --no-perf to use them.")),
    };
    Ok((Box::new(tracer), note))
}

/// Following a thread takes descriptors. Call it after the program is forked.
pub fn raise_descriptor_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

/// Call it after the program is forked, so that it inherits nothing of this.
fn prepare_this_thread() {
    raise_descriptor_limit();
    // A sampler must get the CPU promptly, however many threads are busy. Anyone may ask for
    // short time slices, which are served first; a higher priority takes privilege.
    // SAFETY: all zeros is a valid `sched_attr`, which is as large as the calls are told.
    unsafe {
        let (mut attributes, size) =
            (std::mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if is_known
            && attributes.sched_policy == libc::SCHED_OTHER as u32
            && attributes.sched_nice == 0
        {
            attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
            attributes.sched_nice = -15;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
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

/// On the monotonic clock, which perf events are told to use too.
pub fn now_ns() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

//! One run of a program under observation.

use std::ffi::OsString;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use arcprof_symbols::DebugSearch;
use nix::errno::Errno;
use nix::unistd::Pid;

use crate::calls::CallCounter;
use crate::launch::{HeldChild, command_line, find_program};
use crate::perf::{EventKind, PerfSampler};
use crate::{Batch, Collector, ThisMachine, signals};

/// Files are opened at most this long after they are mapped.
const LONGEST_WAIT: Duration = Duration::from_millis(10);

pub enum Target {
    Command(Vec<OsString>),
}

pub struct Options {
    pub target: Target,
    pub events: Vec<EventKind>,
    pub frequency: u32,
    /// The shared runtime, to count calls with.
    pub runtime: Option<PathBuf>,
    pub debug_search: DebugSearch,
}

pub struct Session {
    sampler: PerfSampler,
    collector: Collector,
    counter: Option<CallCounter>,
    child: Pid,
    /// Readable when the child ends; old kernels have none.
    child_ended: Option<OwnedFd>,
    status: Option<ExitStatus>,
    /// The CPU time of the child and of those that it waited for, once it has ended.
    reaped_cpu_ns: u64,
    reaped_kernel_ns: u64,
    started: Instant,
}

impl Session {
    /// Whatever can fail does so before the program starts. `say` gets notes for the user.
    pub fn start(options: &Options, say: &dyn Fn(&str)) -> Result<Self> {
        let Target::Command(command) = &options.target;
        let program = find_program(Path::new(command.first().context("no command was given")?))?;
        let counter = options
            .runtime
            .as_ref()
            .map(|runtime| CallCounter::new(runtime, &program))
            .transpose()?;
        let held = HeldChild::new(
            command,
            &counter.as_ref().map(CallCounter::variables).unwrap_or_default(),
        )?;
        let sampler = PerfSampler::open(held.pid(), &options.events, options.frequency)?;

        let mut collector =
            Collector::new(sampler.metrics(), Box::new(ThisMachine), options.debug_search.clone());
        collector.run.command = command_line(command);
        if let Some(obstacle) = counter.as_ref().and_then(CallCounter::obstacle) {
            say(obstacle);
            collector.run.warn(obstacle);
        }
        signals::catch_endings(Some(held.pid()));
        let (child_ended, started) = (pidfd(held.pid()), Instant::now());
        let child = held.release()?;
        Ok(Self {
            sampler,
            collector,
            counter,
            child,
            child_ended,
            status: None,
            reaped_cpu_ns: 0,
            reaped_kernel_ns: 0,
            started,
        })
    }

    /// Waits briefly and collects what has happened. Returns whether there is more to come.
    pub fn pump(&mut self) -> Result<bool> {
        self.sampler.wait(self.child_ended.as_ref().map(AsFd::as_fd), LONGEST_WAIT);
        self.reap()?;
        self.sampler.drain(&mut self.collector);
        Ok(self.status.is_none())
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub fn take_batch(&mut self) -> Batch {
        if let Some(counter) = &mut self.counter {
            counter.collect(&mut self.collector);
        }
        let totals = self.sampler.totals();
        let run = &mut self.collector.run;
        // The first misses a program that the kernel stopped sampling; the second, orphans.
        run.cpu_ns = Some(totals.cpu_ns.max(self.reaped_cpu_ns));
        run.lost_samples = totals.lost;
        run.wall_ns = self.started.elapsed().as_nanos() as u64;
        self.collector.take_batch()
    }

    /// The batch that ends the recording, with the warnings that only the whole run can give.
    pub fn take_last_batch(&mut self) -> Batch {
        let mut batch = self.take_batch();
        if self.collector.running().any(|pid| Pid::from_raw(pid as i32) != self.child) {
            batch.run.warn("Other processes were still running when the command ended; the rest of their work is missing.");
        }
        if let Some(signal) = self.status.and_then(|status| status.signal()) {
            let name = nix::sys::signal::Signal::try_from(signal)
                .map_or(format!("signal {signal}"), |name| name.to_string());
            batch.run.warn(format!(
                "The program was ended by {name}; the profile is complete up to then."
            ));
        }
        if !self.sampler.sees_kernel && self.reaped_kernel_ns > self.reaped_cpu_ns / 20 + 10_000_000
        {
            let time = arcprof_profile::reports::text::duration(self.reaped_kernel_ns);
            batch.run.warn(format!("The {time} spent in the kernel could not be sampled; that takes root or CAP_PERFMON."));
        }
        if let Some(counter) = &self.counter {
            counter.warn_of_uncounted(&self.collector, &mut batch.run);
        }
        batch
    }

    fn reap(&mut self) -> Result<()> {
        let mut status = 0;
        // SAFETY: all zeros is a valid `rusage`, and both pointers are to live locals.
        let (reaped, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(self.child.as_raw(), &mut status, libc::WNOHANG, &mut usage), usage)
        };
        if Errno::result(reaped).context("cannot wait for the program")? > 0 {
            signals::forget_child();
            self.status = Some(ExitStatus::from_raw(status));
            let nanoseconds = |time: libc::timeval| {
                time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000
            };
            self.reaped_kernel_ns = nanoseconds(usage.ru_stime);
            self.reaped_cpu_ns = nanoseconds(usage.ru_utime) + self.reaped_kernel_ns;
        }
        Ok(())
    }
}

fn pidfd(pid: Pid) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointers, and a descriptor that it returns is new and ours.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as i32))
    }
}

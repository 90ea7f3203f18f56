//! Gets the sampler a CPU when its own wake-up has not.
//!
//! A thread that has just run may not displace another. The scheduler then does not look again
//! until the other blocks or the kernel ticks, so the rest of a short burst would never be sampled.
//! A second thread, which does nothing but wake up, makes it look again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arcprof_linux::priority::spawn_prompt_thread;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::unistd::Pid;

const INTERVAL: Duration = Duration::from_micros(100);

pub struct Nudger {
    shared: Arc<(TimerFd, AtomicBool)>,
    thread: Pid,
    cpu: Option<usize>,
    is_armed: bool,
}

impl Nudger {
    pub fn start() -> Option<Self> {
        let started = Self::try_start();
        started.inspect_err(|error| log::debug!("no thread to nudge the scheduler: {error}")).ok()
    }

    fn try_start() -> std::io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let shared = Arc::new((timer, AtomicBool::new(false)));
        let its = shared.clone();
        let (_, thread) = spawn_prompt_thread(move || {
            let (timer, is_done) = &*its;
            while timer.wait().is_ok() && !is_done.load(Relaxed) {}
        })?;
        Ok(Self { shared, thread, cpu: None, is_armed: false })
    }

    /// The calling thread is about to sleep for `time`, and is nudged if it has not called again then.
    pub fn expect_after(&mut self, time: Duration) {
        let cpu = sched_getcpu().ok();
        if let Some(cpu) = cpu.filter(|_| std::mem::replace(&mut self.cpu, cpu) != cpu) {
            let mut only = CpuSet::new();
            _ = only.set(cpu).and_then(|()| sched_setaffinity(self.thread, &only));
        }
        let times = Expiration::IntervalDelayed((time + INTERVAL).into(), INTERVAL.into());
        _ = self.shared.0.set(times, TimerSetTimeFlags::empty());
        self.is_armed = true;
    }

    pub fn rest(&mut self) {
        if std::mem::take(&mut self.is_armed) {
            _ = self.shared.0.unset();
        }
    }
}

impl Drop for Nudger {
    fn drop(&mut self) {
        self.shared.1.store(true, Relaxed);
        self.expect_after(Duration::ZERO);
    }
}

//! The signal that interrupts a tracer's blocking calls, and the deadlock that it breaks.
//!
//! A thread in `execve` holds a lock until the other threads are gone, and those that we trace go
//! only when we let them. `PTRACE_SEIZE` waits for that lock, and is restarted after any signal. So
//! it is the signal's handler that must let them go.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::gettid;

use super::event::{peek_at, reap};
use super::tracee::{Pace, Tracee};
use crate::procfs;

pub const ALARM: Signal = Signal::SIGURG;
const INTERVAL: Duration = Duration::from_millis(5);

thread_local! {
    /// The process of which this thread is seizing a thread, or 0.
    static SEIZING: Cell<u32> = const { Cell::new(0) };
}

/// From now on, `ALARM` makes a blocking call fail with EINTR.
pub fn catch_alarm() -> nix::Result<()> {
    extern "C" fn handle(_: c_int) {
        let errno = Errno::last_raw();
        if let pid @ 1.. = SEIZING.get() {
            let_dying_threads_go(pid);
        }
        Errno::set_raw(errno);
    }
    let action = SigAction::new(SigHandler::Handler(handle), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing unless it has interrupted `SeizingAlarm::during`, which holds no lock.
    unsafe { sigaction(ALARM, &action) }.map(drop)
}

/// Sends `ALARM` to the thread that has made it, again and again.
pub(super) struct SeizingAlarm {
    pid: u32,
    _timer: Option<Timer>,
}

impl SeizingAlarm {
    pub fn start(pid: u32) -> Self {
        let to_us =
            SigevNotify::SigevThreadId { signal: ALARM, thread_id: gettid().as_raw(), si_value: 0 };
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(to_us)).ok();
        if let Some(timer) = &mut timer {
            _ = timer.set(Expiration::Interval(INTERVAL.into()), TimerSetTimeFlags::empty());
        }
        Self { pid, _timer: timer }
    }

    /// `seize` must be a bare system call.
    pub fn during<T>(&self, seize: impl FnOnce() -> T) -> T {
        SEIZING.set(self.pid);
        let result = seize();
        SEIZING.set(0);
        result
    }
}

fn let_dying_threads_go(pid: u32) {
    for tid in procfs::threads(pid) {
        let Ok(info) = peek_at(libc::P_PID, tid, libc::WSTOPPED | libc::WNOHANG) else { continue };
        // SAFETY: `waitid` fills in these fields, or leaves them 0.
        let (has_event, status) = unsafe { (info.si_pid() != 0, info.si_status()) };
        match info.si_code {
            libc::CLD_TRAPPED if status >> 8 == libc::PTRACE_EVENT_EXIT => {
                _ = Tracee(tid).resume(Pace::Free, 0)
            }
            libc::CLD_TRAPPED | libc::CLD_STOPPED => {}
            // The kernel itself removes a main thread that an `exec` has ended.
            _ if has_event && tid != pid => _ = reap(Some(Tracee(tid)), libc::WNOHANG, false),
            _ => {}
        }
    }
}

//! Waiting for threads to stop or end.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;

use super::tracee::{Pace, Tracee};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ended(Exit),
    /// On the way into or out of a system call.
    Syscall,
    /// Before this signal is delivered.
    Signal(c_int),
    /// It has made a thread or a process, and is still inside that system call.
    Spawned,
    Executed,
    Exiting,
    /// Job control stopped it.
    Suspended,
    /// We asked it to stop, or it is new, or its suspension is over.
    Woken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub status: ExitStatus,
    /// Of the process, and of the children which it has waited for. 0 unless it was asked for.
    pub cpu_ns: u64,
}

/// `which` is one of this thread's children and tracees, or `None` for any.
pub fn reap(
    which: Option<Tracee>,
    flags: c_int,
    wants_cpu_time: bool,
) -> io::Result<Option<(Tracee, Event)>> {
    let (mut status, flags) = (0, flags | libc::__WALL | libc::__WNOTHREAD);
    let which = which.map_or(-1, |tracee| tracee.0 as i32);
    // SAFETY: all zeros is a valid `rusage`, and it and `status` outlive the call.
    let (tid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        let wanted = if wants_cpu_time { &raw mut usage } else { std::ptr::null_mut() };
        (Errno::result(libc::wait4(which, &mut status, flags, wanted))?, usage)
    };
    let ns = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    let event = match (libc::WSTOPSIG(status), status >> 16) {
        _ if !libc::WIFSTOPPED(status) => Event::Ended(Exit {
            status: ExitStatus::from_raw(status),
            cpu_ns: ns(usage.ru_utime) + ns(usage.ru_stime),
        }),
        (signal, 0) if signal == libc::SIGTRAP | 0x80 => Event::Syscall,
        (signal, 0) => Event::Signal(signal),
        (_, libc::PTRACE_EVENT_EXEC) => Event::Executed,
        (_, libc::PTRACE_EVENT_EXIT) => Event::Exiting,
        (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) => Event::Woken,
        (_, libc::PTRACE_EVENT_STOP) => Event::Suspended,
        _ => Event::Spawned,
    };
    Ok((tid > 0).then_some((Tracee(tid as u32), event)))
}

/// Whose event `reap` would take next.
pub fn next_to_report() -> Option<Tracee> {
    let info = peek_at(libc::P_ALL, 0, libc::WNOHANG | libc::__WNOTHREAD).ok()?;
    // SAFETY: `waitid` fills in this field, or leaves it 0.
    Some(Tracee(unsafe { info.si_pid() } as u32)).filter(|tracee| tracee.0 != 0)
}

/// Tells of an event, and leaves it to be reaped.
pub(super) fn peek_at(kind: libc::idtype_t, id: u32, flags: c_int) -> io::Result<libc::siginfo_t> {
    let flags = flags | libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: all zeros is a valid `siginfo_t`, and it outlives the call.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        loop {
            match Errno::result(libc::waitid(kind, id, &mut info, flags)) {
                Err(Errno::EINTR) => {}
                result => return Ok(result.map(|_| info)?),
            }
        }
    }
}

/// The next event of `which`, or of any thread.
pub fn wait(which: Option<Tracee>) -> io::Result<(Tracee, Event)> {
    loop {
        match reap(which, 0, false) {
            Ok(Some(report)) => return Ok(report),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

impl Tracee {
    /// Lets it run to its next stop, and waits for that. If it is killed meanwhile, this fails and
    /// leaves its end for `wait` to report.
    pub fn advance(self, pace: Pace) -> io::Result<Event> {
        let mut was_stopped = false;
        loop {
            self.resume(pace, 0)?;
            if self.peek(0)? {
                return Err(Errno::ESRCH.into());
            }
            match wait(Some(self))?.1 {
                Event::Signal(libc::SIGSTOP) | Event::Suspended => was_stopped = true,
                Event::Woken => {}
                Event::Exiting | Event::Ended(_) => {
                    _ = self.resume(Pace::Free, 0);
                    return Err(Errno::ESRCH.into());
                }
                event => {
                    if was_stopped {
                        self.send(libc::SIGSTOP);
                    }
                    return Ok(event);
                }
            }
        }
    }

    /// Whether it was killed during the stop that is being handled.
    pub fn is_dying(self) -> bool {
        self.position().is_err() || self.peek(libc::WNOHANG).unwrap_or(true)
    }

    /// Whether the event that waits, or the next one, is the thread's end.
    fn peek(self, flags: c_int) -> io::Result<bool> {
        let info = peek_at(libc::P_PID, self.0, flags | libc::WSTOPPED)?;
        // SAFETY: `waitid` fills in these fields, or leaves them 0.
        let (tid, status) = unsafe { (info.si_pid(), info.si_status()) };
        let is_exiting = status >> 8 == libc::PTRACE_EVENT_EXIT;
        Ok(tid != 0 && (info.si_code != libc::CLD_TRAPPED || is_exiting))
    }
}

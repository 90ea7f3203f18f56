//! Tracing one thread for as long as it takes to get through an `exec`.
//!
//! The calling thread must trace nothing else. When it ends, the kernel lets its tracee go, and
//! hands a dead one to its parent.

use anyhow::Result;

use super::event::{Event, peek_at, wait};
use super::tracee::{Pace, Tracee};

/// A thread that makes more system calls than this was led away from its `exec` by a signal handler.
const MOST_STOPS: usize = 4000;

impl Tracee {
    /// It makes no further system call unseen.
    pub fn seize_for_exec(self) -> Result<()> {
        self.seize_with(libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC)?;
        Ok(self.interrupt()?)
    }

    /// The thread under its new id, stopped in its `exec`. `None` if it has ended, or if the `exec`
    /// has failed and, unless it `may_retry`, it has been let go.
    pub fn await_exec(self, may_retry: bool) -> Option<Self> {
        let mut is_executing = false;
        for _ in 0..MOST_STOPS {
            is_next_a_stop().then_some(())?;
            let (tracee, event) = wait(None).ok()?;
            _ = match event {
                Event::Executed => return Some(tracee),
                Event::Syscall if is_executing && !may_retry => {
                    return tracee.detach().ok().and(None);
                }
                Event::Syscall => {
                    let call = tracee.syscall_info().unwrap_or_default();
                    is_executing = call.is_entry()
                        && [libc::SYS_execve, libc::SYS_execveat].contains(&call.value);
                    tracee.resume(Pace::ToSyscall, 0)
                }
                Event::Signal(signal) => tracee.resume(Pace::ToSyscall, signal),
                Event::Suspended => tracee.listen(),
                _ => tracee.resume(Pace::ToSyscall, 0),
            };
        }
        None
    }
}

/// Waits for the next event, and leaves it there: a child's end is for its parent to reap.
fn is_next_a_stop() -> bool {
    peek_at(libc::P_ALL, 0, libc::WSTOPPED | libc::__WNOTHREAD)
        .is_ok_and(|info| info.si_code == libc::CLD_TRAPPED)
}

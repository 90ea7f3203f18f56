//! The process whose end also ends a session.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::process::ExitStatus;

use arcprof_linux::ptrace::{Event, Tracee, reap};
use arcprof_linux::{procfs, signals};
use nix::errno::Errno;

/// By default there is none, as for a cgroup.
#[derive(Default)]
pub(crate) struct Program {
    pub pid: Option<u32>,
    pub is_child: bool,
    /// Readable when it ends; old kernels have none.
    descriptor: Option<OwnedFd>,
    pub has_ended: bool,
    /// Only for our own child.
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub status: ExitStatus,
    /// Of the process, and of the children which it has waited for.
    pub cpu_ns: u64,
}

impl Program {
    pub fn new(pid: u32, is_child: bool) -> Self {
        // SAFETY: the call takes no pointers, and a descriptor that it returns is new and ours.
        let descriptor = unsafe {
            let opened = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0));
            opened.ok().map(|descriptor| OwnedFd::from_raw_fd(descriptor as i32))
        };
        Self { pid: Some(pid), is_child, descriptor, ..Self::default() }
    }

    /// Becomes readable when the program ends.
    pub fn ending(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor.as_ref().map(AsFd::as_fd)
    }

    /// Notices the end of a program that is not traced.
    pub fn check(&mut self) {
        match self.pid.filter(|_| !self.has_ended) {
            Some(pid) if self.is_child => _ = self.next_event(Some(Tracee(pid))),
            Some(pid) if procfs::has_ended(pid) => (self.has_ended, self.descriptor) = (true, None),
            _ => {}
        }
    }

    /// Of `which` or of any thread, if there is one already. It may be the program's end.
    pub fn next_event(&mut self, which: Option<Tracee>) -> Option<(Tracee, Event)> {
        // SAFETY: all zeros is a valid `rusage`.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        let (tracee, event) = reap(which, libc::WNOHANG, Some(&mut usage)).ok()??;
        if let Event::Ended(status) = event
            && self.pid == Some(tracee.0)
            && !self.has_ended
        {
            signals::forget_child();
            let [user_ns, kernel_ns] = [usage.ru_utime, usage.ru_stime]
                .map(|time| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000);
            (self.has_ended, self.descriptor) = (true, None);
            self.exit = self.is_child.then_some(Exit { status, cpu_ns: user_ns + kernel_ns });
        }
        Some((tracee, event))
    }
}

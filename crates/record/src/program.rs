//! The process whose end also ends a session.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use arcprof_linux::ptrace::{Event, Exit, Tracee, reap};
use arcprof_linux::{procfs, signals};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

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
        let Some(pid) = self.pid.filter(|_| !self.has_ended) else { return };
        if !self.is_child {
            self.has_ended = procfs::has_ended(pid);
            self.descriptor.take_if(|_| self.has_ended);
        } else if self.is_reapable(pid)
            && let Ok(Some((_, Event::Ended(exit)))) = reap(Some(Tracee(pid)), libc::WNOHANG, true)
        {
            signals::forget_child();
            self.ended(exit);
        }
    }

    /// While the patcher's thread traces our child, a wait would take its stops.
    fn is_reapable(&self, pid: u32) -> bool {
        let Some(ending) = self.ending() else { return procfs::has_ended(pid) };
        poll(&mut [PollFd::new(ending, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }

    pub fn ended(&mut self, exit: Exit) {
        (self.has_ended, self.descriptor) = (true, None);
        self.exit = self.is_child.then_some(exit);
    }
}

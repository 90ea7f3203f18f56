//! The process whose end also ends a session.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use arcprof_linux::ptrace::{Event, Exit, Tracee, reap};
use arcprof_linux::{procfs, signals};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// By default there is none, as for a cgroup.
#[derive(Default)]
pub(crate) struct Program {
    /// Of several, the one whose end is awaited before that of the `others`.
    pub pid: Option<u32>,
    others: Vec<u32>,
    pub is_thread: bool,
    pub is_child: bool,
    /// Readable when it ends; old kernels have none.
    descriptor: Option<OwnedFd>,
    pub has_ended: bool,
    /// Only for our own child.
    pub exit: Option<Exit>,
}

impl Program {
    pub fn child(pid: u32) -> Self {
        Self { pid: Some(pid), is_child: true, descriptor: descriptor_of(pid), ..Self::default() }
    }

    /// It ends when all of them have.
    pub fn processes(pids: &[u32]) -> Self {
        let mut program = Self { others: pids.to_vec(), ..Self::default() };
        program.await_next();
        program
    }

    /// The same for threads.
    pub fn threads(tids: &[u32]) -> Self {
        Self { is_thread: true, descriptor: None, ..Self::processes(tids) }
    }

    fn await_next(&mut self) {
        let next = self.others.pop();
        self.descriptor = next.filter(|_| !self.is_thread).and_then(descriptor_of);
        (self.pid, self.has_ended) = (next.or(self.pid), next.is_none());
    }

    /// Becomes readable when the program ends.
    pub fn ending(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor.as_ref().map(AsFd::as_fd)
    }

    /// Notices the end of a program that is not traced.
    pub fn check(&mut self) {
        let Some(pid) = self.pid.filter(|_| !self.has_ended) else { return };
        if !self.is_child {
            let has_ended = if self.is_thread { procfs::is_dead } else { procfs::has_ended };
            if has_ended(pid) {
                self.await_next();
            }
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
        match self.is_child {
            true => (self.has_ended, self.descriptor, self.exit) = (true, None, Some(exit)),
            false => self.check(),
        }
    }
}

fn descriptor_of(pid: u32) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointers, and a descriptor that it returns is new and ours.
    unsafe {
        let opened = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0));
        opened.ok().map(|descriptor| OwnedFd::from_raw_fd(descriptor as i32))
    }
}

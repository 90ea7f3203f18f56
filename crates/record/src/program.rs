//! The process whose end also ends a session.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;

use crate::{procfs, signals};

/// By default there is none, as for a cgroup.
#[derive(Default)]
pub(crate) struct Program {
    pub pid: Option<u32>,
    pub is_child: bool,
    /// Readable when it ends; old kernels have none.
    descriptor: Option<OwnedFd>,
    pub has_ended: bool,
    /// Only for our own child.
    pub exit: Option<Change>,
}

/// What `wait4` reports of a thread that has stopped or ended.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub tid: u32,
    pub status: ExitStatus,
    /// Of its process, and of the children which that has waited for.
    pub cpu_ns: u64,
    pub kernel_ns: u64,
}

impl Change {
    /// Of `which` among this thread's children and tracees, or with -1 of any. Does not block.
    pub fn take(which: i32) -> Option<Self> {
        let (mut status, flags) = (0, libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD);
        // SAFETY: all zeros is a valid `rusage`, and both pointers are to live locals.
        let (tid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(which, &mut status, flags, &mut usage), usage)
        };
        let nanoseconds =
            |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
        let kernel_ns = nanoseconds(usage.ru_stime);
        (tid > 0).then(|| Self {
            tid: tid as u32,
            status: ExitStatus::from_raw(status),
            cpu_ns: nanoseconds(usage.ru_utime) + kernel_ns,
            kernel_ns,
        })
    }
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
            Some(pid) if self.is_child => {
                Change::take(pid as i32).into_iter().for_each(|end| self.ended(end))
            }
            Some(pid) if procfs::has_ended(pid) => (self.has_ended, self.descriptor) = (true, None),
            _ => {}
        }
    }

    /// A thread has ended, which may be the program's last.
    pub fn ended(&mut self, end: Change) {
        if self.pid == Some(end.tid) {
            signals::forget_child();
            (self.has_ended, self.descriptor) = (true, None);
            self.exit = self.is_child.then_some(end);
        }
    }
}

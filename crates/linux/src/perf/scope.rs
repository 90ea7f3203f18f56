//! The threads or CPUs that an event is opened for.

use std::fs::File;
use std::os::fd::AsRawFd;

use perf_event_open_sys::bindings::PERF_FLAG_PID_CGROUP;

/// Whose work a set of events samples.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// A process from its next `exec` on, and all that it starts.
    FromExec(u32),
    /// A thread from now on, and all that it starts.
    Thread(u32),
    Cgroup(&'a File),
    Machine,
}

impl Scope<'_> {
    pub fn is_per_cpu(self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Machine)
    }

    /// The `pid` and `flags` of perf_event_open.
    pub fn arguments(self) -> (i32, u32) {
        match self {
            Self::FromExec(id) | Self::Thread(id) => (id as i32, 0),
            Self::Cgroup(folder) => (folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
            Self::Machine => (-1, 0),
        }
    }
}

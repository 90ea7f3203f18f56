//! One open perf event.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::{ioctls, perf_event_open};

pub struct PerfEvent(File);

impl PerfEvent {
    /// Its records are timed by the monotonic clock.
    pub fn open(
        mut attributes: perf_event_attr,
        pid: i32,
        cpu: i32,
        flags: u32,
    ) -> io::Result<Self> {
        attributes.size = size_of::<perf_event_attr>() as u32;
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_use_clockid(1);
        let flags = (flags | PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: the attributes are as large as they say, and a descriptor that is returned is new and ours.
        unsafe {
            let descriptor = Errno::result(perf_event_open(&mut attributes, pid, cpu, -1, flags))?;
            Ok(Self(File::from_raw_fd(descriptor)))
        }
    }

    /// How its samples are marked.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event's, and `id` is where the call writes.
        Errno::result(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    /// Sends its records to the ring of `owner`.
    pub fn share_ring_of(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are perf events'.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) })?;
        Ok(())
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is a perf event's.
        Errno::result(unsafe { request(self.0.as_raw_fd(), 0) })?;
        Ok(())
    }

    /// Also for the threads that inherit it from now on, but not for those that have.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event's, and the call reads the number that it points to.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), PERIOD as _, &raw const period) })?;
        Ok(())
    }

    /// Has each sample send `signal` to the thread.
    pub fn signal_samples(&self, tid: u32, signal: c_int) -> io::Result<()> {
        const F_SETSIG: c_int = 10;
        const F_SETOWN_EX: c_int = 15;
        const F_OWNER_TID: c_int = 0;
        let (descriptor, owner) = (self.0.as_raw_fd(), [F_OWNER_TID, tid as c_int]);
        // SAFETY: `owner` is laid out as an `f_owner_ex`, and the other calls take numbers.
        unsafe {
            Errno::result(libc::fcntl(descriptor, F_SETOWN_EX, &raw const owner))?;
            Errno::result(libc::fcntl(descriptor, F_SETSIG, signal))?;
            Errno::result(libc::fcntl(descriptor, libc::F_SETFL, libc::O_ASYNC))?;
        }
        Ok(())
    }

    /// Enables it, and adds to the number of samples after which it disables itself.
    pub fn allow_samples(&self, count: u32) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event's.
        Errno::result(unsafe { ioctls::REFRESH(self.0.as_raw_fd(), count as _) })?;
        Ok(())
    }

    /// Its count, then what its `read_format` asks for, then zeros.
    pub fn counts<const N: usize>(&self) -> [u64; N] {
        let mut words = [[0; 8]; N];
        _ = (&self.0).read(words.as_flattened_mut());
        words.map(u64::from_ne_bytes)
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

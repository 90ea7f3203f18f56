//! Has a process ignore a signal.

use std::ffi::c_int;

use anyhow::Result;
use arcprof_isa::native::syscall::scratch;
use arcprof_linux::ptrace::{Follow, Tracee};

use crate::inject::Injector;

/// Makes the thread's process ignore `signal`, so that one which outlives us does no harm. A traced
/// thread stops even for a signal that it ignores. Call it at `Stop::Woken`.
pub fn ignore_signal(tracee: Tracee, signal: c_int, follow: Follow) -> Result<()> {
    let (injector, place) = (Injector::new(tracee, follow)?, scratch(&tracee.registers()?, 4));
    let saved: [u64; 4] = tracee.read_words(place)?;
    tracee.write_words(place, &[libc::SIG_IGN as u64, 0, 0, 0])?;
    let result = injector.call(tracee, libc::SYS_rt_sigaction, &[signal as u64, place, 0, 8]);
    tracee.write_words(place, &saved)?;
    // Only on its way from such a stop does the kernel restart the call that the thread was in.
    tracee.interrupt()?;
    Ok(result?.map(drop)?)
}

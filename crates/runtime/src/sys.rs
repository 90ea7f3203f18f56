//! The system calls that only the runtime makes: sleeping, clocks and signal masks.

pub use arcprof_abi::sys::*;

pub fn sleep(nanoseconds: u64) {
    let time = [0, nanoseconds];
    // SAFETY: it reads a `timespec`, which is two words.
    _ = unsafe { call(NANOSLEEP, [at(&time)]) };
}

pub const PROCESS_CPU_CLOCK: usize = 2;

pub fn thread_cpu_clock(tid: u32) -> usize {
    (!(tid as i32) << 3 | 6) as usize
}

pub fn clock_ns(clock: usize) -> Option<u64> {
    let mut time = [0u64; 2];
    // SAFETY: it writes a `timespec`, which is two words.
    unsafe { call(CLOCK_GETTIME, [clock, at(&raw mut time)]) }.ok()?;
    Some(time[0] * 1_000_000_000 + time[1])
}

/// Blocks all signals for as long as it lives.
pub struct SignalsBlocked(Result<u64>);

impl SignalsBlocked {
    pub fn new() -> Self {
        Self(set_signal_mask(u64::MAX))
    }

    /// They are not in a process that is confined.
    pub fn are_blocked(&self) -> bool {
        self.0.is_ok()
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        if let Ok(before) = self.0 {
            // SAFETY: the set is of the size that is given. The process may have been confined
            // meanwhile, by another thread, and must still get its signals back.
            _ = unsafe { call_for_program(SIGPROCMASK, [SET_MASK, at(&before), 0, 8, 0, 0]) };
        }
    }
}

const SET_MASK: usize = 2;

fn set_signal_mask(mask: u64) -> Result<u64> {
    let mut before = 0u64;
    // SAFETY: both sets are of the size that is given.
    unsafe { call(SIGPROCMASK, [SET_MASK, at(&mask), at(&raw mut before), 8]) }?;
    Ok(before)
}

/// Takes a blocked signal if it is pending, so that it is never delivered.
pub fn discard_signal(signal: u32) {
    // SAFETY: it reads the set and a `timespec`, and writes nothing.
    _ = unsafe { call(SIGTIMEDWAIT, [at(&(1u64 << (signal - 1))), 0, at(&[0u64; 2]), 8]) };
}

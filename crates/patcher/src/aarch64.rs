//! What the patcher needs of aarch64.

use std::arch::asm;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use arcprof_instrument::arena::{DIRECTORY, SHARERS};
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;
use rustc_hash::FxHashSet;

/// How many words after its saved `pc` a signal frame has this one: the magic number and the size
/// of the record of the vector registers, which comes first.
pub const SIGNAL_FRAME_MARK: (usize, u64) = (3, 528 << 32 | 0x4650_8001);

/// The architecture requires that.
pub fn has_steady_ticks() -> bool {
    true
}

pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: Linux lets programs read the virtual counter, or reads it for them.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) ticks, options(nostack)) };
    ticks
}

pub fn prefetch(line: *const i8) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly)) };
}

pub fn is_64_bit(thread: Tracee) -> io::Result<bool> {
    let mut start = [0; libc::EI_CLASS + 1];
    File::open(format!("/proc/{}/exe", thread.0))?.read_exact(&mut start)?;
    Ok(start[libc::EI_CLASS] == libc::ELFCLASS64)
}

/// The patches take none.
pub fn has_taken_our_register(_: Tracee) -> io::Result<bool> {
    Ok(false)
}

/// Threads find their tables by their thread pointers, so they must know if two have the same.
pub fn admit(threads: &[Tracee], memory: &Memory, private: u64) -> io::Result<()> {
    let (mut seen, mut sharers) = (FxHashSet::default(), 0u32);
    for thread in threads {
        sharers += u32::from(!seen.insert(thread.thread_pointer()?));
    }
    memory.write(private + DIRECTORY + SHARERS, &sharers.to_le_bytes())
}

/// No register of a thread leads to our memory.
pub fn discharge(_: Tracee, _ours: &[Range<u64>]) -> io::Result<()> {
    Ok(())
}

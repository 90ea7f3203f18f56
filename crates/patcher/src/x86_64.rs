//! What the patcher needs of x86-64.

use std::arch::x86_64::{__cpuid, _MM_HINT_T0, _mm_lfence, _mm_prefetch, _rdtsc};
use std::io;
use std::ops::Range;

use arcprof_instrument::arena::INITIAL_TABLE;
use arcprof_isa::x86_64::registers::CODE_SEGMENT_64;
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;

/// How many words after its saved `rip` a signal frame has this one, of cs, gs, fs and ss.
pub const SIGNAL_FRAME_MARK: (usize, u64) = (2, CODE_SEGMENT_64 | 0x2b << 48);

/// Whether the ticks keep their rate. A virtual machine does not tell, but its host sees to it.
pub fn has_steady_ticks() -> bool {
    __cpuid(0x8000_0007).edx & 1 << 8 != 0 || __cpuid(1).ecx & 1 << 31 != 0
}

pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        _mm_lfence();
        let ticks = _rdtsc();
        _mm_lfence();
        ticks
    }
}

pub fn prefetch(line: *const i8) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line) };
}

pub fn is_64_bit(thread: Tracee) -> io::Result<bool> {
    Ok(thread.registers()?.cs == CODE_SEGMENT_64)
}

pub fn has_taken_our_register(thread: Tracee) -> io::Result<bool> {
    Ok(thread.registers()?.gs_base != 0)
}

/// Lets the threads find their tables.
pub fn admit(threads: &[Tracee], _: &Memory, private: u64) -> io::Result<()> {
    let gs_base = private + INITIAL_TABLE;
    threads
        .iter()
        .try_for_each(|it| it.set_registers(libc::user_regs_struct { gs_base, ..it.registers()? }))
}

/// Undoes that, before `ours` are unmapped.
pub fn discharge(thread: Tracee, ours: &[Range<u64>]) -> io::Result<()> {
    let registers = thread.registers()?;
    if ours.iter().any(|addresses| addresses.contains(&registers.gs_base)) {
        thread.set_registers(libc::user_regs_struct { gs_base: 0, ..registers })?;
    }
    Ok(())
}

//! The functions that `-pg` code calls on entry, and the rest of what depends on the processor.
//!
//! The fast path finds the thread's table by its thread pointer, finds the record by call site and
//! callee, and adds 1. It takes no lock, since only this thread writes to the record, and it keeps
//! every register that may hold an argument.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;

pub use arch::*;

/// `naked_asm!` with the offsets and constants that a fast path needs.
macro_rules! fast_path_asm {
    ($($line:expr,)+ ; $($operands:tt)*) => {
        core::arch::naked_asm!(
            $($line,)+
            this = sym crate::instance::THIS,
            is_paused = const core::mem::offset_of!(crate::instance::Instance, is_paused),
            multiplier = const crate::threads::HASH_MULTIPLIER,
            slot_shift = const 32 - crate::threads::DIRECTORY_BITS,
            next_in_slot = const core::mem::offset_of!(crate::threads::Thread, next_in_slot),
            buckets = const core::mem::offset_of!(crate::threads::Thread, buckets),
            mask = const core::mem::offset_of!(crate::threads::Thread, mask),
            owner = const core::mem::offset_of!(crate::threads::Thread, owner),
            site = const core::mem::offset_of!(arcprof_abi::live::Record, site),
            target = const core::mem::offset_of!(arcprof_abi::live::Record, target),
            count = const core::mem::offset_of!(arcprof_abi::live::Record, count),
            next = const core::mem::offset_of!(arcprof_abi::live::Record, next),
            $($operands)*
        )
    };
}
use fast_path_asm;

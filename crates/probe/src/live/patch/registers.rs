//! This processor's registers, by their DWARF numbers, as hooks record them.

use std::ops::Range;

use arcprof_instrument::fetch::Word;

pub use native::*;

#[cfg(target_arch = "x86_64")]
mod native {
    pub use arcprof_instrument::may_use_segment_bases as can_read_thread_pointer;

    pub use crate::arch::x86::{FS_BASE as THREAD_POINTER, IP as PC, SP, XMM0 as FIRST_VECTOR};

    pub const VECTORS: u16 = 16;
    /// The halves of vector registers that may hold results.
    pub const RESULT_HALVES: [(u8, bool); 3] = [(0, false), (0, true), (1, false)];
    /// A hook cannot reckon a frame from rax.
    pub const FIRST_FRAME_REGISTER: u16 = 1;
    /// How far a patch that is itself a call moves the return address on.
    pub const LONGEST_CALL: u64 = 15;
}

#[cfg(target_arch = "aarch64")]
mod native {
    pub use crate::arch::aarch64::{PC, SP, THREAD_POINTER, V0 as FIRST_VECTOR};

    pub const VECTORS: u16 = 32;
    /// The halves of vector registers that may hold results.
    pub const RESULT_HALVES: [(u8, bool); 8] = [
        (0, false),
        (0, true),
        (1, false),
        (1, true),
        (2, false),
        (2, true),
        (3, false),
        (3, true),
    ];
    pub const FIRST_FRAME_REGISTER: u16 = 0;
    /// How far a patch that is itself a call moves the return address on.
    pub const LONGEST_CALL: u64 = 4;

    pub fn can_read_thread_pointer() -> bool {
        true
    }
}

/// With the stack pointer.
pub const GENERAL: Range<u16> = 0..PC;

/// `None` unless it is a vector register.
pub fn half_of(number: u16, is_upper: bool) -> Option<Word> {
    let number = number.checked_sub(FIRST_VECTOR).filter(|&index| index < VECTORS)?;
    Some(Word::Vector { number: number as u8, is_upper })
}

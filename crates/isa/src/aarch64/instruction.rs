//! Decoding instructions.

use crate::instruction::InstructionKind;

/// `brk #0`
pub const BREAKPOINT: [u8; 4] = 0xd420_0000u32.to_le_bytes();
pub const LONGEST: usize = 4;

/// An instruction's kind and length.
pub fn classify(code: &[u8]) -> (InstructionKind, u64) {
    let word = code.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes));
    let kind = match (word >> 26, word >> 21 & 0x7f7) {
        _ if word & 0xffe0_001f == 0xd400_0001 => InstructionKind::Syscall,
        (0b10_0101, _) | (_, 0x6b1) => InstructionKind::Call,
        (_, 0x6b0) => InstructionKind::IndirectJump,
        (_, 0x6b2) => InstructionKind::Return,
        _ => InstructionKind::Other,
    };
    (kind, 4)
}

/// None is stepped at another address here, so no breakpoint is set.
pub fn can_be_displaced(_: &[u8]) -> bool {
    false
}

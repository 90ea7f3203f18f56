//! Decoding instructions.

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic};

use crate::instruction::InstructionKind;

/// `int3`
pub const BREAKPOINT: [u8; 1] = [0xcc];
pub const LONGEST: usize = 15;

pub fn decode(code: &[u8], address: u64) -> Instruction {
    Decoder::with_ip(64, code, address, 0).decode()
}

pub fn kind_of(instruction: &Instruction) -> InstructionKind {
    let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Syscall, _) => InstructionKind::Syscall,
        (Mnemonic::Int, _) if instruction.immediate8() == 0x80 => InstructionKind::Syscall,
        (Mnemonic::Pushf | Mnemonic::Pushfq, _) => InstructionKind::PushFlags,
        (Mnemonic::Popf | Mnemonic::Popfq, _) => InstructionKind::PopFlags,
        (Mnemonic::Call, _) => InstructionKind::Call,
        (_, FlowControl::IndirectBranch) => InstructionKind::IndirectJump,
        (_, FlowControl::Return) => InstructionKind::Return,
        _ if repeats && instruction.is_string_instruction() => InstructionKind::Repeated,
        _ => InstructionKind::Other,
    }
}

/// An instruction's kind and length.
pub fn classify(code: &[u8]) -> (InstructionKind, u64) {
    let instruction = decode(code, 0);
    (kind_of(&instruction), instruction.len() as u64)
}

/// Whether it can be stepped at another address.
pub fn can_be_displaced(code: &[u8]) -> bool {
    let instruction = decode(code, 0);
    !instruction.is_invalid()
        && instruction.mnemonic() != Mnemonic::Syscall
        && instruction.flow_control() != FlowControl::Interrupt
}

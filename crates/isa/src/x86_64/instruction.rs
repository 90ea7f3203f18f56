//! Decoding instructions.

use std::ops::Range;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::instruction::InstructionKind;

/// `int3`
pub const BREAKPOINT: [u8; 1] = [0xcc];
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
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

/// There are no exclusive loads and stores here.
pub fn is_in_exclusive_sequence(_: u64, _: impl Fn(u64, usize) -> Vec<u8>) -> bool {
    false
}

pub fn instructions<'a>(
    binary: &'a Binary,
    at: &Range<u64>,
) -> impl Iterator<Item = Instruction> + use<'a> {
    let bytes = binary.bytes_at(ModuleAddress(at.start), at.end - at.start).unwrap_or_default();
    Decoder::with_ip(64, bytes, at.start, 0).into_iter()
}

pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// Whether the next instruction may run after this one.
pub fn continues(instruction: &Instruction) -> bool {
    use FlowControl::*;
    let leaves = matches!(
        instruction.flow_control(),
        UnconditionalBranch | IndirectBranch | Return | Exception
    );
    !leaves && instruction.mnemonic() != Mnemonic::Hlt
}

pub fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// The fixed address that an instruction reads or writes, or indexes from.
pub fn accessed_address(instruction: &Instruction) -> Option<u64> {
    let is_fixed = matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.memory_displ_size() > 0
        && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    is_fixed.then(|| instruction.memory_displacement64())
}

/// What programs do not hold, and data readily decodes as.
pub fn is_odd(instruction: &Instruction, binary: &Binary) -> bool {
    use Mnemonic::*;
    let is_zeros = instruction.code() == iced_x86::Code::Add_rm8_r8
        && instruction.len() == 2
        && (instruction.memory_base(), instruction.op1_register()) == (Register::RAX, Register::AL);
    let is_stray = |target| !binary.text().contains(&ModuleAddress(target));
    instruction.is_invalid()
        || is_zeros
        || (instruction.is_privileged() && instruction.mnemonic() != Hlt)
        || matches!(instruction.mnemonic(), Retf | Iret | Iretd | Int1 | Xlatb)
        || (instruction.is_jcc_short_or_near() && direct_target(instruction).is_some_and(is_stray))
}

//! Everything that is particular to x86-64.

mod blocks;
mod code_map;
mod fence;
mod outline;

use std::io;

use anyhow::Result;
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;
use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic};

use crate::single_step::Kind;

pub use blocks::{Translations, block_counter};
pub use fence::Fence;

pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;

/// `int3`
const TRAP: u8 = 0xcc;

fn decode(code: &[u8], address: u64) -> Instruction {
    Decoder::with_ip(64, code, address, 0).decode()
}

fn kind_of(instruction: &Instruction) -> Kind {
    let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Syscall, _) => Kind::Syscall,
        (Mnemonic::Int, _) if instruction.immediate8() == 0x80 => Kind::Syscall,
        (Mnemonic::Pushf | Mnemonic::Pushfq, _) => Kind::PushFlags,
        (Mnemonic::Popf | Mnemonic::Popfq, _) => Kind::PopFlags,
        (Mnemonic::Call, _) => Kind::Call,
        (_, FlowControl::IndirectBranch) => Kind::IndirectJump,
        (_, FlowControl::Return) => Kind::Return,
        _ if repeats && instruction.is_string_instruction() => Kind::Repeated,
        _ => Kind::Other,
    }
}

/// An instruction's kind and length.
pub fn classify(code: &[u8]) -> (Kind, u64) {
    let instruction = decode(code, 0);
    (kind_of(&instruction), instruction.len() as u64)
}

/// Where a function that has just been entered will return to.
pub fn return_address(tracee: Tracee, memory: &Memory) -> Result<u64> {
    Ok(memory.word(tracee.position()?.sp).unwrap_or(0))
}

pub fn clear_trap_flag(tracee: Tracee) -> io::Result<()> {
    const TRAP_FLAG: u64 = 0x100;
    let registers = tracee.registers()?;
    tracee.set_registers(libc::user_regs_struct {
        eflags: registers.eflags & !TRAP_FLAG,
        ..registers
    })
}

fn jump(tracee: Tracee, rip: u64) -> io::Result<()> {
    tracee.set_registers(libc::user_regs_struct { rip, ..tracee.registers()? })
}

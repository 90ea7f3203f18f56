//! AArch64, where there is only single-stepping, and it covers the whole program.

use anyhow::Result;
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;

use crate::counter::{Context, Counter};
use crate::single_step::Kind;
use crate::space::AddressSpace;

pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;

#[derive(Clone, Default)]
pub struct Translations {}

pub fn block_counter(
    _: Tracee,
    _: AddressSpace,
    _: Translations,
    _: &mut Context,
) -> Result<Box<dyn Counter>> {
    unreachable!("`count` refuses the fast engine here")
}

/// An instruction's kind and length.
pub fn classify(code: &[u8]) -> (Kind, u64) {
    let word = code.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes));
    let kind = match (word >> 26, word >> 21 & 0x7f7) {
        _ if word & 0xffe0_001f == 0xd400_0001 => Kind::Syscall,
        (0b10_0101, _) | (_, 0x6b1) => Kind::Call,
        (_, 0x6b0) => Kind::IndirectJump,
        (_, 0x6b2) => Kind::Return,
        _ => Kind::Other,
    };
    (kind, 4)
}

/// Where a function that has just been entered will return to.
pub fn return_address(tracee: Tracee, _: &Memory) -> Result<u64> {
    Ok(tracee.registers()?.regs[30])
}

/// No instruction here shows or changes the flag that makes steps.
pub fn clear_trap_flag(_: Tracee) -> std::io::Result<()> {
    Ok(())
}

/// A fence that is never raised.
#[derive(Clone, Default)]
pub struct Fence(());

impl Fence {
    pub fn is_up(&self) -> bool {
        false
    }

    pub fn raise_after(&mut self, _: u64, _: &AddressSpace) -> Result<bool> {
        Ok(false)
    }

    pub fn lower(&mut self, _: &AddressSpace) -> Result<()> {
        Ok(())
    }

    pub fn back_off(&mut self, _: Tracee, _: &AddressSpace) -> Result<Option<u64>> {
        Ok(None)
    }
}

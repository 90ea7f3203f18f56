//! The registers, as perf events and ptrace give them.

use arcprof_symbols::unwind::Abi;

use crate::registers::Layout;

pub const AARCH64: Layout = Layout {
    abi: &Abi::AARCH64,
    pc: 32,
    dwarf: |number| (number < 32).then_some(number as u16),
    mask: (1 << 33) - 1,
};

#[cfg(target_arch = "aarch64")]
pub fn from_ptrace(r: libc::user_regs_struct) -> arcprof_symbols::unwind::Registers {
    AARCH64.registers(AARCH64.mask, r.regs.into_iter().chain([r.sp, r.pc]))
}

//! The registers of a stopped thread.

use std::ffi::c_int;

use libc::user_regs_struct as Registers;

use super::registers::AARCH64;

pub fn from_ptrace(r: Registers) -> arcprof_symbols::unwind::Registers {
    AARCH64.registers(AARCH64.mask, r.regs.into_iter().chain([r.sp, r.pc]))
}

pub fn pc(registers: &Registers) -> u64 {
    registers.pc
}

/// Where a function that has just been entered will return to.
pub fn return_address(registers: &Registers, _: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    Some(registers.regs[30])
}

/// No instruction here shows or changes the flag that makes steps.
pub fn without_trap_flag(registers: Registers) -> Registers {
    registers
}

/// Inside a call that makes a thread or a process: what the two share.
pub fn clone_flags(registers: &Registers, read: impl Fn(u64) -> Option<u64>) -> Option<c_int> {
    match registers.regs[8] as i64 {
        libc::SYS_clone => Some(registers.regs[0] as c_int),
        libc::SYS_clone3 => Some(read(registers.regs[0])? as c_int),
        _ => None,
    }
}

//! The registers of a stopped thread.

use std::ffi::c_int;

use libc::user_regs_struct as Registers;

use super::registers::AARCH64;

/// At a stop for a system call, the kernel shows 0 or 1 in this register, and ignores a change.
pub const STOP_REGISTER: usize = 7;
/// In `pstate`: the kind of indirect branch that has led here, which needs a landing pad.
const BRANCH_TYPE: u64 = 3 << 10;
const ADDRESS_BITS: u32 = 48;

pub fn from_ptrace(r: Registers) -> arcprof_symbols::unwind::Registers {
    AARCH64.registers(AARCH64.mask, r.regs.into_iter().chain([r.sp, r.pc]))
}

pub fn pc(registers: &Registers) -> u64 {
    registers.pc
}

pub fn set_pc(registers: &mut Registers, pc: u64) {
    registers.pc = pc;
    registers.pstate &= !BRANCH_TYPE;
}

pub fn sp(registers: &Registers) -> u64 {
    registers.sp
}

pub fn set_sp(registers: &mut Registers, sp: u64) {
    registers.sp = sp;
}

/// The registers of a 32-bit program cannot be read in the first place.
pub fn is_64_bit(_: &Registers) -> bool {
    true
}

pub fn by_dwarf_number(registers: &mut Registers, number: u16) -> Option<&mut u64> {
    let Registers { regs, sp, pc, .. } = registers;
    regs.iter_mut().chain([sp, pc]).nth(number.into())
}

/// An address of code, less what pointer authentication has put in its top bits.
pub fn without_signature(address: u64) -> u64 {
    address & ((1 << ADDRESS_BITS) - 1)
}

/// After a SIGTRAP with this code: where the breakpoint is, if one has raised it.
pub fn breakpoint_address(registers: &Registers, code: c_int) -> Option<u64> {
    (code == libc::TRAP_BRKPT).then_some(registers.pc)
}

/// The registers with which the instruction at `address` makes this system call.
pub fn calling(
    mut registers: Registers,
    address: u64,
    number: i64,
    arguments: &[u64],
) -> Registers {
    set_pc(&mut registers, address);
    registers.regs[8] = number as u64;
    registers.regs[..arguments.len()].copy_from_slice(arguments);
    registers
}

/// Where a function that has just been entered will return to.
pub fn return_address(registers: &Registers, _: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    Some(without_signature(registers.regs[30]))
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

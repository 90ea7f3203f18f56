//! The registers of a stopped thread.

use std::ffi::c_int;

use libc::user_regs_struct as Registers;

use super::registers::{CODE_SEGMENT_64, FS_BASE, X86, X86_64};

pub const TRAP_FLAG: u64 = 0x100;

pub fn from_ptrace(r: Registers) -> arcprof_symbols::unwind::Registers {
    let layout = if r.cs == CODE_SEGMENT_64 { &X86_64 } else { &X86 };
    let in_perf_order = [
        r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip, r.r8, r.r9, r.r10, r.r11,
        r.r12, r.r13, r.r14, r.r15,
    ];
    layout.registers(layout.mask, in_perf_order)
}

pub fn pc(registers: &Registers) -> u64 {
    registers.rip
}

pub fn set_pc(registers: &mut Registers, pc: u64) {
    registers.rip = pc;
}

pub fn sp(registers: &Registers) -> u64 {
    registers.rsp
}

pub fn set_sp(registers: &mut Registers, sp: u64) {
    registers.rsp = sp;
}

pub fn is_64_bit(registers: &Registers) -> bool {
    registers.cs == CODE_SEGMENT_64
}

/// No address is signed here.
pub fn without_signature(address: u64) -> u64 {
    address
}

/// After a SIGTRAP with this code: where the breakpoint is, if one has raised it.
pub fn breakpoint_address(registers: &Registers, code: c_int) -> Option<u64> {
    (code == libc::SI_KERNEL).then_some(registers.rip.wrapping_sub(1))
}

/// The registers with which the instruction at `address` makes this system call.
pub fn calling(registers: Registers, address: u64, number: i64, arguments: &[u64]) -> Registers {
    let mut registers =
        Registers { rip: address, rax: number as u64, orig_rax: u64::MAX, ..registers };
    let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
    [rdi, rsi, rdx, r10, r8, r9].into_iter().zip(arguments).for_each(|(to, from)| *to = *from);
    registers
}

pub fn by_dwarf_number(registers: &mut Registers, number: u16) -> Option<&mut u64> {
    let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, rip, fs_base, .. } = registers;
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = registers;
    let all = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip];
    if number == FS_BASE { Some(fs_base) } else { all.into_iter().nth(number.into()) }
}

/// Where a function that has just been entered will return to.
pub fn return_address(registers: &Registers, read: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    read(registers.rsp)
}

pub fn without_trap_flag(registers: Registers) -> Registers {
    Registers { eflags: registers.eflags & !TRAP_FLAG, ..registers }
}

/// Inside a call that makes a thread or a process: what the two share.
pub fn clone_flags(registers: &Registers, read: impl Fn(u64) -> Option<u64>) -> Option<c_int> {
    match registers.orig_rax as i64 {
        libc::SYS_clone => Some(registers.rdi as c_int),
        libc::SYS_clone3 => Some(read(registers.rdi)? as c_int),
        libc::SYS_vfork => Some(libc::CLONE_VM),
        _ => None,
    }
}

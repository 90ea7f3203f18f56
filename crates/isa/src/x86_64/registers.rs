//! The registers, as perf events and ptrace give them.

use arcprof_symbols::unwind::Abi;

use crate::registers::Layout;

pub const CODE_SEGMENT_64: u64 = 0x33;
const X86_MASK: u64 = 0xff_01ff;

pub const X86_64: Layout = Layout {
    abi: &Abi::X86_64,
    pc: 8,
    dwarf: |number| match number {
        0..8 => Some([0, 3, 2, 1, 4, 5, 6, 7][number as usize]),
        16..24 => Some(number as u16 - 8),
        _ => None,
    },
    mask: X86_MASK,
};
pub const X86: Layout = Layout {
    abi: &Abi::X86,
    pc: 8,
    dwarf: |number| [0, 3, 1, 2, 6, 7, 5, 4].get(number as usize).copied(),
    mask: X86_MASK,
};

#[cfg(target_arch = "x86_64")]
pub fn from_ptrace(r: libc::user_regs_struct) -> arcprof_symbols::unwind::Registers {
    let layout = if r.cs == CODE_SEGMENT_64 { &X86_64 } else { &X86 };
    let in_perf_order = [
        r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip, r.r8, r.r9, r.r10, r.r11,
        r.r12, r.r13, r.r14, r.r15,
    ];
    layout.registers(layout.mask, in_perf_order)
}

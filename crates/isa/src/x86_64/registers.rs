//! The registers, as perf events and DWARF number them.

use arcprof_symbols::unwind::Abi;
use iced_x86::Register;

use crate::registers::Layout;

pub const BY_DWARF_NUMBER: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
pub const SP: u16 = gimli::X86_64::RSP.0;
pub const FS_BASE: u16 = gimli::X86_64::FS_BASE.0;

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

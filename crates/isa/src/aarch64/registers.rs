//! The registers, as perf events number them.

use arcprof_symbols::unwind::Abi;

use crate::registers::Layout;

pub const AARCH64: Layout = Layout {
    abi: &Abi::AARCH64,
    pc: 32,
    dwarf: |number| (number < 32).then_some(number as u16),
    mask: (1 << 33) - 1,
};

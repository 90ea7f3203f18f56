//! The user registers of a sample, from the kernel's numbering to DWARF's.

use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::unwind::{Abi, Registers};

pub struct Layout {
    pub abi: &'static Abi,
    /// The kernel's number for the program counter.
    pc: u32,
    /// For each of the kernel's numbers, DWARF's.
    dwarf: fn(u32) -> Option<u16>,
    /// The registers to ask for.
    pub mask: u64,
}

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
pub const AARCH64: Layout = Layout {
    abi: &Abi::AARCH64,
    pc: 32,
    dwarf: |number| (number < 32).then_some(number as u16),
    mask: (1 << 33) - 1,
};

/// For this machine's own processes.
pub const NATIVE: &Layout = if cfg!(target_arch = "aarch64") { &AARCH64 } else { &X86_64 };

#[cfg(target_arch = "x86_64")]
pub(crate) fn from_ptrace(r: libc::user_regs_struct) -> Registers {
    let layout = if r.cs == crate::ptrace::CODE_SEGMENT_64 { &X86_64 } else { &X86 };
    let in_perf_order = [
        r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip, r.r8, r.r9, r.r10, r.r11,
        r.r12, r.r13, r.r14, r.r15,
    ];
    layout.registers(layout.mask, in_perf_order)
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn from_ptrace(r: libc::user_regs_struct) -> Registers {
    AARCH64.registers(AARCH64.mask, r.regs.into_iter().chain([r.sp, r.pc]))
}

impl Layout {
    /// `values` has one value for each bit of `mask`.
    pub fn registers(&self, mask: u64, values: impl IntoIterator<Item = u64>) -> Registers {
        let mut registers = Registers::new(self.abi, RuntimeAddress(0));
        for (number, value) in (0..u64::BITS).filter(|number| mask >> number & 1 == 1).zip(values) {
            if number == self.pc {
                registers.pc = RuntimeAddress(value);
            } else if let Some(register) = (self.dwarf)(number) {
                registers.set(gimli::Register(register), Some(value));
            }
        }
        registers
    }
}

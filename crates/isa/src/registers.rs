//! The user registers of a sample, from the kernel's numbering to DWARF's.

use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::unwind::{Abi, Registers};

pub struct Layout {
    pub abi: &'static Abi,
    /// The kernel's number for the program counter.
    pub(crate) pc: u32,
    /// For each of the kernel's numbers, DWARF's.
    pub(crate) dwarf: fn(u32) -> Option<u16>,
    /// The registers to ask for.
    pub mask: u64,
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

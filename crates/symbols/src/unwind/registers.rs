//! A frame's registers, by their DWARF numbers.

use gimli::{AArch64, Register, X86, X86_64};

use super::StackMemory;
use crate::RuntimeAddress;

const COUNT: usize = 32;

/// What unwinding needs to know about an architecture.
#[derive(Debug, PartialEq, Eq)]
pub struct Abi {
    pub(super) sp: Register,
    pub(super) fp: Register,
    /// Where a call leaves the return address, unless it pushes it.
    link: Option<Register>,
    /// The column that holds the program counter, where expressions can read it.
    pc: Option<Register>,
    pub(super) word: u64,
    /// Clears the bits with which return addresses are signed.
    pub(super) address_mask: u64,
}

impl Abi {
    pub const X86_64: Self = Self {
        sp: X86_64::RSP,
        fp: X86_64::RBP,
        link: None,
        pc: Some(X86_64::RA),
        word: 8,
        address_mask: u64::MAX,
    };
    pub const X86: Self = Self {
        sp: X86::ESP,
        fp: X86::EBP,
        link: None,
        pc: Some(X86::RA),
        word: 4,
        address_mask: 0xffff_ffff,
    };
    pub const AARCH64: Self = Self {
        sp: AArch64::SP,
        fp: AArch64::X29,
        link: Some(AArch64::X30),
        pc: None,
        word: 8,
        address_mask: (1 << 48) - 1,
    };
}

#[derive(Clone)]
pub struct Registers {
    pub abi: &'static Abi,
    pub pc: RuntimeAddress,
    values: [u64; COUNT],
    known: u32,
}

impl Registers {
    pub fn new(abi: &'static Abi, pc: RuntimeAddress) -> Self {
        Self { abi, pc, values: [0; COUNT], known: 0 }
    }

    /// For a frame of which only these two are known.
    pub fn with_sp(abi: &'static Abi, pc: RuntimeAddress, sp: u64) -> Self {
        let mut registers = Self::new(abi, pc);
        registers.set(abi.sp, Some(sp));
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        let index = usize::from(register.0);
        if Some(register) == self.abi.pc {
            return Some(self.pc.0);
        }
        (index < COUNT && self.known >> index & 1 == 1).then(|| self.values[index])
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        let index = usize::from(register.0);
        if index < COUNT {
            self.values[index] = value.unwrap_or(0);
            self.known = self.known & !(1 << index) | u32::from(value.is_some()) << index;
        }
    }

    pub fn sp(&self) -> Option<u64> {
        self.get(self.abi.sp)
    }

    /// The caller's registers, if the frame pointer addresses this function's own record.
    pub(super) fn caller_by_frame_pointer(&self, stack: &impl StackMemory) -> Option<Self> {
        let (abi, record) = (self.abi, self.get(self.abi.fp).filter(|&at| Some(at) >= self.sp())?);
        let pc = stack.word(abi, record.checked_add(abi.word)?)? & abi.address_mask;
        let mut caller = Self::with_sp(abi, RuntimeAddress(pc), record.checked_add(2 * abi.word)?);
        caller.set(abi.fp, stack.word(abi, record));
        Some(caller)
    }

    /// The caller's registers, if this function has touched neither the stack nor the link register.
    pub(super) fn caller_of_leaf(&self, stack: &impl StackMemory) -> Option<Self> {
        let mut caller = self.clone();
        match self.abi.link {
            Some(link) => caller.pc.0 = self.get(link)? & self.abi.address_mask,
            None => {
                caller.pc.0 = stack.word(self.abi, self.sp()?)?;
                caller.set(self.abi.sp, self.sp()?.checked_add(self.abi.word));
            }
        }
        Some(caller)
    }
}

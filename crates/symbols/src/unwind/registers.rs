//! A frame's registers, by their DWARF numbers.

use gimli::Register;

use super::abi::Abi;
use super::stack::StackMemory;
use crate::RuntimeAddress;

const COUNT: usize = 32;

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

    /// What is in the register in which Go keeps the goroutine.
    pub fn goroutine(&self) -> Option<u64> {
        self.get(self.abi.goroutine?)
    }

    /// An address in its frame, which grows towards the callers.
    pub(super) fn height(&self) -> Option<u64> {
        self.sp().or(self.get(self.abi.fp))
    }

    /// The caller's registers, if the frame pointer addresses this function's own record.
    pub(super) fn caller_by_record(&self, stack: &impl StackMemory) -> Option<Self> {
        let (abi, record) = (self.abi, self.get(self.abi.fp)?);
        let pc = stack.word(abi, record.checked_add(abi.word)?)? & abi.address_mask;
        let mut caller = Self::new(abi, RuntimeAddress(pc));
        // Where a call pushes no return address, the record may lie anywhere in the frame.
        caller.set(abi.sp, record.checked_add(2 * abi.word).filter(|_| abi.link.is_none()));
        caller.set(abi.fp, stack.word(abi, record));
        Some(caller)
    }

    /// The caller's registers, if this function has not touched the stack since a call pushed the
    /// return address.
    pub(super) fn caller_of_leaf(&self, stack: &impl StackMemory) -> Option<Self> {
        let mut caller = self.clone();
        caller.pc.0 = stack.word(self.abi, self.sp()?)?;
        caller.set(self.abi.sp, self.sp()?.checked_add(self.abi.word));
        Some(caller)
    }
}

//! A system call of a stopped thread.

use libc::user_regs_struct as Registers;

use super::instruction::SIZE;
use super::ptrace::STOP_REGISTER;

pub const NUMBER_REGISTER: usize = 8;
/// The ABI has none, but Go keeps a word below the stack pointer.
const RED_ZONE: u64 = 128;

#[derive(Clone, Copy)]
pub struct Syscall {
    /// As on the way back, where the result has taken the place of the first argument.
    registers: Registers,
    first_argument: u64,
}

impl Syscall {
    /// On the way in, where its result counts as ENOSYS.
    pub fn entering(registers: Registers) -> Self {
        Self::returning(registers, registers.regs[0]).with_result(-i64::from(libc::ENOSYS))
    }

    pub fn returning(mut registers: Registers, first_argument: u64) -> Self {
        registers.regs[STOP_REGISTER] = 0;
        Self { registers, first_argument }
    }

    pub fn number(&self) -> i64 {
        i64::from(self.registers.regs[NUMBER_REGISTER] as i32)
    }

    pub fn with_number(mut self, number: i64) -> Self {
        self.registers.regs[NUMBER_REGISTER] = number as u64;
        self
    }

    pub fn result(&self) -> i64 {
        self.registers.regs[0] as i64
    }

    pub fn with_result(mut self, result: i64) -> Self {
        self.registers.regs[0] = result as u64;
        self
    }

    pub fn arguments(&self) -> [u64; 6] {
        let [_, second, third, fourth, fifth, sixth, ..] = self.registers.regs;
        [self.first_argument, second, third, fourth, fifth, sixth]
    }

    pub fn with_arguments(mut self, arguments: [u64; 6]) -> Self {
        self.first_argument = arguments[0];
        self.registers.regs[1..6].copy_from_slice(&arguments[1..]);
        self
    }

    /// Whether the two show the same registers.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.registers == other.registers
    }

    /// On the way back. The one that a stop hides is not among them.
    pub fn registers(&self) -> Registers {
        self.registers
    }

    /// On the way in.
    pub fn entry_registers(&self) -> Registers {
        self.with_result(self.first_argument as i64).registers
    }

    /// The registers with which the thread makes the call again.
    pub fn rewound(self) -> Registers {
        Registers { pc: self.registers.pc - SIZE, ..self.entry_registers() }
    }
}

/// Room for so many words on the stack, where a signal's frame would go.
pub fn scratch(registers: &Registers, words: u64) -> u64 {
    registers.sp.wrapping_sub(RED_ZONE + 8 * words) & !7
}

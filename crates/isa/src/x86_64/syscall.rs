//! A system call, as the registers of a stopped thread show it.

use libc::user_regs_struct as Registers;

use super::registers::CODE_SEGMENT_64;

const INSTRUCTION_SIZE: u64 = 2;
const RED_ZONE: u64 = 128;

#[derive(Clone, Copy)]
pub struct Syscall(pub Registers);

impl Syscall {
    /// `None` unless the thread is in a 64-bit call, or on its way back from one.
    pub fn of(registers: Registers) -> Option<Self> {
        (registers.cs == CODE_SEGMENT_64 && registers.orig_rax as i64 >= 0)
            .then_some(Self(registers))
    }

    pub fn number(&self) -> i64 {
        self.0.orig_rax as i64
    }

    pub fn with_number(self, number: i64) -> Self {
        Self(Registers { orig_rax: number as u64, ..self.0 })
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn with_result(self, result: i64) -> Self {
        Self(Registers { rax: result as u64, ..self.0 })
    }

    pub fn arguments(&self) -> [u64; 6] {
        let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = self.0;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    pub fn with_arguments(self, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Self {
        Self(Registers { rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }

    /// Whether the two show the same registers.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    pub fn registers(&self) -> Registers {
        self.0
    }

    /// On the way out: the registers with which the thread makes the call again.
    pub fn rewound(self) -> Registers {
        Registers { rax: self.0.orig_rax, rip: self.0.rip - INSTRUCTION_SIZE, ..self.0 }
    }

    /// On the way in: the registers with which the kernel skips the call.
    pub fn skipped(self, result: i64) -> Registers {
        Registers { orig_rax: u64::MAX, rax: result as u64, ..self.0 }
    }
}

/// Room for so many words on the stack, where a signal's frame would go.
pub fn scratch(registers: &Registers, words: u64) -> u64 {
    registers.rsp.wrapping_sub(RED_ZONE + 8 * words) & !7
}

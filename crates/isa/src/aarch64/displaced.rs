//! Running one instruction at another address than its own.

use libc::user_regs_struct as Registers;

use super::encode;
use super::instruction::{Instruction, LINK_REGISTER, SIZE, decode, words};
use super::ptrace::{STOP_REGISTER, set_pc};
use super::relocate::{relocate, retarget};

fn word_of(code: &[u8]) -> u32 {
    words(code).next().unwrap_or(0)
}

/// Does the work of the instruction at `pc`, if it is so simple that it needs no step.
pub fn emulate(code: &[u8], registers: &mut Registers, _: impl Fn(u64) -> Option<u64>) -> bool {
    let next = registers.pc + SIZE;
    let pc = match decode(word_of(code), registers.pc) {
        Instruction::Nop | Instruction::LandingPad => next,
        Instruction::Branch { target } => target,
        Instruction::Call { target } => {
            registers.regs[usize::from(LINK_REGISTER)] = next;
            target
        }
        Instruction::Return { register: register @ ..31, is_authenticated: false } => {
            registers.regs[usize::from(register)]
        }
        Instruction::Address { register: register @ ..31, value }
            if usize::from(register) != STOP_REGISTER =>
        {
            registers.regs[usize::from(register)] = value;
            next
        }
        _ => return false,
    };
    set_pc(registers, pc);
    true
}

pub struct Displaced {
    /// What is to be written at the other address.
    pub code: Vec<u8>,
    address: u64,
    /// The registers in its own place.
    before: Registers,
    instruction: Instruction,
}

impl Displaced {
    /// Moves the instruction at `pc`, and the thread with it. It is none that `emulate` takes.
    pub fn new(code: &[u8], address: u64, registers: &mut Registers) -> Self {
        let (word, before) = (word_of(code), *registers);
        let instruction = decode(word, before.pc);
        let moved = match instruction {
            Instruction::ConditionalBranch { .. } => {
                retarget(word, address, address + 2 * SIZE).map(|word| vec![word])
            }
            Instruction::IndirectCall { .. } => None,
            _ => relocate(word, before.pc, address),
        };
        set_pc(registers, address);
        Self { code: encode::bytes(&moved.unwrap_or(vec![word])), address, before, instruction }
    }

    /// Whether it needs another step, since it has become several instructions.
    pub fn is_repeating(&self, registers: &Registers) -> bool {
        (self.address + SIZE..self.address + self.code.len() as u64).contains(&registers.pc)
    }

    /// Makes it look as if the instruction had run, or faulted, in its own place. None leaves a word
    /// on the stack that has to be put right.
    pub fn finish(
        &self,
        registers: &mut Registers,
        has_faulted: bool,
        _: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let next = self.before.pc + SIZE;
        match self.instruction {
            _ if has_faulted => *registers = self.before,
            Instruction::IndirectCall { .. } => registers.regs[usize::from(LINK_REGISTER)] = next,
            Instruction::IndirectBranch { .. } | Instruction::Return { .. } => {}
            Instruction::ConditionalBranch { target } if registers.pc != self.address + SIZE => {
                registers.pc = target;
            }
            _ => registers.pc = next,
        }
        None
    }
}

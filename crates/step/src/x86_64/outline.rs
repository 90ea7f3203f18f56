//! What is needed to know of most instructions, in one byte, which spares decoding them again.

use iced_x86::{FlowControl, Instruction, Mnemonic, RflagsBits};

const LENGTH: u8 = 0x0f;
const IS_MOVABLE: u8 = 0x10;
const IS_CALL: u8 = 0x20;
const READS_FLAGS: u8 = 0x40;
const SETS_FLAGS: u8 = 0x80;

/// The flags meant here are those that `inc` changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Outline(u8);

impl Outline {
    const UNKNOWN: Self = Self(0);

    pub fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let is_movable = instruction.flow_control() == FlowControl::Next
            && !instruction.is_ip_rel_memory_operand();
        let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        let reads_flags = instruction.rflags_read() & !(RflagsBits::CF | RflagsBits::DF) != 0;
        let sets_flags = matches!(
            instruction.mnemonic(),
            Add | Sub | Cmp | Test | And | Or | Xor | Neg | Inc | Dec
        );
        Self(
            instruction.len() as u8
                | (u8::from(is_movable) * IS_MOVABLE)
                | (u8::from(is_call) * IS_CALL)
                | (u8::from(reads_flags) * READS_FLAGS)
                | (u8::from(sets_flags) * SETS_FLAGS),
        )
    }

    pub fn length(self) -> u64 {
        (self.0 & LENGTH).into()
    }

    /// Whether it does the same at any address, and goes on to the next instruction.
    pub fn is_movable(self) -> bool {
        self.0 & IS_MOVABLE != 0
    }

    pub fn is_call(self) -> bool {
        self.0 & IS_CALL != 0
    }

    pub fn reads_flags(self) -> bool {
        self.0 & READS_FLAGS != 0
    }

    pub fn sets_flags(self) -> bool {
        self.0 & SETS_FLAGS != 0
    }
}

/// By offset in a map's span.
#[derive(Clone)]
pub struct Outlines(Vec<Outline>);

impl Outlines {
    pub fn new(bytes: usize) -> Self {
        Self(vec![Outline::UNKNOWN; bytes])
    }

    #[inline]
    pub fn note(&mut self, offset: usize, instruction: &Instruction) {
        self.0[offset] = Outline::of(instruction);
    }

    #[inline]
    pub fn get(&self, offset: usize) -> Option<Outline> {
        self.0.get(offset).copied().filter(|&outline| outline != Outline::UNKNOWN)
    }
}

//! What a code map needs to know of instructions.

use std::ops::Range;

use arcprof_isa::aarch64::instruction::{self, Instruction as Operation, Literal};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;

pub use super::data::known_data;

/// An instruction at its address.
#[derive(Clone, Copy)]
pub struct Instruction {
    address: u64,
    pub word: u32,
    pub operation: Operation,
    /// It is aligned, and all its bytes are there.
    is_whole: bool,
}

impl Default for Instruction {
    fn default() -> Self {
        decode(&[], 0)
    }
}

impl Instruction {
    pub fn ip(&self) -> u64 {
        self.address
    }

    pub fn next_ip(&self) -> u64 {
        (self.address | 3).wrapping_add(1)
    }

    /// `udf`, which is also what a small number reads as.
    pub fn is_undefined(&self) -> bool {
        self.word >> 16 == 0
    }
}

pub fn decode(code: &[u8], address: u64) -> Instruction {
    let word = code.first_chunk().map(|&bytes| u32::from_le_bytes(bytes));
    let (is_whole, word) = (word.is_some() && address.is_multiple_of(4), word.unwrap_or(0));
    Instruction { address, word, operation: instruction::decode(word, address), is_whole }
}

/// Decodes consecutive instructions.
pub struct Reader<'a> {
    rest: &'a [u8],
    address: u64,
}

impl<'a> Reader<'a> {
    pub fn new(code: &'a [u8], address: u64) -> Self {
        Self { rest: code, address }
    }

    /// False at the end.
    pub fn read_next(&mut self, instruction: &mut Instruction) -> bool {
        self.next().map(|next| *instruction = next).is_some()
    }
}

impl Iterator for Reader<'_> {
    type Item = Instruction;

    fn next(&mut self) -> Option<Instruction> {
        let instruction = (!self.rest.is_empty()).then(|| decode(self.rest, self.address))?;
        let length = instruction.next_ip() - self.address;
        self.rest = self.rest.get(length as usize..).unwrap_or_default();
        self.address += length;
        Some(instruction)
    }
}

pub fn instructions<'a>(binary: &'a Binary, at: &Range<u64>) -> Reader<'a> {
    let bytes = binary.bytes_at(ModuleAddress(at.start), at.end - at.start);
    Reader::new(bytes.unwrap_or_default(), at.start)
}

/// Decoding is too quick for its results to be kept.
#[derive(Clone)]
pub struct Outlines;

impl Outlines {
    pub fn new(_bytes: usize) -> Self {
        Self
    }

    pub fn note(&mut self, _offset: usize, _: &Instruction) {}
}

pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    instruction.operation.target()
}

/// Whether the next instruction may run after this one. A handler may skip a breakpoint.
pub fn continues(instruction: &Instruction) -> bool {
    use Operation::*;
    !instruction.is_undefined()
        && !matches!(instruction.operation, Branch { .. } | IndirectBranch { .. } | Return { .. })
}

pub fn is_direct_call(instruction: &Instruction) -> bool {
    matches!(instruction.operation, Operation::Call { .. })
}

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.operation, Operation::Call { .. } | Operation::IndirectCall { .. })
}

pub fn may_not_return(instruction: &Instruction) -> bool {
    is_call(instruction) || matches!(instruction.operation, Operation::Syscall | Operation::Trap)
}

pub fn is_filler(instruction: &Instruction) -> bool {
    instruction.is_whole
        && (instruction.word == 0 || matches!(instruction.operation, Operation::Nop))
}

pub fn accessed_address(instruction: &Instruction) -> Option<u64> {
    match instruction.operation {
        Operation::LoadLiteral { address, kind, .. } if kind != Literal::Prefetch => Some(address),
        _ => None,
    }
}

/// What programs do not hold, and data readily decodes as.
pub fn is_odd(instruction: &Instruction, binary: &Binary) -> bool {
    let Instruction { word, is_whole, .. } = *instruction;
    let is_unallocated = match word >> 25 & 0xf {
        // With the top bit, these are the matrix instructions.
        0 => word != 0 && word >> 31 == 0,
        group => group == 1 || group == 3,
    };
    let is_stray = |target| !binary.text().contains(&ModuleAddress(target));
    !is_whole || is_unallocated || direct_target(instruction).is_some_and(is_stray)
}

/// An exclusive sequence is copied apart from the code around it.
pub fn starts_block(instruction: &Instruction) -> bool {
    matches!(instruction.operation, Operation::LoadExclusive)
}

pub fn ends_block(instruction: &Instruction, _is_leader: bool) -> bool {
    use Operation::*;
    !continues(instruction)
        || may_not_return(instruction)
        || matches!(
            instruction.operation,
            ConditionalBranch { .. } | LoadExclusive | StoreExclusive | ClearExclusive
        )
}

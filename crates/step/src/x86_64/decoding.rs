//! What a code map needs to know of instructions.

use std::collections::BTreeSet;

use arcprof_instrument::pieces::Piece;
use arcprof_isa::instruction::InstructionKind;
use arcprof_isa::x86_64::instruction::kind_of;
pub use arcprof_isa::x86_64::instruction::{
    accessed_address, continues, decode, direct_target, instructions, is_filler, is_odd,
};
use arcprof_symbols::Binary;
pub use iced_x86::Instruction;
use iced_x86::{Decoder, FlowControl};

pub use super::outline::Outlines;

/// Decodes at any address of a map. Making a decoder costs more than using one.
pub struct Reader<'a> {
    decoder: Decoder<'a>,
    start: u64,
}

impl<'a> Reader<'a> {
    pub fn new(contents: &'a [u8], start: u64) -> Self {
        Self { decoder: Decoder::with_ip(64, contents, start, 0), start }
    }

    /// False at the end.
    #[inline]
    pub fn read_next(&mut self, instruction: &mut Instruction) -> bool {
        self.decoder.can_decode().then(|| self.decoder.decode_out(instruction)).is_some()
    }

    #[inline]
    pub fn instruction_at(&mut self, address: u64) -> Instruction {
        if self.decoder.set_position(address.wrapping_sub(self.start) as usize).is_err() {
            return Instruction::default();
        }
        self.decoder.set_ip(address);
        self.decoder.decode()
    }

    /// Where the displacement lies in the instruction that was read last.
    pub fn displacement_offset(&self, last: &Instruction) -> usize {
        self.decoder.get_constant_offsets(last).displacement_offset()
    }
}

pub fn may_not_return(instruction: &Instruction) -> bool {
    matches!(kind_of(instruction), InstructionKind::Call | InstructionKind::Syscall)
}

pub fn is_direct_call(instruction: &Instruction) -> bool {
    instruction.is_call_near()
}

pub fn starts_block(_: &Instruction) -> bool {
    false
}

#[inline]
pub fn ends_block(instruction: &Instruction, is_leader: bool) -> bool {
    instruction.flow_control() != FlowControl::Next
        || (is_leader && is_filler(instruction) && instruction.len() > 1)
}

/// A file does not mark its data, and each access names its own address.
pub fn known_data(_: &Binary, _: &[&Piece]) -> BTreeSet<u64> {
    BTreeSet::new()
}

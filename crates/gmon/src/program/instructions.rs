//! Where x86 instructions start. A bucket's first byte is often the tail of one from another line.

use std::ops::Range;

use arcprof_profile::ModuleAddress;
use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::calls::InstructionSet;
use super::code::Code;

/// Remembers the last symbol's code, since buckets come in order of address.
pub(crate) struct Instructions<'a> {
    code: Code<'a>,
    decoded: Range<u64>,
    starts: Vec<u64>,
}

impl<'a> Instructions<'a> {
    pub fn new(code: Code<'a>) -> Self {
        Self { code, decoded: 0..0, starts: Vec::new() }
    }

    /// `range` must not run past a symbol's start. Empty where the code cannot be decoded.
    pub fn starting_in(&mut self, range: Range<u64>) -> &[u64] {
        if !self.decoded.contains(&range.start) {
            self.starts.clear();
            self.decoded = self.decode_around(range.start).unwrap_or_default();
        }
        let position = |address: u64| self.starts.partition_point(|&start| start < address);
        &self.starts[position(range.start)..position(range.end)]
    }

    fn decode_around(&mut self, address: u64) -> Option<Range<u64>> {
        let Code { table, binary, facts, module } = self.code;
        matches!(facts.instruction_set?, InstructionSet::X86).then_some(())?;
        let symbols = table.symbols();
        let next = table.symbols_up_to(ModuleAddress(address));
        let start = symbols[next.checked_sub(1)?].start.0;
        let end =
            symbols.get(next).map_or(module.text.end, |next| next.start).min(module.text.end).0;
        let bytes = binary?.bytes_at(ModuleAddress(start), end.checked_sub(start)?)?;
        let bits = if facts.shape?.is_64 { 64 } else { 32 };
        let (mut decoder, mut instruction) =
            (Decoder::with_ip(bits, bytes, start, DecoderOptions::NONE), Instruction::new());
        while decoder.can_decode() {
            self.starts.push(decoder.ip());
            decoder.decode_out(&mut instruction);
        }
        Some(start..end)
    }
}

//! A module's instructions, before and after something is written over them.

use std::collections::BTreeMap;
use std::ops::Range;

use arcprof_isa::aarch64::instruction as aarch64;
use arcprof_isa::x86_64::instruction as x86_64;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;

pub const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

#[derive(Clone, Copy, Debug, Default)]
pub struct Instruction {
    pub end: u64,
    pub target: Option<u64>,
    /// The address of an operand that is relative to it.
    pub operand: Option<u64>,
    pub continues: bool,
    pub is_call: bool,
    pub is_filler: bool,
    /// It is more likely to be data.
    pub is_odd: bool,
    pub traps: bool,
}

pub struct Memory<'a> {
    binary: &'a Binary,
    bias: u64,
    written: BTreeMap<u64, &'a [u8]>,
}

impl<'a> Memory<'a> {
    pub fn of(binary: &'a Binary, bias: u64) -> Self {
        Self { binary, bias, written: BTreeMap::new() }
    }

    /// No byte may be written twice.
    pub fn write(&mut self, address: u64, bytes: &'a [u8]) {
        if !bytes.is_empty() {
            let other = self.written_in(address..address + bytes.len() as u64);
            assert!(other.is_none(), "what is written at {address:#x} overlaps {other:x?}");
            self.written.insert(address, bytes);
        }
    }

    /// The last write that has changed any of these.
    pub fn written_in(&self, addresses: Range<u64>) -> Option<Range<u64>> {
        let (&start, bytes) = self.written.range(..addresses.end).next_back()?;
        Some(start..start + bytes.len() as u64).filter(|it| it.end > addresses.start)
    }

    pub fn instruction_at(&self, address: u64) -> Instruction {
        let mut bytes = [0; x86_64::LONGEST];
        let linked = ModuleAddress(address.wrapping_sub(self.bias));
        let longest = if self.binary.text().contains(&linked) { bytes.len() as u64 } else { 0 };
        let original = (1..=longest).rev().find_map(|length| self.binary.bytes_at(linked, length));
        original.inspect(|original| bytes[..original.len()].copy_from_slice(original));
        for (&start, written) in
            self.written.range(..address.saturating_add(bytes.len() as u64)).rev()
        {
            let Some(written) = written.get(address.saturating_sub(start) as usize..) else {
                break;
            };
            let place = &mut bytes[start.saturating_sub(address) as usize..];
            let length = place.len().min(written.len());
            place[..length].copy_from_slice(&written[..length]);
        }
        decode(self.binary, &bytes, address)
    }
}

pub fn decode(binary: &Binary, bytes: &[u8], address: u64) -> Instruction {
    if IS_AARCH64 {
        let it = aarch64::decode(aarch64::words(bytes).next().unwrap_or(0), address);
        return Instruction {
            end: address + aarch64::SIZE,
            target: it.target(),
            continues: it.continues(),
            is_call: it.kind() == arcprof_isa::instruction::InstructionKind::Call,
            is_odd: !address.is_multiple_of(aarch64::SIZE),
            traps: it == aarch64::Instruction::Trap,
            ..Instruction::default()
        };
    }
    let it = x86_64::decode(bytes, address);
    Instruction {
        end: it.next_ip(),
        target: x86_64::direct_target(&it),
        operand: it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address()),
        continues: x86_64::continues(&it),
        is_call: it.is_call_near() || it.is_call_near_indirect(),
        is_filler: x86_64::is_filler(&it),
        is_odd: x86_64::is_odd(&it, binary),
        traps: it.is_invalid() || bytes.starts_with(&x86_64::BREAKPOINT),
    }
}

//! Overwrites the original code so that whatever enters it comes to the copy.
//!
//! Every byte becomes a trap, which is right for any entry but slow. Where entries are expected, a
//! jump takes its place, whose distance is made of trapping bytes too, so that entering in its
//! middle still traps. That distance is the same for all, and leads to a shadow of the code, which
//! holds jumps to the copy.

use std::collections::BTreeMap;
use std::ops::Range;

use arcprof_profile::ModuleAddress;

use super::assembler::{Assembler, JUMP, JUMP_SIZE, SHORT_JUMP};
use super::translation::{Patch, Translation};
use crate::cpu::TRAP;
use crate::cpu::code_map::{Byte, CodeMap, continues, is_filler};

/// `int3` and the one-byte opcodes that 64-bit mode rejects, farthest reaching first.
const TRAPPING_BYTES: [u8; 14] =
    [TRAP, 0xce, 0xea, 0x9a, 0x61, 0x3f, 0x37, 0x2f, 0x27, 0x1f, 0x1e, 0x17, 0x0e, 0x07];

/// The distances at which a shadow can lie.
pub fn shadow_distances() -> impl Iterator<Item = i64> {
    let distance = |last| i64::from(i32::from_le_bytes([TRAP, TRAP, TRAP, last]));
    TRAPPING_BYTES.into_iter().map(move |last| distance(last) + JUMP_SIZE as i64)
}

pub struct Doors<'a> {
    map: &'a CodeMap,
    /// For each byte of the span, whether it may be overwritten and has not been yet.
    free: Vec<bool>,
    /// Where each long jump lies, and the address that it stands for.
    jumps: BTreeMap<u64, u64>,
    /// Entries with no room for a long jump, and the short distance to theirs.
    hops: Vec<(u64, u8)>,
    writable: Vec<Range<u64>>,
}

impl<'a> Doors<'a> {
    /// With `has_shadow` false there are only traps.
    pub fn plan(map: &'a CodeMap, leaders: &[u64], has_shadow: bool) -> Self {
        let mut writable = map.code();
        writable.iter_mut().for_each(|code| code.end = end_of_padding(map, code));
        let mut free = vec![false; (map.span.end - map.span.start) as usize];
        for code in &writable {
            free[(code.start - map.span.start) as usize..(code.end - map.span.start) as usize]
                .fill(true);
        }
        let mut doors = Self { map, free, jumps: BTreeMap::new(), hops: Vec::new(), writable };
        if has_shadow {
            doors.place_all(leaders);
        }
        doors
    }

    /// Calls and returns come first. Of the rest, landing pads and the like gain from a jump too.
    fn place_all(&mut self, leaders: &[u64]) {
        let map = self.map;
        let (busy, quiet): (Vec<u64>, Vec<u64>) = leaders.iter().partition(|&&leader| {
            let previous = previous_instruction(map, leader);
            map.selection.is_entry(leader)
                || previous.is_none_or(|last| last.is_call_near() || last.is_call_near_indirect())
        });
        let mut cramped = Vec::new();
        for (index, &entry) in busy.iter().enumerate() {
            let room = busy.get(index + 1).map_or(u64::MAX, |next| next - entry);
            if room >= JUMP_SIZE && self.claim(entry, JUMP_SIZE) {
                self.jumps.insert(entry, entry);
            } else if room >= 2 && self.claim(entry, 2) {
                cramped.push(entry);
            }
        }
        cramped.into_iter().for_each(|entry| self.place_hop(entry));
        for entry in quiet {
            if self.claim(entry, JUMP_SIZE) {
                self.jumps.insert(entry, entry);
            }
        }
    }

    /// The long jump goes where no instruction starts, since it stands for another address.
    fn place_hop(&mut self, entry: u64) {
        let may_be_any = !matches!(self.map.at(entry + 1), Byte::Leader | Byte::Start);
        for distance in (0..=u8::MAX).filter(|byte| may_be_any || TRAPPING_BYTES.contains(byte)) {
            let place = (entry + 2).wrapping_add_signed((distance as i8).into());
            if is_never_entered(self.map, place) && self.claim(place, JUMP_SIZE) {
                self.jumps.insert(place, entry);
                return self.hops.push((entry, distance));
            }
        }
    }

    fn claim(&mut self, address: u64, length: u64) -> bool {
        let start = address.wrapping_sub(self.map.span.start) as usize;
        let bytes = self.free.get_mut(start..start.saturating_add(length as usize));
        bytes.filter(|bytes| !bytes.contains(&false)).map(|bytes| bytes.fill(false)).is_some()
    }

    /// The long jumps that stand for another address than their own, in order.
    pub fn stepping_stones(&self) -> Vec<u64> {
        self.jumps.iter().filter(|(place, entry)| place != entry).map(|(&place, _)| place).collect()
    }

    /// The shadow's contents, and then the overwritten original.
    pub fn patches(&self, translation: &Translation, distance: i64) -> Option<Vec<Patch>> {
        let door = [&[JUMP][..], &((distance - JUMP_SIZE as i64) as i32).to_le_bytes()].concat();
        let (mut patches, mut hops) = (Vec::new(), self.hops.iter().peekable());
        for code in &self.writable {
            let start = code.start + translation.bias;
            let mut original = vec![TRAP; (code.end - code.start) as usize];
            let mut shadow = Assembler::new(start.wrapping_add_signed(distance));
            for (&place, &entry) in self.jumps.range(code.clone()) {
                let offset = (place - code.start) as usize;
                original[offset..][..door.len()].copy_from_slice(&door);
                shadow.bytes.resize(offset, TRAP);
                shadow.jump(translation.entry_from_outside(entry)?);
            }
            while let Some(&(entry, distance)) = hops.next_if(|(entry, _)| code.contains(entry)) {
                original[(entry - code.start) as usize..][..2]
                    .copy_from_slice(&[SHORT_JUMP, distance]);
            }
            (!shadow.is_out_of_reach).then_some(())?;
            patches
                .extend([(start.wrapping_add_signed(distance), shadow.bytes), (start, original)]);
        }
        Some(patches)
    }
}

/// True inside an instruction, except after `lock`, which code sometimes jumps over.
fn is_never_entered(map: &CodeMap, address: u64) -> bool {
    const LOCK: u8 = 0xf0;
    map.at(address) == Byte::Inside && map.bytes_at(address - 1).first() != Some(&LOCK)
}

fn previous_instruction(map: &CodeMap, end: u64) -> Option<iced_x86::Instruction> {
    let start = (map.span.start..end).rev().find(|&address| map.at(address) != Byte::Inside)?;
    map.is_code(start).then(|| map.instruction_at(start))
}

/// The padding after a function is never executed, and gives room for a jump near its end.
fn end_of_padding(map: &CodeMap, code: &Range<u64>) -> u64 {
    if previous_instruction(map, code.end).is_none_or(|last| continues(&last)) {
        return code.end;
    }
    let selection = &map.selection;
    let is_unowned = |at| selection.piece_at(at).is_some_and(|piece| piece.function.is_none());
    let mut end = code.end;
    while end < code.end + JUMP_SIZE && map.at(end) == Byte::Outside && is_unowned(end) {
        let filler = map.instruction_at(end);
        if !is_filler(&filler) || selection.binary.entry() == ModuleAddress(end) {
            break;
        }
        end = filler.next_ip();
    }
    end.min(map.span.end)
}

//! Overwrites the original code so that whatever enters it comes to the copy.
//!
//! Every byte becomes a trap, which is right for any entry but slow. Where entries are expected, a
//! jump takes its place, whose distance is made of trapping bytes too, so that entering in its
//! middle still traps. That distance is the same for all, and leads to a shadow of the code, which
//! holds jumps to the copy.

use std::ops::Range;
use std::rc::Rc;

use arcprof_isa::x86_64::instruction::{continues, is_filler};
use arcprof_profile::ModuleAddress;

use super::assembler::{Assembler, JUMP, JUMP_SIZE, SHORT_JUMP, TRAP};
use crate::blocks::translation::{Patch, Translation};
use crate::code_map::{Byte, CodeMap};
use crate::scope::{Selection, joined};

/// `int3` and the one-byte opcodes that 64-bit mode rejects, farthest reaching first.
const TRAPPING_BYTES: [u8; 14] =
    [TRAP, 0xce, 0xea, 0x9a, 0x61, 0x3f, 0x37, 0x2f, 0x27, 0x1f, 0x1e, 0x17, 0x0e, 0x07];

/// The distances at which a shadow can lie.
pub fn shadow_distances() -> impl Iterator<Item = i64> {
    let distance = |last| i64::from(i32::from_le_bytes([TRAP, TRAP, TRAP, last]));
    TRAPPING_BYTES.into_iter().map(move |last| distance(last) + JUMP_SIZE as i64)
}

pub struct EntryJumps<'a> {
    map: &'a CodeMap,
    /// Entries that are likely to be busy, and for which there is only a trap.
    pub slow: Vec<u64>,
    /// For each byte of the span, whether it may be overwritten and has not been yet.
    free: Vec<bool>,
    /// Where each long jump lies, and the address that it stands for; in order once all are placed.
    jumps: Vec<(u64, u64)>,
    /// Entries with no room for a long jump, and the short distance to theirs.
    hops: Vec<(u64, u8)>,
    writable: Vec<Range<u64>>,
}

impl<'a> EntryJumps<'a> {
    /// With `has_shadow` false there are only traps.
    pub fn plan(map: &'a CodeMap, leaders: &[u64], has_shadow: bool) -> Self {
        let mut writable = map.code();
        writable.iter_mut().for_each(|code| code.end = end_of_padding(map, code));
        // Padding may reach the next stretch, and a jump may then lie across both.
        let writable = joined(writable);
        let mut free = vec![false; (map.span.end - map.span.start) as usize];
        for code in &writable {
            free[(code.start - map.span.start) as usize..(code.end - map.span.start) as usize]
                .fill(true);
        }
        let mut plan =
            Self { map, slow: Vec::new(), free, jumps: Vec::new(), hops: Vec::new(), writable };
        if has_shadow {
            plan.place_all(leaders);
        }
        plan
    }

    /// Calls and returns come first. Of the rest, landing pads and the like gain from a jump too.
    fn place_all(&mut self, leaders: &[u64]) {
        let map = self.map;
        let (busy, quiet): (Vec<u64>, Vec<u64>) = leaders.iter().partition(|&&leader| {
            let previous = previous_start(map, leader).map(|start| map.outline_at(start));
            let starts_range = previous.is_none() && map.selection.function_at(leader).is_some();
            map.selection.is_entry(leader)
                || starts_range
                || previous.is_some_and(|last| last.is_call())
        });
        let mut cramped = Vec::new();
        for (index, &entry) in busy.iter().enumerate() {
            let room = busy.get(index + 1).map_or(u64::MAX, |next| next - entry);
            if room >= JUMP_SIZE && self.claim(entry, JUMP_SIZE) {
                self.jumps.push((entry, entry));
            } else if self.claim(entry, room.min(2)) {
                cramped.push(entry);
            } else {
                self.slow.push(entry);
            }
        }
        let direct = self.jumps.clone();
        cramped.into_iter().for_each(|entry| self.place_hop(entry, &busy, &direct));
        for entry in quiet {
            if self.claim(entry, JUMP_SIZE) {
                self.jumps.push((entry, entry));
            }
        }
        self.jumps.sort();
    }

    /// The long jump goes where no instruction starts, since it stands for another address.
    fn place_hop(&mut self, entry: u64, busy: &[u64], direct: &[(u64, u64)]) {
        let may_be_any = !matches!(self.map.at(entry + 1), Byte::Leader | Byte::Start);
        // An entry of one byte must take the next entry's opcode for its distance.
        let is_one_byte = busy.binary_search(&(entry + 1)).is_ok();
        let is_possible = |byte: &u8| match is_one_byte {
            true => *byte == JUMP && direct.binary_search(&(entry + 1, entry + 1)).is_ok(),
            false => may_be_any || TRAPPING_BYTES.contains(byte),
        };
        for distance in (0..=u8::MAX).filter(is_possible) {
            let place = (entry + 2).wrapping_add_signed((distance as i8).into());
            if is_never_entered(self.map, place) && self.claim(place, JUMP_SIZE) {
                self.jumps.push((place, entry));
                return self.hops.push((entry, distance));
            }
        }
        self.slow.push(entry);
    }

    fn claim(&mut self, address: u64, length: u64) -> bool {
        let start = address.wrapping_sub(self.map.span.start) as usize;
        let bytes = self.free.get_mut(start..start.saturating_add(length as usize));
        bytes.filter(|bytes| !bytes.contains(&false)).map(|bytes| bytes.fill(false)).is_some()
    }

    /// The branch islands: the long jumps that stand for another address than their own, in order.
    pub fn islands(&self) -> Vec<u64> {
        self.jumps.iter().filter(|(place, entry)| place != entry).map(|&(place, _)| place).collect()
    }

    /// The shadow's contents, and then the overwritten original.
    pub fn patches(&self, translation: &Translation, distance: i64) -> Option<Vec<Patch>> {
        let long_jump =
            [&[JUMP][..], &((distance - JUMP_SIZE as i64) as i32).to_le_bytes()].concat();
        let (mut patches, mut hops) = (Vec::new(), self.hops.iter().peekable());
        let mut jumps = self.jumps.iter().peekable();
        for code in &self.writable {
            let start = code.start + translation.bias;
            let mut original = vec![TRAP; (code.end - code.start) as usize];
            let mut shadow = Assembler::new(start.wrapping_add_signed(distance));
            while let Some(&(place, entry)) = jumps.next_if(|(place, _)| *place < code.end) {
                let offset = (place - code.start) as usize;
                original[offset..][..long_jump.len()].copy_from_slice(&long_jump);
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

/// The code to copy: the scope, and its neighbours if a short function needs their room for jumps.
pub fn roomy_map(scope: &Rc<Selection>) -> CodeMap {
    const NEIGHBOURHOODS: [(u64, u64); 4] = [(0, 24), (32, 1), (100, 1), (32, 24)];
    let slow_entries = |map: &CodeMap| EntryJumps::plan(map, &map.leaders(), true).slow;
    let map = CodeMap::new(scope.clone());
    if scope.pieces.iter().all(|piece| scope.contains(piece.addresses.start)) {
        return map;
    }
    let slow = slow_entries(&map);
    let (data_bytes, mut best) = (map.data_bytes(), (slow.len(), map));
    for neighbourhood in NEIGHBOURHOODS {
        if best.0 > 0 {
            let wider = CodeMap::new(Rc::new(scope.widened(&slow, neighbourhood)));
            let left = slow_entries(&wider).len();
            if left < best.0 && wider.data_bytes() <= data_bytes {
                best = (left, wider);
            }
        }
    }
    best.1
}

/// True inside an instruction, except after `lock`, which code sometimes jumps over.
fn is_never_entered(map: &CodeMap, address: u64) -> bool {
    const LOCK: u8 = 0xf0;
    map.at(address) == Byte::Inside && map.bytes_at(address - 1).first() != Some(&LOCK)
}

fn previous_start(map: &CodeMap, end: u64) -> Option<u64> {
    let start = (map.span.start..end).rev().find(|&address| map.at(address) != Byte::Inside)?;
    map.is_code(start).then_some(start)
}

/// The padding after a function is never executed, and gives room for a jump near its end.
fn end_of_padding(map: &CodeMap, code: &Range<u64>) -> u64 {
    if previous_start(map, code.end).is_none_or(|last| continues(&map.instruction_at(last))) {
        return code.end;
    }
    let selection = &map.selection;
    let is_unowned = |at| selection.piece_at(at).is_some_and(|piece| piece.function.is_none());
    let is_between_sections = |at| {
        let is_zero = map.bytes_at(at).first() == Some(&0);
        is_zero
            && selection.piece_at(at).is_none()
            && selection.pieces.last().is_some_and(|last| at < last.addresses.start)
    };
    let mut end = code.end;
    while end < code.end + JUMP_SIZE && is_between_sections(end) {
        end += 1;
    }
    while end < code.end + JUMP_SIZE && map.at(end) == Byte::Outside && is_unowned(end) {
        let filler = map.instruction_at(end);
        if !is_filler(&filler) || selection.binary.entry() == ModuleAddress(end) {
            break;
        }
        end = filler.next_ip();
    }
    end.min(map.span.end)
}

//! Overwrites the original code so that whatever enters it comes to the copy.
//!
//! Each instruction becomes a branch: to its block, or to a stub that counts an entry into the
//! middle of one. If there is no room for all those stubs, a trap has each made when it is needed.

use std::ops::Range;

use anyhow::Result;
use arcprof_isa::aarch64::encode;
use arcprof_isa::aarch64::instruction::{BREAKPOINT, Instruction as Operation};

use super::assembler::Assembler;
use super::layout::table_start;
use super::routines::routines;
use crate::blocks::translation::{Patch, Stage, Translation};
use crate::code_map::Byte;
use crate::scope::joined;

pub const STUB_SIZE: u64 = 16;
const TRAP: u32 = u32::from_le_bytes(BREAKPOINT);
/// `bti c`
const CALL_PAD: u32 = 0xd503_245f;

impl Translation {
    /// Translates all the code that is known beforehand.
    pub fn begin(&mut self, leaders: &[u64], with_stubs: bool) -> Result<Vec<Patch>> {
        let original = table_start(&self.map) + self.bias..self.map.span.end + self.bias;
        let routines = routines(original, self.arena.start, self.layout.directory);
        let mut patches = vec![self.append(routines, true)?, self.translate(leaders)?];
        let stretches = self.map.stretches(|byte| byte != Byte::Outside);
        patches.extend(stretches.iter().map(|stretch| self.table_for(stretch)));
        patches.extend(self.overwrite(&self.map.code(), with_stubs)?);
        Ok(patches)
    }

    /// Makes a block that starts at `address`, which the program is about to execute. Other threads
    /// may be running, so nothing is written before what it leads to.
    pub fn extend(&mut self, address: u64) -> Result<Vec<Patch>> {
        let (found, starts) = self.discover(address);
        let found = joined(found.iter().map(|it| it.ip()..it.next_ip()).collect());
        let mut patches = vec![self.translate(&starts)?];
        patches.extend(self.overwrite(&found, true)?);
        patches.extend(found.iter().map(|stretch| self.table_for(stretch)));
        Ok(patches)
    }

    /// Whether the trap at `address` can give way to a branch to a stub.
    pub fn lacks_stub(&self, address: u64) -> bool {
        self.end + STUB_SIZE <= self.arena.end
            && self.landing_pad(address).is_none()
            && self.copy_inside_block(address).is_some()
    }

    pub fn add_stub(&mut self, address: u64) -> Result<Vec<Patch>> {
        self.overwrite(std::slice::from_ref(&(address..address + 4)), true)
    }

    fn table_for(&self, stretch: &Range<u64>) -> Patch {
        let start = stretch.start.next_multiple_of(4);
        let entries = (start..stretch.end).step_by(4).map(|address| self.table_entry(address));
        (self.table_address(start), entries.flat_map(u32::to_le_bytes).collect())
    }

    /// What must stay at `address`, if the processor checks that indirect branches may come there.
    fn landing_pad(&self, address: u64) -> Option<u32> {
        let instruction = self.layout.is_guarded.then(|| self.map.instruction_at(address))?;
        match instruction.operation {
            Operation::LandingPad => Some(instruction.word),
            Operation::SignReturn => Some(CALL_PAD),
            _ => None,
        }
    }

    /// Whether control comes to `address` only from the landing pad before it, or from the copy.
    fn can_be_island(&self, address: u64) -> bool {
        let instruction = self.map.instruction_at(address);
        !matches!(instruction.operation, Operation::LandingPad)
            && !instruction.is_undefined()
            && self.scope.piece_at(address).is_some_and(|piece| piece.addresses.start != address)
            && !self.layout.targets_of_others.contains(&address)
    }

    /// The stubs, and then the overwritten stretches.
    fn overwrite(&mut self, stretches: &[Range<u64>], with_stubs: bool) -> Result<Vec<Patch>> {
        let mut stubs = Assembler::new(self.end, self.routines);
        let (mut patches, mut islands, mut is_in_reach) = (Vec::new(), Vec::new(), true);
        for stretch in stretches {
            let (mut words, mut address) = (Vec::new(), stretch.start);
            let mut copies = self.copies_in_block(stretch.start);
            while address < stretch.end {
                let outside = self.entry_from_outside(address);
                if outside.is_some() {
                    copies = self.copies_in_block(address);
                }
                let (instruction, pad) =
                    (self.map.instruction_at(address), self.landing_pad(address));
                let has_island =
                    pad.is_some() && address + 4 < stretch.end && self.can_be_island(address + 4);
                let mut stub = || {
                    let copy =
                        copies.find(|&(original, _)| original == address).map(|(_, copy)| copy);
                    let stub = stubs.here();
                    stubs.enter_block_at(copy.or_else(|| self.copy_inside_block(address))?);
                    Some(stub)
                };
                let entry =
                    outside.or_else(|| (with_stubs || has_island).then(&mut stub).flatten());
                let mut branch = |from: u64, entry| {
                    let branch = encode::b(from + self.bias, entry);
                    is_in_reach &= branch.is_some();
                    branch.unwrap_or(TRAP)
                };
                match (pad, entry) {
                    // It faults where it is, and may be a number that the program reads.
                    _ if instruction.is_undefined() => words.push(instruction.word),
                    (None, Some(entry)) => words.push(branch(address, entry)),
                    (Some(pad), Some(entry)) if has_island => {
                        address += 4;
                        words.extend([pad, branch(address, entry)]);
                        islands.push(address);
                        if self.head(address).is_some() {
                            copies = self.copies_in_block(address);
                        }
                    }
                    // A trap is as good as any landing pad.
                    _ => words.push(TRAP),
                }
                address += 4;
            }
            patches.push((stretch.start + self.bias, encode::bytes(&words)));
        }
        self.layout.islands.extend(islands);
        self.layout.islands.sort_unstable();
        if !stubs.words.is_empty() {
            self.mark(self.end, self.map.span.start, Stage::Between);
        }
        let is_in_reach = is_in_reach && !stubs.is_out_of_reach;
        patches.insert(0, self.append(encode::bytes(&stubs.words), is_in_reach)?);
        Ok(patches)
    }
}

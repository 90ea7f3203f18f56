//! Writes aarch64 instructions. They reach the module only by `b` and `adrp`, so that the code can
//! be moved by whole pages.

use arcprof_isa::aarch64::encode;
use arcprof_isa::aarch64::instruction::{Instruction, decode, decode_all};
use arcprof_isa::aarch64::relocate::{relocate, retarget};

use crate::assembler::Assembler;

/// With a distance of 0.
pub const JUMP: u32 = 0x1400_0000;
pub const CALL: u32 = 0x9400_0000;
const PAGE_ADDRESS: u32 = 0x9000_0000;

/// A branch whose target is yet to be filled in, and its offset.
#[derive(Clone, Copy)]
pub struct Blank(u32, u32);

impl Assembler {
    pub fn emit(&mut self, words: &[u32]) {
        words.iter().for_each(|word| self.raw(&word.to_le_bytes()));
    }

    pub fn with_blank(&mut self, branch: u32) -> Blank {
        self.emit(&[branch]);
        Blank(branch, self.here() - 4)
    }

    pub fn fill(&mut self, Blank(branch, place): Blank, offset: u32) {
        let filled = retarget(branch, place.into(), offset.into());
        self.is_out_of_reach |= filled.is_none();
        self.code[place as usize..][..4].copy_from_slice(&filled.unwrap_or(0).to_le_bytes());
    }

    /// A branch to this offset in the region.
    pub fn inward(&mut self, branch: u32, offset: u32) {
        let blank = self.with_blank(branch);
        self.fill(blank, offset);
    }

    /// A `b` or an `adrp` for an address in the module.
    pub fn outward(&mut self, word: u32, address: u64) {
        let aimed = retarget(word, self.base + u64::from(self.here()), address);
        self.is_out_of_reach |= aimed.is_none();
        self.outward.push(self.here());
        self.emit(&[aimed.unwrap_or(0)]);
    }

    pub fn load_address(&mut self, register: u8, address: u64) {
        self.outward(PAGE_ADDRESS | u32::from(register), address);
        self.emit(&[encode::add(register, register, (address & 0xfff) as u32)]);
    }

    /// Does what the instruction at `address` does, which is no direct branch and no call.
    pub fn copy(&mut self, word: u32, address: u64) {
        // From so far, nothing but `adrp` reaches.
        let far = address.wrapping_add(256 << 20);
        let code = relocate(word, address, far);
        self.is_out_of_reach |= code.is_none();
        for (_, word, instruction) in decode_all(&encode::bytes(&code.unwrap_or_default()), far) {
            match instruction {
                Instruction::Address { value, .. } => self.outward(word, value),
                _ => self.emit(&[word]),
            }
        }
    }
}

/// Lengthens the distance of a `b`, a `bl` or an `adrp`, unless it would not fit.
pub fn lengthen(field: &mut [u8; 4], by: i64) -> Option<()> {
    let word = u32::from_le_bytes(*field);
    let distance = match decode(word, 0) {
        Instruction::Address { value, .. } => value,
        branch => branch.target()?,
    };
    *field = retarget(word, 0, distance.wrapping_add_signed(by))?.to_le_bytes();
    Some(())
}

//! The few instructions that translations are built from.

use arcprof_isa::aarch64::encode;
use arcprof_isa::aarch64::relocate::{relocate, retarget};

use super::routines::{ASK_FOR_SLOT, FRAME, INDEX_BITS, INDEX_SHIFT, INSIDE_BLOCK};
use crate::blocks::slots::{COUNTERS, counter_offset};

/// One `add` reaches this far into a slot.
const NEAR: u32 = 1 << 24;
/// Later counters take one more instruction.
pub const CHEAP_COUNTERS: u32 = (NEAR - COUNTERS) / 8;

/// The registers that added code borrows.
pub const X16: u8 = 16;
pub const X30: u8 = 30;

/// `stp x16, x30, [sp, FRAME]`
pub const PARK: u32 = 0xa900_7bf0 | ((FRAME / 8) as u32 & 0x7f) << 15;
/// `ldp x16, x30, [sp, FRAME]`
pub const UNPARK: u32 = PARK | 1 << 22;
/// `b`, with no distance yet.
pub const BRANCH: u32 = 0x1400_0000;
/// `xpaci x16`
pub const STRIP_X16: u32 = 0xdac1_43f0;

/// A branch whose distance is yet to be filled in.
#[derive(Clone, Copy)]
pub struct Blank(usize);

pub struct Assembler {
    start: u64,
    routines: u64,
    pub words: Vec<u32>,
    /// Set if a distance did not fit in its instruction.
    pub is_out_of_reach: bool,
}

impl Assembler {
    pub fn new(start: u64, routines: u64) -> Self {
        Self { start, routines, words: Vec::new(), is_out_of_reach: false }
    }

    pub fn here(&self) -> u64 {
        self.start + 4 * self.words.len() as u64
    }

    pub fn raw(&mut self, word: u32) {
        self.words.push(word);
    }

    fn reaching(&mut self, word: Option<u32>) {
        self.is_out_of_reach |= word.is_none();
        self.raw(word.unwrap_or(0));
    }

    pub fn with_blank(&mut self, branch: u32) -> Blank {
        self.raw(branch);
        Blank(self.words.len() - 1)
    }

    pub fn fill(&mut self, Blank(index): Blank, target: u64) {
        let branch = retarget(self.words[index], self.start + 4 * index as u64, target);
        self.is_out_of_reach |= branch.is_none();
        self.words[index] = branch.unwrap_or(0);
    }

    pub fn branch(&mut self, target: u64) {
        self.reaching(encode::b(self.here(), target));
    }

    /// `offset` is one of the routines'.
    pub fn call(&mut self, offset: u64) {
        self.reaching(encode::bl(self.here(), self.routines + offset));
    }

    /// Calls a routine, and gives the program its registers back.
    pub fn call_parked(&mut self, offset: u64) {
        self.raw(PARK);
        self.call(offset);
        self.raw(UNPARK);
    }

    pub fn set(&mut self, register: u8, address: u64) {
        self.reaching(encode::adrp(register, self.here(), address));
        self.raw(encode::add(register, register, (address & 0xfff) as u32));
    }

    /// Copies an instruction that takes an address or loads a literal, so that it reaches the same.
    pub fn copy_relative(&mut self, word: u32, from: u64) {
        match relocate(word, from, self.here()) {
            Some(words) => self.words.extend(words),
            None => self.reaching(None),
        }
    }

    /// Leaves the borrowed registers parked. `directory` has bits only from 32 to 47.
    pub fn increment(&mut self, counter: u32, directory: u64) {
        const READ_THREAD_POINTER: u32 = 0xd53b_d050;
        const EXTRACT_INDEX: u32 =
            0xd340_0210 | INDEX_SHIFT << 16 | (INDEX_SHIFT + INDEX_BITS - 1) << 10;
        /// `ldr x16, [x30, x16, lsl 3]`
        const LOOK_UP: u32 = 0xf870_7bd0;
        /// `cbnz x16, . + 8`
        const SKIP_IF_FOUND: u32 = 0xb500_0050;
        /// `add x16, x16, 0, lsl 12`
        const ADD_PAGES: u32 = 0x9140_0210;
        /// `add x16, x16, x30, lsl 12`
        const ADD_X30_PAGES: u32 = 0x8b1e_3210;

        let directory = encode::movz(X30, (directory >> 32) as u16, 32);
        self.words.extend([
            PARK,
            READ_THREAD_POINTER,
            EXTRACT_INDEX,
            directory,
            LOOK_UP,
            SKIP_IF_FOUND,
        ]);
        self.call(ASK_FOR_SLOT);
        let offset = counter_offset(counter);
        let (pages, rest) = (offset >> 12, offset & 0xfff);
        match offset < NEAR {
            true => self.raw(ADD_PAGES | pages << 10),
            false => self.words.extend([encode::movz(X30, pages as u16, 0), ADD_X30_PAGES]),
        }
        self.words.extend([
            encode::ldr(X30, X16, rest),
            encode::add(X30, X30, 1),
            encode::str(X30, X16, rest),
        ]);
    }

    /// Goes to a copy in the middle of a block, and counts that entry.
    pub fn enter_block_at(&mut self, copy: u64) {
        self.call_parked(INSIDE_BLOCK);
        self.branch(copy);
    }
}

//! The instructions by which trampolines call the routines. They change no register and no flag.

use std::ops::Range;

use arcprof_isa::aarch64::encode::{add, ldr, mov_immediate, str, sub};
use arcprof_isa::aarch64::instruction::LINK_REGISTER as LINK;

use super::assembler::CALL;
use super::code::SP;
use crate::assembler::{Assembler, Role};
use crate::fetch::Word;
use crate::routines::{self, HOOK_FRAME, INDEX};

/// It holds the argument and the result of a routine.
pub const SCRATCH: u8 = 16;
const ZERO: u8 = 31;
/// Where `count_jump` finds the target in the frame.
const TARGET: u32 = 48;

/// What a jump's target is.
#[derive(Clone, Copy)]
pub enum JumpTarget {
    Register(u8),
    Address(u64),
    Slot(u64),
}

/// `tbnz x16, #bit`
pub fn if_bit_is_set(bit: u32) -> u32 {
    0x3700_0000 | (bit >> 5) << 31 | (bit & 31) << 19 | u32::from(SCRATCH)
}

/// An instruction on three registers.
fn combine(opcode: u32, to: u8, first: u8, second: u8) -> u32 {
    opcode | u32::from(second) << 16 | u32::from(first) << 5 | u32::from(to)
}

impl Assembler {
    /// `stp x16, x30, [sp, #-HOOK_FRAME]!`
    pub(super) fn enter(&mut self, address: u64) {
        self.mark(Role::Counting, address);
        self.emit(&[0xa980_7bf0 | ((HOOK_FRAME / 8).wrapping_neg() & 127) << 15]);
        self.mark(Role::CountingAside, address);
    }

    /// `ldp x16, x30, [sp], #HOOK_FRAME`
    pub(super) fn leave(&mut self) {
        self.emit(&[0xa8c0_7bf0 | (HOOK_FRAME / 8) << 15]);
    }

    pub(super) fn call(&mut self, routine: u32) {
        self.inward(CALL, routines::START + routine);
    }

    fn call_with(&mut self, routine: u32, number: u32) {
        self.emit(&mov_immediate(SCRATCH, number.into()));
        self.call(routine);
    }

    /// By the return address.
    pub(super) fn count_entry(&mut self, address: u64, counter: u32) {
        self.enter(address);
        self.call_with(INDEX.count_entry, counter);
        self.leave();
    }

    pub(super) fn count_direct(&mut self, address: u64, counter: u32) {
        self.enter(address);
        self.call_with(INDEX.count, counter);
        self.leave();
    }

    /// By the return address and the target, unless that is `inside` its function.
    pub(super) fn count_jump(
        &mut self,
        address: u64,
        counter: u32,
        target: JumpTarget,
        inside: Range<u64>,
    ) {
        const SUBTRACT: u32 = 0xcb00_0000;
        const AND_NOT: u32 = 0x8a20_0000;
        self.enter(address);
        let register = match target {
            JumpTarget::Register(register) => register,
            JumpTarget::Address(address) => {
                self.load_address(SCRATCH, address);
                SCRATCH
            }
            JumpTarget::Slot(slot) => {
                self.load_address(SCRATCH, slot);
                self.emit(&[ldr(SCRATCH, SCRATCH, 0)]);
                SCRATCH
            }
        };
        self.emit(&[str(register, SP, TARGET)]);
        // It is inside if its distance from the end is negative, and that from the start is not.
        let stays = (!inside.is_empty()).then(|| {
            self.load_address(SCRATCH, inside.start);
            self.emit(&[ldr(LINK, SP, TARGET), combine(SUBTRACT, LINK, LINK, SCRATCH)]);
            self.emit(&mov_immediate(SCRATCH, inside.end - inside.start));
            self.emit(&[combine(SUBTRACT, SCRATCH, LINK, SCRATCH)]);
            self.emit(&[combine(AND_NOT, SCRATCH, SCRATCH, LINK)]);
            self.with_blank(if_bit_is_set(63))
        });
        self.call_with(INDEX.count_jump, counter);
        stays.into_iter().for_each(|stays| self.fill(stays, self.here()));
        self.leave();
    }

    /// Records a hit. `frame` is a register and what to add to it. The return address is in x30,
    /// unless it has been `saved` at a distance from the frame.
    pub(super) fn hit(
        &mut self,
        (address, program): (u64, u32),
        words: &[Word],
        frame: Option<(u16, i32)>,
        saved: Option<i64>,
    ) {
        const READ_THREAD_POINTER: u32 = 0xd53b_d040;
        /// `umov x, v.d[0]`
        const FROM_VECTOR: u32 = 0x4e08_3c00;
        // The frame, the return address and the words
        let room = (16 + 8 * words.len() as u32).next_multiple_of(16);
        self.enter(address);
        self.emit(&[sub(SP, SP, room)]);
        for (&word, offset) in words.iter().zip((16..).step_by(8)) {
            let mut register = SCRATCH;
            match word {
                Word::Register(number) => register = self.register_plus(number as u8, 0, room),
                Word::Vector { number, is_upper } => {
                    self.emit(&[combine(
                        FROM_VECTOR | u32::from(is_upper) << 20,
                        SCRATCH,
                        number,
                        0,
                    )]);
                }
                Word::ThreadPointer => self.emit(&[READ_THREAD_POINTER | u32::from(SCRATCH)]),
                Word::Address(address) => self.load_address(SCRATCH, address),
                Word::Here => self.load_address(SCRATCH, address),
                Word::Frame => register = self.frame_plus(frame, 0, room),
            }
            self.emit(&[str(register, SP, offset)]);
        }
        let register = self.frame_plus(frame, 0, room);
        self.emit(&[str(register, SP, 0)]);
        match saved.filter(|_| frame.is_some()) {
            Some(offset) => {
                let place = self.frame_plus(frame, offset, room);
                self.emit(&[ldr(SCRATCH, place, 0)]);
            }
            None => _ = self.register_plus(LINK, 0, room),
        }
        self.emit(&[str(SCRATCH, SP, 8)]);
        self.call_with(INDEX.hit, program);
        self.emit(&[add(SP, SP, room)]);
        self.leave();
    }

    fn frame_plus(&mut self, frame: Option<(u16, i32)>, more: i64, room: u32) -> u8 {
        let Some((register, offset)) = frame else { return ZERO };
        self.register_plus(register as u8, i64::from(offset).wrapping_add(more), room)
    }

    /// Gives the register that then holds the program's own `register` plus `offset`, with `room`
    /// more bytes of ours on the stack than the frame.
    fn register_plus(&mut self, register: u8, offset: i64, room: u32) -> u8 {
        /// `add` with an extended register, in which 31 is `sp`
        const ADD: u32 = 0x8b20_6000;
        let (register, offset) = match register {
            SCRATCH | LINK => {
                self.emit(&[ldr(SCRATCH, SP, room + if register == LINK { 8 } else { 0 })]);
                (SCRATCH, offset)
            }
            SP => (SP, offset.wrapping_add((room + HOOK_FRAME).into())),
            _ => (register, offset),
        };
        match offset {
            0 if register != SP => return register,
            0..4096 => self.emit(&[add(SCRATCH, register, offset as u32)]),
            _ => {
                self.emit(&mov_immediate(LINK, offset as u64));
                self.emit(&[combine(ADD, SCRATCH, register, LINK)]);
            }
        }
        SCRATCH
    }
}

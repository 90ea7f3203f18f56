//! The instructions that add 1 to an entry of the thread's table.
//!
//! The low bits of a key are its first place. If another key is there, or none, a routine does the work.

use std::ops::Range;

use super::assembler::{Blank, CALL, JUMP};
use crate::arena::Entry;
use crate::assembler::{Assembler, Role};
use crate::routines::{self, COUNTER_SALT, TARGET_SALT};

pub const RED_ZONE: i32 = 128;
const JUMP_IF_UNEQUAL: &[u8] = &[0x0f, 0x85];
/// The opcodes and register fields of instructions on r10 and r11. Even these may be in use at an
/// entry, where a compiler knows what its callee changes.
const STORE: &[u8] = &[0x4c, 0x89];
const LOAD: &[u8] = &[0x4c, 0x8b];
const ADD: &[u8] = &[0x4c, 0x03];
const R10: u8 = 2;
const R11: u8 = 3;

/// The way to the routine, which is written later, away from the code that runs often.
pub struct Miss {
    from: Blank,
    resume: u32,
    address: u64,
    counter: u32,
    kind: Kind,
}

enum Kind {
    Entry { kept: i32 },
    Direct,
    Jump,
}

/// What `count_jump` keeps on the stack below the red zone: two registers and the target.
const JUMP_FRAME: i32 = RED_ZONE + 24;

impl Assembler {
    /// By the return address. At a function's entry the red zone is free, but what only looks like
    /// one may have data there.
    pub fn count_entry(&mut self, address: u64, counter: u32, keeps_red_zone: bool) -> Miss {
        let kept = if keeps_red_zone { RED_ZONE } else { 0 };
        self.mark(if keeps_red_zone { Role::CountingAside } else { Role::Counting }, address);
        self.move_stack(-kept);
        self.on_stack(STORE, R10, -8);
        self.on_stack(STORE, R11, -16);
        self.load_constant(R11, u64::from(counter).wrapping_mul(COUNTER_SALT));
        self.on_stack(ADD, R11, kept);
        let miss = self.count_key_in_r11(address, counter, Kind::Entry { kept });
        self.on_stack(LOAD, R10, -8);
        self.on_stack(LOAD, R11, -16);
        self.move_stack(kept);
        miss
    }

    /// It needs no register, since the counter's number is its key.
    pub fn count_direct(&mut self, address: u64, counter: u32) -> Miss {
        let place = u32::from(counter as u16) * size_of::<Entry>() as u32;
        self.mark(Role::Counting, address);
        // cmp qword gs:[place], counter
        self.raw(&[0x65, 0x48, 0x81, 0x3c, 0x25]);
        self.raw([place, counter].map(u32::to_le_bytes).as_flattened());
        let from = self.with_blank(JUMP_IF_UNEQUAL);
        // inc qword gs:[place + 8]
        self.raw(&[0x65, 0x48, 0xff, 0x04, 0x25]);
        self.raw(&(place + 8).to_le_bytes());
        Miss { from, resume: self.here(), address, counter, kind: Kind::Direct }
    }

    /// By the return address and the target, unless that is `inside` its function, where the top of
    /// the stack may be anything. `push_target` is told how many bytes of ours are on the stack.
    pub fn count_jump(
        &mut self,
        address: u64,
        counter: u32,
        inside: Range<u64>,
        push_target: impl FnOnce(&mut Self, i32),
    ) -> Miss {
        self.mark(Role::CountingAside, address);
        self.move_stack(-RED_ZONE);
        // push r10; push r11
        self.raw(&[0x41, 0x52, 0x41, 0x53]);
        push_target(self, RED_ZONE + 16);
        let stays = (!inside.is_empty()).then(|| {
            // lea r10, [start]; mov r11, [rsp]; sub r11, r10; cmp r11, length; jb
            self.outward(&[0x4c, 0x8d, 0x15], inside.start);
            self.on_stack(LOAD, R11, 0);
            self.raw(&[0x4d, 0x29, 0xd3, 0x49, 0x81, 0xfb]);
            self.raw(&((inside.end - inside.start) as u32).to_le_bytes());
            self.with_blank(&[0x0f, 0x82])
        });
        self.load_constant(R11, TARGET_SALT);
        // imul r11, [rsp]
        self.on_stack(&[0x4c, 0x0f, 0xaf], R11, 0);
        self.load_constant(R10, u64::from(counter).wrapping_mul(COUNTER_SALT));
        self.on_stack(ADD, R10, JUMP_FRAME);
        // add r11, r10
        self.raw(&[0x4d, 0x01, 0xd3]);
        let miss = self.count_key_in_r11(address, counter, Kind::Jump);
        stays.into_iter().for_each(|stays| self.fill(stays, self.here()));
        self.on_stack(LOAD, R11, 8);
        self.on_stack(LOAD, R10, 16);
        self.move_stack(JUMP_FRAME);
        miss
    }

    /// As `count_entry` or `count_direct`, but slowly, and with the flags and the red zone kept.
    pub fn count_keeping_flags(&mut self, address: u64, counter: u32, is_entry: bool) {
        const PUSH_FLAGS: u8 = 0x9c;
        const POP_FLAGS: u8 = 0x9d;
        self.mark(Role::CountingAside, address);
        self.move_stack(-RED_ZONE);
        self.raw(&[PUSH_FLAGS]);
        self.call_routine(counter, is_entry.then_some(RED_ZONE + 8), None);
        self.raw(&[POP_FLAGS]);
        self.move_stack(RED_ZONE);
    }

    pub fn miss(&mut self, Miss { from, resume, address, counter, kind }: Miss) {
        self.fill(from, self.here());
        self.mark(Role::CountingAside, address);
        let (kept, return_address, target) = match kind {
            Kind::Entry { kept } => (16, Some(16 + kept), None),
            Kind::Direct => (RED_ZONE, None, None),
            Kind::Jump => (0, Some(JUMP_FRAME), Some(0)),
        };
        self.move_stack(-kept);
        self.call_routine(counter, return_address, target);
        self.move_stack(kept);
        self.inward(JUMP, resume);
    }

    /// The return address and the target are at these offsets on the stack, or are 0.
    fn call_routine(&mut self, counter: u32, return_address: Option<i32>, target: Option<i32>) {
        for offset in [return_address, target.map(|offset| offset + 8)] {
            match offset {
                Some(offset) => self.push_from_stack(offset),
                None => self.push(0),
            }
        }
        self.push(counter);
        self.inward(CALL, routines::START + routines::INDEX.count);
    }

    fn count_key_in_r11(&mut self, address: u64, counter: u32, kind: Kind) -> Miss {
        // movzx r10d, r11w; shl r10d, 4; cmp r11, gs:[r10]
        self.raw(&[0x45, 0x0f, 0xb7, 0xd3, 0x41, 0xc1, 0xe2, 0x04, 0x65, 0x4d, 0x3b, 0x1a]);
        let from = self.with_blank(JUMP_IF_UNEQUAL);
        // inc qword gs:[r10 + 8]
        self.raw(&[0x65, 0x49, 0xff, 0x42, 0x08]);
        Miss { from, resume: self.here(), address, counter, kind }
    }

    fn load_constant(&mut self, register: u8, value: u64) {
        self.raw(&[0x49, 0xb8 | register]);
        self.raw(&value.to_le_bytes());
    }
}

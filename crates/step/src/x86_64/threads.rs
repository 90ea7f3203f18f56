//! A thread reaches its slot through the GS segment, which Linux programs leave unused.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::{Gap, Run};
use arcprof_tracer::{Injector, Stop};

use crate::blocks::slots::{CACHES, MOST_COUNTERS};

/// Offsets in a slot. First come the places where the added code parks registers.
pub const SAVED_RAX: u32 = 0;
pub const SAVED_RCX: u32 = 8;
pub const SAVED_RDX: u32 = 16;
pub const SAVED_FLAGS: u32 = 24;
/// Where a routine jumps when it is done.
pub const TARGET: u32 = 32;
/// The address in the original code that an indirect transfer aims at.
pub const WANTED: u32 = 40;
/// The end of the jump that enters a function, or 0 to take the return address instead.
pub const SITE: u32 = 48;
/// At the loader's hook: the signal mask, and `rcx`, `rdx`, `rsi`, `rdi`, `r10` and `r11`.
pub const SAVED_MASK: u32 = 80;
pub const HOOK_REGISTERS: u32 = 88;
/// By the low byte of a return address: its key, and where the copy of the call goes on.
pub const RETURN_KEYS: u32 = 256;
pub const RETURN_TARGETS: u32 = RETURN_KEYS + 8 * 256;
/// By the low 16 bits of an address that an indirect jump has led to: its key, and its copy.
pub const JUMP_KEYS: u32 = CACHES;
pub const JUMP_TARGETS: u32 = JUMP_KEYS + (8 << 16);

/// Clearing these empties the caches of returns and jumps. The targets stay, since the thread may be
/// running, and may just have matched a key.
pub const CACHE_KEYS: [Range<u32>; 2] = [RETURN_KEYS..RETURN_TARGETS, JUMP_KEYS..JUMP_TARGETS];
/// No counter costs more than another.
pub const CHEAP_COUNTERS: u32 = MOST_COUNTERS;

/// An address, its key and this add up to 0, which can be tested without changing a flag. It is
/// arbitrary, so that an empty entry matches no address that a program would go to.
pub const KEY_BIAS: u32 = 0x3c6e_f372;

pub fn key(address: u64) -> u64 {
    address.wrapping_add(KEY_BIAS.into()).wrapping_neg()
}

pub struct SlotFinder;

impl SlotFinder {
    pub fn new(_: Tracee, _: Injector, _: Rc<Memory>) -> Result<Self> {
        Ok(Self)
    }

    pub fn forked(&self, _: Rc<Memory>) -> Self {
        Self
    }

    /// The kernel chooses.
    pub fn place_for_pool(&self, _size: u64) -> u64 {
        0
    }

    pub fn add_thread(&mut self, tracee: Tracee, gs_base: u64) -> Result<()> {
        Ok(tracee.set_registers(libc::user_regs_struct { gs_base, ..tracee.registers()? })?)
    }

    /// Tells whether the thread must stop at the end of its system call.
    pub fn at_stop(&mut self, _: Tracee, _: Stop) -> Result<bool> {
        Ok(false)
    }

    /// Gives the instruction that the thread would have run next, if that is known.
    pub fn remove_thread(&mut self, tracee: Tracee, gs_base: u64, run: &mut Run) -> Option<u64> {
        // After `exec` the registers are those of the new program, whose GS is 0.
        let registers = tracee.registers().ok().filter(|it| it.gs_base != 0)?;
        if registers.gs_base != gs_base {
            run.add_gap(Gap::ChangedGs);
        }
        Some(registers.rip)
    }
}

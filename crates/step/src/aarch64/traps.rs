//! What the added code stops for.

use std::ffi::c_int;
use std::rc::Rc;

use anyhow::Result;
use arcprof_isa::aarch64::instruction::{Instruction, decode};
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;

use super::assembler::PARK;
use super::routines::{FRAME, REQUEST_FRAME, REQUEST_SYSCALL, REQUEST_TRAP, REQUESTS, Request};
use crate::blocks::BlockCounter;
use crate::blocks::slots::ARC_CHAINS;
use crate::blocks::translation::{Point, Stage};
use crate::counter::Context;

/// The `si_code` of a breakpoint.
pub const TRAP_CODE: c_int = libc::TRAP_BRKPT;

/// The offset in a slot of a stack pointer for added code, while the program's own is of no use.
const SPARE_STACK: u64 = ARC_CHAINS as u64;

/// Where a signal's frame will hold `pc`, if it may be changed only there. The kernel rewinds an
/// interrupted system call before we hear of the signal, and afterwards decides whether the call
/// fails instead, unless the thread has been moved.
pub fn pc_in_frame(memory: &Memory, pc: u64) -> Option<u64> {
    const PC: usize =
        size_of::<libc::siginfo_t>() + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.pc);
    let word = u32::from_le_bytes(memory.array(pc).ok()?);
    matches!(decode(word, pc), Instruction::Syscall).then_some(PC as u64)
}

impl BlockCounter {
    /// Deals with a trap or a fault if it is one of ours.
    pub fn on_trap(
        &mut self,
        tracee: Tracee,
        signal: c_int,
        context: &mut Context,
    ) -> Result<bool> {
        let pc = tracee.position()?.pc;
        if matches!(signal, libc::SIGSEGV | libc::SIGBUS) && self.is_parking(pc) {
            return self.use_spare_stack(tracee, pc, context).map(|()| true);
        } else if signal != libc::SIGTRAP {
            return Ok(false);
        }
        if let Some((holder, request)) = self.request_at(pc, REQUEST_TRAP) {
            let registers = tracee.registers()?;
            if registers.regs[0] == 0 {
                let [mask] =
                    tracee.read_words(registers.sp.wrapping_add_signed(REQUEST_FRAME + 40))?;
                tracee.block_signals(mask)?;
            }
            return self.serve(tracee, holder, request, context).map(|()| true);
        }
        for installed in &mut self.installed {
            let address = installed.module.link_address(pc);
            if installed.translation.map.is_code(address)
                && installed.translation.lacks_stub(address)
            {
                let patches = Rc::make_mut(&mut installed.translation).add_stub(address)?;
                installed.add(patches, &self.space.memory)?;
            }
        }
        self.enter_copy(tracee, pc)
    }

    /// If the thread is about to unblock SIGTRAP for a trap, does at once what it would trap for.
    pub fn skip_mask_change(&mut self, tracee: Tracee, context: &mut Context) -> Result<()> {
        match self.request_at(tracee.position()?.pc, REQUEST_SYSCALL) {
            Some((holder, request)) => self.serve(tracee, holder, request, context),
            None => Ok(()),
        }
    }

    /// Restores what the added code has borrowed.
    pub fn give_back(&self, tracee: Tracee, registers: &mut libc::user_regs_struct) -> Result<()> {
        [registers.regs[16], registers.regs[30]] =
            tracee.read_words(registers.sp.wrapping_add_signed(FRAME))?;
        Ok(())
    }

    /// If `pc` is at this offset in a request: the index of its module, and what it asks for.
    fn request_at(&self, pc: u64, offset: u64) -> Option<(usize, Request)> {
        let holder = self.holder(pc)?;
        let routines = self.installed[holder].translation.routines;
        let found = REQUESTS.into_iter().find(|(_, start)| routines + start + offset == pc);
        found.map(|(request, _)| (holder, request))
    }

    fn serve(
        &mut self,
        tracee: Tracee,
        holder: usize,
        request: Request,
        context: &mut Context,
    ) -> Result<()> {
        let mut registers = tracee.registers()?;
        let saved: [u64; 5] = tracee.read_words(registers.sp.wrapping_add_signed(REQUEST_FRAME))?;
        [0, 1, 2, 3, 8]
            .into_iter()
            .zip(saved)
            .for_each(|(number, value)| registers.regs[number] = value);
        let (slot, installed) = (self.threads[&tracee].slot_address, &mut self.installed[holder]);
        (registers.pc, registers.regs[16]) = (registers.regs[30], slot);
        tracee.set_registers(registers)?;
        match (request, installed.module.loader_hook) {
            (Request::Slot, _) => self.finder.claim(tracee, slot),
            (Request::Code, _) => installed
                .prepare(installed.module.link_address(registers.regs[0]), &self.space.memory),
            (Request::Hook, Some(hook)) => self.on_hook(tracee, hook, context),
            (Request::Hook, None) => Ok(()),
        }
    }

    /// Whether added code is storing below the stack pointer.
    fn is_parking(&self, pc: u64) -> bool {
        let is_the_programs = self.matching_point(pc).is_some_and(|(holder, point)| {
            let translation = &self.installed[holder].translation;
            point.stage == Stage::Counted
                && translation.map.instruction_at(translation.original(point)).word == PARK
        });
        self.holder(pc).is_some()
            && !is_the_programs
            && self.space.memory.array(pc).is_ok_and(|word| u32::from_le_bytes(word) == PARK)
    }

    /// The stack is full, or its pointer is misaligned or wild. That must not fault before the program
    /// itself uses it.
    fn use_spare_stack(&mut self, tracee: Tracee, start: u64, context: &mut Context) -> Result<()> {
        let registers = tracee.registers()?;
        let sp = self.threads[&tracee].slot_address + SPARE_STACK;
        tracee.set_registers(libc::user_regs_struct { sp, ..registers })?;
        self.step_until(tracee, context, |counter, pc| {
            let is_clean = |(_, point): (usize, Point)| point.stage != Stage::Borrowed;
            pc != start
                && (counter.holder(pc).is_none()
                    || counter.matching_point(pc).is_some_and(is_clean))
        })?;
        Ok(tracee
            .set_registers(libc::user_regs_struct { sp: registers.sp, ..tracee.registers()? })?)
    }
}

//! What the added code stops for.

use std::ffi::c_int;

use anyhow::Result;
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;

use super::routines::{DISPATCH, HOOK_SYSCALL, HOOK_TRAP};
use super::threads::{HOOK_REGISTERS, SAVED_MASK, SAVED_RAX, TARGET, WANTED};
use crate::blocks::BlockCounter;
use crate::blocks::install::write;
use crate::counter::Context;

/// The `si_code` of a breakpoint.
pub const TRAP_CODE: c_int = libc::SI_KERNEL;

/// Where a signal's frame will hold `pc`, if it may be changed only there. The kernel restarts a
/// system call from wherever the thread has been moved to.
pub fn pc_in_frame(_: &Memory, _pc: u64) -> Option<u64> {
    None
}

impl BlockCounter {
    /// Deals with a trap if it is one of ours.
    pub fn on_trap(
        &mut self,
        tracee: Tracee,
        signal: c_int,
        context: &mut Context,
    ) -> Result<bool> {
        let pc = tracee.position()?.pc;
        let trap = match signal {
            libc::SIGTRAP => pc.wrapping_sub(1),
            libc::SIGILL => pc,
            _ => return Ok(false),
        };
        if self.enter_copy(tracee, trap)? {
            return Ok(true);
        }
        if let Some(installed) = self.installed.iter_mut().find(|it| it.translation.miss() == trap)
        {
            let wanted = self.pool.borrow().word(self.threads[&tracee].slot, WANTED)?;
            let address = installed.module.link_address(wanted);
            installed.prepare(address, &self.space.memory)?;
            // The rest of a block that was cut has no entry yet.
            write(&self.space.memory, &[installed.translation.table_entry(address)])?;
            let (rip, rax) = (installed.translation.routines + DISPATCH, wanted);
            tracee.set_registers(libc::user_regs_struct { rip, rax, ..tracee.registers()? })?;
            return Ok(true);
        }
        let Some(hook) = self.hook_of_routine(trap, HOOK_TRAP) else { return Ok(false) };
        if tracee.registers()?.rax == 0 {
            tracee
                .block_signals(self.pool.borrow().word(self.threads[&tracee].slot, SAVED_MASK)?)?;
        }
        self.leave_hook_routine(tracee)?;
        self.on_hook(tracee, hook, context).map(|()| true)
    }

    /// If the thread is about to unblock SIGTRAP for a trap, does at once what it would trap for.
    pub fn skip_mask_change(&mut self, tracee: Tracee, context: &mut Context) -> Result<()> {
        let Some(hook) = self.hook_of_routine(tracee.position()?.pc, HOOK_SYSCALL) else {
            return Ok(());
        };
        self.leave_hook_routine(tracee)?;
        self.on_hook(tracee, hook, context)
    }

    /// Restores what the added code has borrowed.
    pub fn give_back(&self, tracee: Tracee, registers: &mut libc::user_regs_struct) -> Result<()> {
        registers.rax = self.pool.borrow().word(self.threads[&tracee].slot, SAVED_RAX)?;
        Ok(())
    }

    /// If `pc` is at this offset in a loader's routines: that loader's hook.
    fn hook_of_routine(&self, pc: u64, offset: u64) -> Option<u64> {
        self.installed.iter().find(|it| it.translation.routines + offset == pc)?.module.loader_hook
    }

    fn leave_hook_routine(&self, tracee: Tracee) -> Result<()> {
        let (pool, slot) = (self.pool.borrow(), self.threads[&tracee].slot);
        let mut registers = tracee.registers()?;
        (registers.rip, registers.rax) = (pool.word(slot, TARGET)?, pool.word(slot, SAVED_RAX)?);
        let libc::user_regs_struct { rcx, rdx, rsi, rdi, r10, r11, .. } = &mut registers;
        let saved = pool.words(slot, HOOK_REGISTERS, 6)?;
        [rcx, rdx, rsi, rdi, r10, r11].into_iter().zip(saved).for_each(|(to, from)| *to = from);
        Ok(tracee.set_registers(registers)?)
    }
}

//! Tells our own traps from the program's signals, and hides the copy from its handlers.

use std::ffi::c_int;

use anyhow::{Result, ensure};
use arcprof_linux::ptrace::{Event, FAULTS, Pace, Position, Tracee, signal_bit};
use arcprof_tracer::{Tracer, undisturbed};

use super::BlockCounter;
use super::install::{Installed, write};
use super::routines::{DISPATCH, HOOK_SYSCALL, HOOK_TRAP};
use super::slots::{HOOK_REGISTERS, SAVED_MASK, SAVED_RAX, TARGET, WANTED};
use super::translation::{Point, Stage};
use crate::counter::{Context, Counter};

const TRAP_SIGNALS: u64 = signal_bit(libc::SIGTRAP) | signal_bit(libc::SIGILL);

impl BlockCounter {
    /// Gives the signal that the thread should get, or 0.
    pub(super) fn on_signal(
        &mut self,
        tracer: &mut Tracer,
        tracee: Tracee,
        signal: c_int,
        context: &mut Context,
    ) -> Result<c_int> {
        let mut info = tracee.signal_info()?;
        let is_fault = FAULTS.contains(&signal) && info.si_code > 0;
        if is_fault && self.on_trap(tracee, signal, context)? {
            tracer.undo_trap(tracee);
            return Ok(0);
        }
        let pc = tracee.position()?.pc;
        if self.holder(pc).is_some() && !is_fault && !tracee.has_handler(signal)? {
            return Ok(signal);
        }
        if !is_fault {
            self.finish_transfer(tracee, context)?;
        }
        self.show_original(tracee)?;
        if is_fault {
            move_fault_address(&mut info, pc, tracee.position()?.pc);
        }
        tracee.set_signal_info(&info)?;
        // In `sigsuspend` and its like, this is the mask that the handler's return restores.
        if tracee.blocked_signals()? & TRAP_SIGNALS != 0 && tracee.has_handler(signal)? {
            self.threads.get_mut(&tracee).expect("only known threads stop").watched_handlers += 1;
        }
        Ok(signal)
    }

    fn holder(&self, pc: u64) -> Option<usize> {
        self.installed.iter().position(|installed| installed.holds(pc))
    }

    /// Deals with a trap if it is one of ours.
    fn on_trap(&mut self, tracee: Tracee, signal: c_int, context: &mut Context) -> Result<bool> {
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
        self.on_hook(tracee, hook, context).map(|()| true)
    }

    /// If `pc` is in code that has been copied, sends the thread to the copy.
    fn enter_copy(&mut self, tracee: Tracee, pc: u64) -> Result<bool> {
        let holds = |it: &&mut Installed| it.translation.map.is_code(it.module.link_address(pc));
        let Some(installed) = self.installed.iter_mut().find(holds) else { return Ok(false) };
        let address = installed.module.link_address(pc);
        if let Some(copy) = installed.inside_block(address, &self.space.memory)?
            && let Some((point, _)) = installed.translation.point_before(copy)
        {
            let thread = self.threads.get_mut(&tracee).expect("only known threads stop");
            thread.correct(installed, point, 1);
            jump(tracee, copy)?;
        } else {
            installed.prepare(address, &self.space.memory)?;
            let entry = installed.translation.entry_from_outside(address);
            jump(tracee, entry.expect("`prepare` has made a block there"))?;
        }
        Ok(true)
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

    fn on_hook(&mut self, tracee: Tracee, hook: u64, context: &mut Context) -> Result<()> {
        self.leave_hook_routine(tracee)?;
        let change = context.catalog.at_loader_hook(&self.space, tracee, hook)?;
        self.modules_changed(tracee, &change, context)
    }

    /// The point that the thread is at, if the original program has a state that matches.
    fn matching_point(&self, pc: u64) -> Option<(usize, Point)> {
        let holder = self.holder(pc)?;
        let (point, is_there) = self.installed[holder].translation.point_before(pc)?;
        (is_there && point.stage != Stage::Between).then_some((holder, point))
    }

    /// Steps through the rest of the added code that the thread is in.
    fn finish_transfer(&mut self, tracee: Tracee, context: &mut Context) -> Result<()> {
        let is_settled = |counter: &Self| {
            let pc = tracee.position()?.pc;
            anyhow::Ok(counter.holder(pc).is_none() || counter.matching_point(pc).is_some())
        };
        // A thread in a system call is settled. Its mask may be a temporary one, and must stay so.
        if is_settled(self)? {
            return Ok(());
        }
        undisturbed(tracee, || {
            let mut deferred = Vec::new();
            while !is_settled(self)? {
                // The routine would save our mask in place of the program's.
                if let Some(hook) = self.hook_of_routine(tracee.position()?.pc, HOOK_SYSCALL) {
                    self.on_hook(tracee, hook, context)?;
                }
                let event = tracee.advance(Pace::OneInstruction)?;
                ensure!(matches!(event, Event::Signal(_)), "a step ended in {event:?}");
                match (event, tracee.signal_info()?.si_code) {
                    (Event::Signal(libc::SIGTRAP), libc::TRAP_TRACE) => {}
                    (Event::Signal(libc::SIGTRAP), libc::SI_KERNEL) => {
                        self.on_trap(tracee, libc::SIGTRAP, context)?;
                    }
                    // A wild jump faults again once the handler has returned.
                    (_, 1..) => break,
                    (Event::Signal(signal), _) => deferred.push(signal),
                    _ => {}
                }
            }
            deferred.into_iter().for_each(|signal| tracee.send(signal));
            Ok(())
        })
    }

    /// Moves the thread to the original code, where its handler expects it. When the handler
    /// returns, the thread enters the copy again like any other.
    fn show_original(&mut self, tracee: Tracee) -> Result<()> {
        let mut registers = tracee.registers()?;
        let matching = self.matching_point(registers.rip);
        let thread = self.threads.get_mut(&tracee).expect("only known threads stop");
        let Some((holder, point)) = matching else {
            // A handler that never returned may have left a note for this very place.
            thread.interrupted.remove(&(registers.rip, registers.rsp));
            return Ok(());
        };
        let installed = &self.installed[holder];
        let original = installed.translation.original(point);
        registers.rip = original + installed.module.bias;
        if point.stage == Stage::Borrowed {
            registers.rax = self.pool.borrow().word(thread.slot, SAVED_RAX)?;
        }
        tracee.set_registers(registers)?;
        thread.leave_block(installed, point);
        thread.interrupted.remove(&(registers.rip, registers.rsp));
        if point.stage != Stage::Next
            && installed.translation.scope.is_entry(original)
            && let Some(head) = installed.translation.head(original)
        {
            thread.interrupted.insert((registers.rip, registers.rsp), head);
        }
        Ok(())
    }

    /// A return from a handler to the start of a function must not count as another call.
    pub(super) fn on_signal_return(&mut self, tracee: Tracee) -> Result<()> {
        let Position { pc, sp } = tracee.position()?;
        let thread = self.threads.get_mut(&tracee).expect("only known threads stop");
        if thread.watched_handlers > 0 && tracee.blocked_signals()? & TRAP_SIGNALS != 0 {
            thread.watched_handlers -= 1;
        }
        match thread.interrupted.remove(&(pc, sp)) {
            Some(head) => jump(tracee, head)?,
            None => _ = self.enter_copy(tracee, pc)?,
        }
        Ok(())
    }
}

/// For some faults `si_addr` is the address of the instruction.
fn move_fault_address(info: &mut libc::siginfo_t, copy: u64, original: u64) {
    // SAFETY: in the information on a fault, `si_addr` is the third 64-bit word.
    let address = unsafe { &mut *std::ptr::from_mut(info).cast::<u64>().add(2) };
    if *address == copy {
        *address = original;
    }
}

fn jump(tracee: Tracee, rip: u64) -> std::io::Result<()> {
    tracee.set_registers(libc::user_regs_struct { rip, ..tracee.registers()? })
}

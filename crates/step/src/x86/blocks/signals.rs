//! Tells our own traps from the program's signals, and hides the copy from its handlers.

use std::ffi::c_int;

use anyhow::{Result, ensure};
use arcprof_record::ptrace::{Event, FAULTS, Pace, Position, Tracee};

use super::BlockCounter;
use super::inject::undisturbed;
use super::slots::{SAVED_RAX, WANTED};
use super::translation::{Point, Stage};
use crate::counter::Context;
use crate::cpu::jump;

impl BlockCounter {
    /// Gives the signal that the thread should get, or 0.
    pub(super) fn on_signal(
        &mut self,
        tracee: Tracee,
        signal: c_int,
        context: &mut Context,
    ) -> Result<c_int> {
        let mut info = tracee.signal_info()?;
        let is_fault = FAULTS.contains(&signal) && info.si_code > 0;
        if is_fault && self.on_trap(tracee, signal, context)? {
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
        Ok(signal)
    }

    fn holder(&self, pc: u64) -> Option<usize> {
        self.installed.iter().position(|installed| installed.holds(pc))
    }

    /// Deals with a trap if it is one of ours.
    fn on_trap(&mut self, tracee: Tracee, signal: c_int, context: &mut Context) -> Result<bool> {
        let Position { pc, sp } = tracee.position()?;
        let trap = match signal {
            libc::SIGTRAP => pc.wrapping_sub(1),
            libc::SIGILL => pc,
            _ => return Ok(false),
        };
        for installed in &mut self.installed {
            let mut address = installed.module.place(trap).address;
            let is_miss = trap == installed.translation.miss();
            if is_miss {
                let wanted = self.pool.borrow().word(self.threads[&tracee].slot, WANTED)?;
                address = installed.module.place(wanted).address;
            } else if !installed.translation.map.is_code(address) {
                continue;
            }
            installed.prepare(address, &self.space.memory)?;
            let entry = match is_miss {
                true => installed.translation.entry_from_jump(address),
                false => installed.translation.entry_from_outside(address),
            };
            jump(tracee, entry.expect("`prepare` has made a block there"))?;
            return Ok(true);
        }
        let is_copied_hook =
            self.installed.iter().any(|it| it.translation.hook_traps.contains(&pc));
        if signal != libc::SIGTRAP || !(is_copied_hook || self.space.hook() == Some(trap)) {
            return Ok(false);
        }
        if !is_copied_hook {
            // The hook is an empty function.
            let (rip, rsp) = (self.space.memory.word(sp)?, sp + 8);
            tracee.set_registers(libc::user_regs_struct { rip, rsp, ..tracee.registers()? })?;
        }
        self.space.enter_hook(tracee);
        self.follow_modules(tracee, context)?;
        Ok(true)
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
        Ok(thread.interrupted.remove(&(pc, sp)).map_or(Ok(()), |head| jump(tracee, head))?)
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

//! Tells our own traps from the program's signals, and hides the copy from its handlers.

use std::ffi::c_int;

use anyhow::{Result, ensure};
use arcprof_isa::native::ptrace::set_pc;
use arcprof_linux::ptrace::{Event, FAULTS, Pace, Position, Tracee, signal_bit};
use arcprof_tracer::{Tracer, undisturbed};

use super::install::Installed;
use super::translation::{Point, Stage};
use super::{BlockCounter, Thread};
use crate::counter::{Context, Counter};
use crate::cpu::{TRAP_CODE, pc_in_frame};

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
        if let Some((position, offset)) = self.thread_mut(tracee).delivery.take()
            && signal == libc::SIGTRAP
        {
            return self.show_original_in_frame(tracee, position, offset, context).map(|()| 0);
        }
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
        let position = tracee.position()?;
        match self.holder(position.pc).and_then(|_| pc_in_frame(&self.space.memory, position.pc)) {
            Some(offset) if !is_fault => {
                self.thread_mut(tracee).delivery = Some((position, offset))
            }
            _ => self.show_original(tracee, position, context)?,
        }
        if is_fault {
            move_fault_address(&mut info, pc, tracee.position()?.pc);
        }
        tracee.set_signal_info(&info)?;
        // In `sigsuspend` and its like, this is the mask that the handler's return restores.
        if tracee.blocked_signals()? & TRAP_SIGNALS != 0 && tracee.has_handler(signal)? {
            self.thread_mut(tracee).watched_handlers += 1;
        }
        Ok(signal)
    }

    fn thread_mut(&mut self, tracee: Tracee) -> &mut Thread {
        self.threads.get_mut(&tracee).expect("only known threads stop")
    }

    pub fn holder(&self, pc: u64) -> Option<usize> {
        self.installed.iter().position(|installed| installed.holds(pc))
    }

    /// If `pc` is in code that has been copied, sends the thread to the copy.
    pub fn enter_copy(&mut self, tracee: Tracee, pc: u64) -> Result<bool> {
        let holds = |it: &&mut Installed| it.translation.map.is_code(it.module.link_address(pc));
        let Some(installed) = self.installed.iter_mut().find(holds) else { return Ok(false) };
        let address = installed.module.link_address(pc);
        if let Some(copy) = installed.translation.inside_block(address, &self.space.memory)?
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

    pub fn on_hook(&mut self, tracee: Tracee, hook: u64, context: &mut Context) -> Result<()> {
        let change = context.catalog.at_loader_hook(&self.space, tracee, hook)?;
        self.modules_changed(tracee, &change, context)
    }

    /// The point that the thread is at, if the original program has a state that matches.
    pub fn matching_point(&self, pc: u64) -> Option<(usize, Point)> {
        let holder = self.holder(pc)?;
        let (point, is_there) = self.installed[holder].translation.point_before(pc)?;
        (is_there && point.stage != Stage::Between).then_some((holder, point))
    }

    /// Steps through the rest of the added code that the thread is in.
    fn finish_transfer(&mut self, tracee: Tracee, context: &mut Context) -> Result<()> {
        self.step_until(tracee, context, |counter, pc| {
            counter.holder(pc).is_none() || counter.matching_point(pc).is_some()
        })
    }

    /// Steps through added code, with other signals held back.
    pub fn step_until(
        &mut self,
        tracee: Tracee,
        context: &mut Context,
        is_settled: impl Fn(&Self, u64) -> bool,
    ) -> Result<()> {
        // A thread in a system call is settled. Its mask may be a temporary one, and must stay so.
        if is_settled(self, tracee.position()?.pc) {
            return Ok(());
        }
        undisturbed(tracee, || {
            let mut deferred = Vec::new();
            while !is_settled(self, tracee.position()?.pc) {
                // A routine would save our mask in place of the program's.
                self.skip_mask_change(tracee, context)?;
                let event = tracee.advance(Pace::OneInstruction)?;
                ensure!(matches!(event, Event::Signal(_)), "a step ended in {event:?}");
                match (event, tracee.signal_info()?.si_code) {
                    (Event::Signal(libc::SIGTRAP), libc::TRAP_TRACE) => {}
                    (Event::Signal(libc::SIGTRAP), TRAP_CODE) => {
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
    fn show_original(
        &mut self,
        tracee: Tracee,
        position: Position,
        context: &mut Context,
    ) -> Result<()> {
        let Some((original, stage)) = self.leave_copy(tracee, position, context) else {
            return Ok(());
        };
        let mut registers = tracee.registers()?;
        set_pc(&mut registers, original);
        if stage == Stage::Borrowed {
            self.give_back(tracee, &mut registers)?;
        }
        Ok(tracee.set_registers(registers)?)
    }

    /// The same for a thread that has just entered its handler from `position`.
    fn show_original_in_frame(
        &mut self,
        tracee: Tracee,
        position: Position,
        offset: u64,
        context: &mut Context,
    ) -> Result<()> {
        let saved = tracee.position()?.sp + offset;
        let [pc] = tracee.read_words(saved)?;
        if let Some((original, _)) = self.leave_copy(tracee, Position { pc, ..position }, context) {
            tracee.write_words(saved, &[original])?;
        }
        Ok(())
    }

    /// Accounts for a handler's being called at `position`. If that is in the copy, this gives its
    /// address in the original.
    fn leave_copy(
        &mut self,
        tracee: Tracee,
        Position { pc, sp }: Position,
        context: &mut Context,
    ) -> Option<(u64, Stage)> {
        let matching = self.matching_point(pc);
        let thread = self.threads.get_mut(&tracee).expect("only known threads stop");
        let Some((holder, point)) = matching else {
            // A handler that never returned may have left a note for this very place.
            thread.interrupted.remove(&(pc, sp));
            return None;
        };
        let installed = &self.installed[holder];
        let original = installed.translation.original(point);
        let pc = original + installed.module.bias;
        thread.leave_block(installed, point, context);
        thread.interrupted.remove(&(pc, sp));
        if point.stage != Stage::Next
            && installed.translation.scope.is_entry(original)
            && let Some(head) = installed.translation.head(original)
        {
            thread.interrupted.insert((pc, sp), Some(head));
        } else if installed.holds(pc) {
            thread.interrupted.insert((pc, sp), None);
        }
        Some((pc, point.stage))
    }

    /// A return from a handler to the start of a function must not count as another call.
    pub(super) fn on_signal_return(&mut self, tracee: Tracee) -> Result<()> {
        let Position { pc, sp } = tracee.position()?;
        let thread = self.threads.get_mut(&tracee).expect("only known threads stop");
        if thread.watched_handlers > 0 && tracee.blocked_signals()? & TRAP_SIGNALS != 0 {
            thread.watched_handlers -= 1;
        }
        match thread.interrupted.remove(&(pc, sp)).flatten() {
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

fn jump(tracee: Tracee, pc: u64) -> std::io::Result<()> {
    let mut registers = tracee.registers()?;
    set_pc(&mut registers, pc);
    tracee.set_registers(registers)
}

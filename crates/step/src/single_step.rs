//! The reference engine: the processor stops after each instruction.
//!
//! To spare the rest of the program, a process with one thread runs freely while it is away from
//! the scope, which is then fenced with traps.

use std::ffi::c_int;

use anyhow::{Context as _, Result};
use arcprof_linux::ptrace::{Pace, Position, Tracee, signal_bit, will_restart};
use arcprof_profile::text::printable;
use arcprof_tracer::Mappings;
use rustc_hash::FxHashMap;

use crate::catalog::Place;
use crate::counter::{Context, Counter, Stop};
use crate::cpu::{self, Fence};
use crate::space::AddressSpace;
use crate::tally::{Tally, ThreadIndex};

/// What stepping needs to know of an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Call,
    IndirectJump,
    Return,
    Syscall,
    /// It stops once for each element that it handles.
    Repeated,
    PushFlags,
    PopFlags,
    Other,
}

#[derive(Clone, Copy)]
struct Instruction {
    address: u64,
    end: u64,
    kind: Kind,
}

/// What a thread was last told to do.
#[derive(Clone, Copy, Default)]
enum Errand {
    #[default]
    Run,
    Execute(Instruction),
    /// Finish a system call that has been counted, even if the kernel must start it again.
    FinishSyscall(Option<Instruction>),
    EnterHandler,
}

#[derive(Default)]
struct Thread {
    index: ThreadIndex,
    errand: Errand,
    steps_away: u64,
    /// Function entries at which a signal came between the counted call and the first instruction.
    interrupted: Vec<Position>,
    /// The mask as the program set it, while we hold SIGTRAP open. A step that finds SIGTRAP
    /// blocked would remove the program's handler for it.
    true_mask: Option<u64>,
    is_mask_checked: bool,
    /// From then on, the kernel takes the trap flag for the program's own, and leaves it set.
    has_popped_flags: bool,
}

pub struct Stepper {
    space: AddressSpace,
    threads: FxHashMap<Tracee, Thread>,
    fence: Fence,
    steps_everything: bool,
}

impl Stepper {
    pub fn new(space: AddressSpace, steps_everything: bool) -> Self {
        Self { space, threads: FxHashMap::default(), fence: Fence::default(), steps_everything }
    }

    fn in_scope(&self, address: u64) -> Option<Place> {
        let module = self.space.module_at(address)?;
        let place = module.place(address);
        module.selection.as_ref()?.contains(place.address).then_some(place)
    }

    fn count(&self, thread: &Thread, address: u64, context: &mut Context) -> Result<()> {
        if self.steps_everything {
            let module = self.space.module_at(address);
            let by_file = &mut context.tally.threads[thread.index].by_file;
            let first = (module.map_or(0, |module| module.bias), 0);
            by_file.entry(module.map(|module| module.file)).or_insert(first).1 += 1;
        }
        let Some(place) = self.in_scope(address) else {
            if context.catalog.selector.is_everything()
                && let Some(gap) = self.space.gap_at(address)
            {
                context.tally.run.add_gap(gap);
            }
            return Ok(());
        };
        context.tally.add_instruction(thread.index, place, 1);
        if let Some(trace) = &mut context.trace {
            let tid = context.tally.threads[thread.index].thread.tid;
            let file = context.catalog.binary(place.file).path().file_name().unwrap_or_default();
            let file = file.to_string_lossy();
            writeln!(trace, "{address:#x} {tid} {:#x} {}", place.address, printable(&file))
                .context("cannot write the trace")?;
        }
        Ok(())
    }

    fn entry_at(&self, address: u64) -> Option<Place> {
        let module = self.space.module_at(address)?;
        let place = module.place(address);
        module.selection.as_ref()?.is_entry(place.address).then_some(place)
    }

    /// Counts a call if the thread has come to the start of a function.
    fn arrive(
        &self,
        tracee: Tracee,
        pc: u64,
        from: Option<Instruction>,
        tally: &mut Tally,
    ) -> Result<()> {
        let Some(callee) = self.entry_at(pc) else { return Ok(()) };
        let module = self.space.module_at(pc).expect("an entry lies in a module");
        let selection = module.selection.as_ref().expect("an entry lies in the scope");
        let source = from.map(|from| (from, module.place(from.address).address));
        let after = match source.filter(|&(_, address)| selection.contains(address)) {
            Some((from, address))
                if !matches!(from.kind, Kind::Call | Kind::IndirectJump | Kind::Return)
                    && selection.function_at(address) == Some(callee.address) =>
            {
                return Ok(());
            }
            Some((from, address))
                if from.kind != Kind::Return && !selection.is_in_stub(address) =>
            {
                from.end
            }
            _ => cpu::return_address(tracee, &self.space.memory)?,
        };
        tally.add_calls(self.space.site_before(after), callee, 1);
        Ok(())
    }

    fn follow_modules(
        &mut self,
        tracee: Tracee,
        mappings: Mappings,
        context: &mut Context,
    ) -> Result<()> {
        self.fence.lower(&self.space)?;
        let change = self.space.compare(tracee, mappings, &mut context.catalog)?;
        self.space.apply(change);
        Ok(())
    }

    /// Accounts for what the thread has done, and gives the signal that it should now get, or 0.
    fn account(
        &mut self,
        tracee: Tracee,
        thread: &mut Thread,
        stop: Stop,
        context: &mut Context,
    ) -> Result<c_int> {
        match (stop, thread.errand) {
            (Stop::Executed, _) => {
                self.arrive(tracee, tracee.position()?.pc, None, &mut context.tally)?;
            }
            (Stop::SyscallEntry, Errand::Execute(instruction)) => {
                self.count(thread, instruction.address, context)?;
                thread.errand = Errand::FinishSyscall(Some(instruction));
            }
            (Stop::SyscallEntry | Stop::Spawned, Errand::Run) => {
                thread.errand = Errand::FinishSyscall(None);
            }
            (Stop::SyscallExit { number, result }, Errand::FinishSyscall(instruction)) => {
                if let Some(mappings) = self.space.leave_syscall(tracee, number, result) {
                    self.follow_modules(tracee, mappings, context)?;
                }
                if number == libc::SYS_rt_sigreturn || !will_restart(result) {
                    let from = instruction.filter(|_| number != libc::SYS_rt_sigreturn);
                    self.leave_syscall(tracee, thread, from, &mut context.tally)?;
                    // `epoll_pwait` and its like still hold their temporary mask.
                    thread.is_mask_checked = result == -i64::from(libc::EINTR);
                }
            }
            (Stop::Signal(signal), _) => return self.on_signal(tracee, thread, signal, context),
            _ => {}
        }
        Ok(0)
    }

    fn leave_syscall(
        &self,
        tracee: Tracee,
        thread: &mut Thread,
        from: Option<Instruction>,
        tally: &mut Tally,
    ) -> Result<()> {
        thread.errand = Errand::Run;
        let position = tracee.position()?;
        match thread.interrupted.iter().position(|&interrupted| interrupted == position) {
            Some(index) => _ = thread.interrupted.swap_remove(index),
            None if self.fence.is_up() => {}
            None => self.arrive(tracee, position.pc, from, tally)?,
        }
        Ok(())
    }

    fn on_signal(
        &mut self,
        tracee: Tracee,
        thread: &mut Thread,
        signal: c_int,
        context: &mut Context,
    ) -> Result<c_int> {
        let (code, position) = (tracee.signal_info()?.si_code, tracee.position()?);
        let is_kernels_trap = signal == libc::SIGTRAP && code > 0;
        match thread.errand {
            Errand::Execute(instruction) if is_kernels_trap => {
                thread.errand = Errand::Run;
                thread.has_popped_flags |= instruction.kind == Kind::PopFlags;
                if instruction.kind == Kind::PushFlags {
                    self.space.memory.clear_pushed_trap_flag(position.sp)?;
                }
                if instruction.kind != Kind::Repeated || position.pc != instruction.address {
                    self.count(thread, instruction.address, context)?;
                    self.arrive(tracee, position.pc, Some(instruction), &mut context.tally)?;
                }
                if code == libc::TRAP_TRACE {
                    return Ok(0);
                }
            }
            Errand::EnterHandler if is_kernels_trap => {
                (thread.errand, thread.is_mask_checked) = (Errand::Run, false);
                self.arrive(tracee, position.pc, None, &mut context.tally)?;
                return Ok(0);
            }
            Errand::Run if is_kernels_trap => {
                if let Some(pc) = self.fence.back_off(tracee, &self.space)? {
                    context.tracer.undo_trap(tracee);
                    self.arrive(tracee, pc, None, &mut context.tally)?;
                    return Ok(0);
                }
            }
            _ => {}
        }
        if tracee.has_handler(signal)? {
            if !self.fence.is_up() && self.entry_at(position.pc).is_some() {
                thread.interrupted.push(position);
            }
            self.fence.lower(&self.space)?;
            thread.errand = Errand::EnterHandler;
        }
        Ok(signal)
    }

    /// Chooses how far the thread goes next.
    fn plan(&mut self, tracee: Tracee, thread: &mut Thread, context: &mut Context) -> Result<Pace> {
        match thread.errand {
            Errand::FinishSyscall(_) => return Ok(Pace::ToSyscall),
            Errand::EnterHandler => {
                thread.restore_mask(tracee)?;
                return Ok(Pace::OneInstruction);
            }
            _ if self.fence.is_up() => return Ok(self.space.pace(tracee)),
            _ => {}
        }
        let address = tracee.position()?.pc;
        let is_hook = self.space.hook() == Some(address);
        if is_hook {
            let mappings = self.space.enter_hook(tracee);
            self.follow_modules(tracee, mappings, context)?;
        }
        let is_near = is_hook || self.in_scope(address).is_some();
        thread.steps_away = if is_near { 0 } else { thread.steps_away + 1 };
        let (kind, length) = cpu::classify(self.space.memory.read(address, &mut [0; 16]));
        if kind == Kind::Syscall {
            thread.restore_mask(tracee)?;
        } else {
            thread.open_mask(tracee)?;
        }
        let may_run = !self.steps_everything
            && self.threads.is_empty()
            && thread.interrupted.is_empty()
            && thread.true_mask.is_none()
            && kind != Kind::Syscall;
        if may_run && self.fence.raise_after(thread.steps_away, &self.space)? {
            (thread.errand, thread.steps_away, thread.is_mask_checked) = (Errand::Run, 0, false);
            return Ok(self.space.pace(tracee));
        }
        thread.errand = Errand::Execute(Instruction { address, end: address + length, kind });
        Ok(if kind == Kind::Syscall { Pace::ToSyscall } else { Pace::OneInstruction })
    }
}

impl Thread {
    fn open_mask(&mut self, tracee: Tracee) -> Result<()> {
        if !std::mem::replace(&mut self.is_mask_checked, true) {
            let mask = tracee.blocked_signals()?;
            if mask & signal_bit(libc::SIGTRAP) != 0 {
                self.true_mask = Some(mask);
                tracee.block_signals(mask & !signal_bit(libc::SIGTRAP))?;
            }
        }
        Ok(())
    }

    fn restore_mask(&mut self, tracee: Tracee) -> Result<()> {
        self.is_mask_checked = false;
        Ok(self.true_mask.take().map_or(Ok(()), |mask| tracee.block_signals(mask))?)
    }
}

impl Counter for Stepper {
    fn space(&self) -> &AddressSpace {
        &self.space
    }

    fn fork(&self, child: Tracee) -> Result<Box<dyn Counter>> {
        let stepper = Self::new(self.space.fork(child)?, self.steps_everything);
        Ok(Box::new(Self { fence: self.fence.clone(), ..stepper }))
    }

    fn add_thread(&mut self, tracee: Tracee, index: ThreadIndex) -> Result<()> {
        self.threads.insert(tracee, Thread { index, ..Thread::default() });
        if self.threads.len() > 1 { self.fence.lower(&self.space) } else { Ok(()) }
    }

    fn handle(&mut self, tracee: Tracee, stop: Stop, context: &mut Context) -> Result<()> {
        // While it is out, `threads` holds just the others.
        let mut thread = self.threads.remove(&tracee).context("an unknown thread stopped")?;
        let outcome = self.account(tracee, &mut thread, stop, context).and_then(|signal| {
            let pace = self.plan(tracee, &mut thread, context)?;
            if thread.has_popped_flags && pace != Pace::OneInstruction {
                cpu::clear_trap_flag(tracee)?;
            }
            Ok(context.tracer.resume(tracee, pace, signal)?)
        });
        self.threads.insert(tracee, thread);
        outcome
    }

    fn remove_thread(&mut self, tracee: Tracee, _: &mut Tally) -> Result<()> {
        self.threads.remove(&tracee);
        Ok(())
    }
}

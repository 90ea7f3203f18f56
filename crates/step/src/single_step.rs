//! The reference engine: the processor stops after each instruction.
//!
//! To spare the rest of the program, a process with one thread runs freely while it is away from
//! the scope, which is then covered with breakpoints.

use std::cell::OnceCell;
use std::ffi::c_int;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context as _, Result};
#[cfg(target_arch = "aarch64")]
use arcprof_isa::aarch64::exclusive::Reservation;
use arcprof_isa::instruction::InstructionKind;
use arcprof_isa::native::instruction::classify;
use arcprof_isa::native::ptrace::{return_address, without_trap_flag};
use arcprof_linux::ptrace::{Pace, Position, Tracee, signal_bit, will_restart};
use arcprof_profile::text::printable;
use arcprof_tracer::{AddressSpace, Change, LoadedModule, Resume, Stop, Tracer};
use rustc_hash::FxHashMap;

use crate::catalog::{Catalog, FileAddress};
use crate::code_map::coverable_code;
use crate::counter::{Context, Counter, gap_at};
use crate::scope::Selection;
use crate::tally::ThreadIndex;

/// Setting and removing the breakpoints cost about as much as this many steps, and one more for each
/// `BYTES_A_STEP` of the code that they cover.
const STEPS: u64 = 8;
const BYTES_A_STEP: u64 = 16 << 10;

#[derive(Clone, Copy)]
struct Instruction {
    address: u64,
    end: u64,
    kind: InstructionKind,
}

/// What a thread was last told to do.
#[derive(Clone, Copy, Default)]
enum Action {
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
    action: Action,
    steps_away: u64,
    /// Function entries at which a signal came between the counted call and the first instruction.
    interrupted: Vec<Position>,
    /// The mask as the program set it, while we hold SIGTRAP open. A step that finds SIGTRAP
    /// blocked would remove the program's handler for it.
    true_mask: Option<u64>,
    is_mask_checked: bool,
    /// From then on, the kernel takes the trap flag for the program's own, and leaves it set.
    has_popped_flags: bool,
    /// Of an exclusive load whose store may follow, and for how many more steps.
    #[cfg(target_arch = "aarch64")]
    reservation: Option<(Reservation, u32)>,
}

#[derive(Clone)]
struct ScopedModule {
    module: Rc<LoadedModule>,
    selection: Rc<Selection>,
    /// At link-time addresses; `None` if breakpoints cannot cover all of the scope.
    code: OnceCell<Option<Rc<[Range<u64>]>>>,
}

pub struct Stepper {
    space: Rc<AddressSpace>,
    threads: FxHashMap<Tracee, Thread>,
    /// The modules that have a part of the scope.
    scoped: Vec<ScopedModule>,
    hooks: Vec<u64>,
    steps_everything: bool,
}

impl Stepper {
    pub fn new(space: Rc<AddressSpace>, steps_everything: bool) -> Self {
        let (threads, scoped, hooks) = Default::default();
        Self { space, threads, scoped, hooks, steps_everything }
    }

    fn is_covered(&self) -> bool {
        !self.space.breakpoints.is_empty()
    }

    /// Covers the scope, if a thread that has been away for so many steps makes that worth while.
    fn cover_after(&self, steps: u64) -> Result<bool> {
        let stretches = || {
            let mut all = Vec::new();
            for ScopedModule { module, selection, code } in &self.scoped {
                let code = code.get_or_init(|| coverable_code(selection).map(Rc::from));
                let shift = |code: &Range<u64>| code.start + module.bias..code.end + module.bias;
                all.extend(code.as_ref()?.iter().map(shift));
            }
            Some(all)
        };
        let Some(stretches) = (steps >= STEPS).then(stretches).flatten() else { return Ok(false) };
        let length: u64 = stretches.iter().map(|stretch| stretch.end - stretch.start).sum();
        if steps < STEPS + length / BYTES_A_STEP {
            return Ok(false);
        }
        let breakpoints = &self.space.breakpoints;
        stretches.into_iter().try_for_each(|stretch| breakpoints.cover(stretch))?;
        if self.hooks.iter().any(|&hook| breakpoints.insert(hook).is_err()) {
            breakpoints.remove_all()?;
            return Ok(false);
        }
        Ok(true)
    }

    /// Its place and the scope of its module, if that has one.
    fn locate<'a>(
        &self,
        address: u64,
        catalog: &'a Catalog,
    ) -> Option<(FileAddress, &'a Selection)> {
        let module = self.space.module_at(address)?;
        Some((catalog.place(&module, address), catalog.selection_of(&module)?))
    }

    fn in_scope(&self, address: u64, catalog: &Catalog) -> Option<FileAddress> {
        let (place, selection) = self.locate(address, catalog)?;
        selection.contains(place.address).then_some(place)
    }

    fn count(&self, thread: &Thread, address: u64, context: &mut Context) -> Result<()> {
        if self.steps_everything {
            let module = self.space.module_at(address);
            let by_file = &mut context.tally.threads[thread.index].by_file;
            let first = (module.as_ref().map_or(0, |module| module.bias), 0);
            by_file.entry(module.map(|it| context.catalog.file_of(&it))).or_insert(first).1 += 1;
        }
        let Some(place) = self.in_scope(address, &context.catalog) else {
            if context.catalog.selector.is_everything()
                && let Some(gap) = gap_at(&self.space, address)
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

    fn entry_at<'a>(
        &self,
        address: u64,
        catalog: &'a Catalog,
    ) -> Option<(FileAddress, &'a Selection)> {
        self.locate(address, catalog).filter(|(place, selection)| selection.is_entry(place.address))
    }

    /// Counts a call if the thread has come to the start of a function.
    fn arrive(
        &self,
        tracee: Tracee,
        pc: u64,
        from: Option<Instruction>,
        context: &mut Context,
    ) -> Result<()> {
        let Context { catalog, tally, .. } = context;
        let Some((callee, selection)) = self.entry_at(pc, catalog) else { return Ok(()) };
        let bias = pc.wrapping_sub(callee.address);
        let source = from.map(|from| (from, from.address.wrapping_sub(bias)));
        let after = match source.filter(|&(_, address)| selection.contains(address)) {
            Some((from, address))
                if !matches!(
                    from.kind,
                    InstructionKind::Call | InstructionKind::IndirectJump | InstructionKind::Return
                ) && selection.function_at(address) == Some(callee.address) =>
            {
                return Ok(());
            }
            Some((from, address))
                if from.kind != InstructionKind::Return && !selection.is_in_stub(address) =>
            {
                from.end
            }
            _ => return_address(&tracee.registers()?, |at| self.space.memory.word(at).ok())
                .unwrap_or(0),
        };
        tally.add_calls(catalog.site_before(&self.space, &[], after), callee, 1);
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
        match (stop, thread.action) {
            (Stop::Executed | Stop::Breakpoint, _) => {
                self.arrive(tracee, tracee.position()?.pc, None, context)?;
            }
            (Stop::SyscallEntry, Action::Execute(instruction)) => {
                self.count(thread, instruction.address, context)?;
                thread.action = Action::FinishSyscall(Some(instruction));
            }
            (Stop::SyscallEntry | Stop::Spawned, Action::Run) => {
                thread.action = Action::FinishSyscall(None);
            }
            (Stop::SyscallExit { number, result }, Action::FinishSyscall(instruction))
                if number == libc::SYS_rt_sigreturn || !will_restart(result) =>
            {
                let from = instruction.filter(|_| number != libc::SYS_rt_sigreturn);
                self.leave_syscall(tracee, thread, from, context)?;
                // `epoll_pwait` and its like still hold their temporary mask.
                thread.is_mask_checked = result == -i64::from(libc::EINTR);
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
        context: &mut Context,
    ) -> Result<()> {
        thread.action = Action::Run;
        let position = tracee.position()?;
        match thread.interrupted.iter().position(|&interrupted| interrupted == position) {
            Some(index) => _ = thread.interrupted.swap_remove(index),
            None if self.is_covered() => {}
            None => self.arrive(tracee, position.pc, from, context)?,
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
        match thread.action {
            Action::Execute(instruction) if is_kernels_trap => {
                thread.action = Action::Run;
                thread.has_popped_flags |= instruction.kind == InstructionKind::PopFlags;
                if instruction.kind == InstructionKind::PushFlags {
                    self.space.memory.clear_pushed_trap_flag(position.sp)?;
                }
                if instruction.kind != InstructionKind::Repeated
                    || position.pc != instruction.address
                {
                    self.count(thread, instruction.address, context)?;
                    self.arrive(tracee, position.pc, Some(instruction), context)?;
                }
                if code == libc::TRAP_TRACE {
                    return Ok(0);
                }
            }
            Action::EnterHandler if is_kernels_trap => {
                (thread.action, thread.is_mask_checked) = (Action::Run, false);
                self.arrive(tracee, position.pc, None, context)?;
                return Ok(0);
            }
            _ => {}
        }
        if tracee.has_handler(signal)? {
            if !self.is_covered() && self.entry_at(position.pc, &context.catalog).is_some() {
                thread.interrupted.push(position);
            }
            self.space.breakpoints.remove_all()?;
            thread.action = Action::EnterHandler;
        }
        Ok(signal)
    }

    /// Does the part of an exclusive load or store that a step would undo. `last` is what the thread
    /// was told to do, and `signal` is what `account` has given.
    #[cfg(target_arch = "aarch64")]
    fn keep_reservation(
        &mut self,
        (tracer, tracee): (&mut Tracer, Tracee),
        thread: &mut Thread,
        (last, signal): (Action, c_int),
        context: &mut Context,
    ) -> Result<c_int> {
        const MOST_STEPS: u32 = 1000;
        let (Action::Execute(done), Action::Run, 0) = (last, thread.action, signal) else {
            // A system call or a handler ends a real one too.
            thread.reservation.take_if(|_| !matches!(thread.action, Action::Execute(_)));
            return Ok(signal);
        };
        if done.kind == InstructionKind::LoadExclusive {
            let load = u32::from_le_bytes(self.space.memory.array(done.address)?);
            thread.reservation = Some((Reservation::new(load, &tracee.registers()?), MOST_STEPS));
        }
        let Some((reservation, steps_left)) = thread.reservation.take() else { return Ok(0) };
        let address = tracee.position()?.pc;
        match tracer.store_exclusive(tracee, reservation)? {
            None => thread.reservation = steps_left.checked_sub(1).map(|left| (reservation, left)),
            Some(0) => {
                let store = Instruction { address, end: address + 4, kind: InstructionKind::Other };
                self.count(thread, address, context)?;
                self.arrive(tracee, store.end, Some(store), context)?;
            }
            Some(fault) => return self.on_signal(tracee, thread, fault, context),
        }
        Ok(0)
    }

    /// Chooses how far the thread goes next.
    fn plan(&mut self, tracee: Tracee, thread: &mut Thread, context: &mut Context) -> Result<Pace> {
        match thread.action {
            Action::FinishSyscall(_) => return Ok(Pace::ToSyscall),
            Action::EnterHandler => {
                thread.restore_mask(tracee)?;
                return Ok(Pace::OneInstruction);
            }
            _ if self.is_covered() => return Ok(Pace::Free),
            _ => {}
        }
        let address = tracee.position()?.pc;
        let is_hook = self.hooks.contains(&address);
        if is_hook {
            let change = context.catalog.at_loader_hook(&self.space, tracee, address)?;
            self.modules_changed(tracee, &change, context)?;
        }
        let is_near = is_hook || self.in_scope(address, &context.catalog).is_some();
        thread.steps_away = if is_near { 0 } else { thread.steps_away + 1 };
        let (kind, length) = classify(self.space.memory.read(address, &mut [0; 16]));
        if kind == InstructionKind::Syscall {
            thread.restore_mask(tracee)?;
        } else {
            thread.open_mask(tracee)?;
        }
        let may_run = !self.steps_everything
            && self.threads.is_empty()
            && thread.interrupted.is_empty()
            && thread.true_mask.is_none()
            && kind != InstructionKind::Syscall;
        if may_run && self.cover_after(thread.steps_away)? {
            (thread.action, thread.steps_away, thread.is_mask_checked) = (Action::Run, 0, false);
            return Ok(Pace::Free);
        }
        thread.action = Action::Execute(Instruction { address, end: address + length, kind });
        Ok(if kind == InstructionKind::Syscall { Pace::ToSyscall } else { Pace::OneInstruction })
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
    fn fork(&self, _: Tracee, space: Rc<AddressSpace>) -> Result<Box<dyn Counter>> {
        let (scoped, hooks) = (self.scoped.clone(), self.hooks.clone());
        Ok(Box::new(Self { scoped, hooks, ..Self::new(space, self.steps_everything) }))
    }

    fn add_thread(&mut self, tracee: Tracee, index: ThreadIndex) -> Result<()> {
        self.threads.insert(tracee, Thread { index, ..Thread::default() });
        if self.threads.len() > 1 {
            self.space.breakpoints.remove_all()?;
        }
        Ok(())
    }

    fn modules_changed(&mut self, _: Tracee, change: &Change, context: &mut Context) -> Result<()> {
        self.scoped.retain(|it| !change.gone.iter().any(|gone| Rc::ptr_eq(gone, &it.module)));
        for module in change.new.iter().cloned() {
            self.hooks.extend(module.loader_hook);
            if let Some(selection) = context.catalog.selection_of(&module).cloned() {
                self.scoped.push(ScopedModule { module, selection, code: OnceCell::new() });
            }
        }
        self.hooks.retain(|&hook| self.space.is_loader_hook(hook));
        Ok(self.space.breakpoints.remove_all()?)
    }

    fn stopped(
        &mut self,
        #[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables))] tracer: &mut Tracer,
        tracee: Tracee,
        stop: Stop,
        context: &mut Context,
    ) -> Result<Resume> {
        // While it is out, `threads` holds just the others.
        let mut thread = self.threads.remove(&tracee).context("an unknown thread stopped")?;
        #[cfg(target_arch = "aarch64")]
        let last = thread.action;
        let outcome = self.account(tracee, &mut thread, stop, context).and_then(|signal| {
            #[cfg(target_arch = "aarch64")]
            let signal =
                self.keep_reservation((tracer, tracee), &mut thread, (last, signal), context)?;
            let pace = self.plan(tracee, &mut thread, context)?;
            if thread.has_popped_flags && pace != Pace::OneInstruction {
                tracee.set_registers(without_trap_flag(tracee.registers()?))?;
            }
            Ok(Resume { pace, signal })
        });
        self.threads.insert(tracee, thread);
        outcome
    }

    fn remove_thread(&mut self, tracee: Tracee, _: &mut Context) -> Result<()> {
        self.threads.remove(&tracee);
        Ok(())
    }
}

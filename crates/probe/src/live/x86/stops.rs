//! What to do when a thread stops.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, bail};
use arcprof_linux::procfs::{self, Region};
use arcprof_linux::ptrace::{Event, Pace, Tracee};
use arcprof_linux::{now_ns, signals};
use arcprof_tracer::Mappings;

use super::hits::Moment;
use super::machine::Stopped;
use super::space::Space;
use super::step;
use super::tracer::{SharedSpace, Task, Tracer};
use crate::live::Backend;
use crate::value::expr::Machine;

impl Tracer<'_> {
    pub fn handle(&mut self, tid: Tracee, stop: Event) -> Result<()> {
        if let Event::Ended(status) = stop {
            self.forget(tid);
            if tid == self.root {
                self.root_status = Some(status);
                signals::forget_child();
            }
            return Ok(());
        }
        let mut outcome = Ok(());
        match (stop, self.tasks.get(&tid).cloned()) {
            (Event::Executed, _) => outcome = self.executed(tid),
            (Event::Signal(libc::SIGTRAP), Some(task)) => return self.trapped(tid, &task),
            (Event::Spawned, Some(task)) => _ = self.adopt(tid, &task),
            _ => {}
        }
        self.tracer.pass_on(tid, stop);
        outcome
    }

    pub fn forget(&mut self, tid: Tracee) {
        if let Some(uprobes) = &mut self.uprobes {
            uprobes.unbind(tid, &self.catalog, &mut self.hits);
        }
        self.hits.forget(tid);
        self.tasks.remove(&tid);
    }

    fn executed(&mut self, tid: Tracee) -> Result<()> {
        // A thread that executes a program takes over the id of the main thread.
        let former = tid.other().unwrap_or(tid);
        if former != tid {
            self.forget(former);
            self.forget(tid);
        }
        self.hits.forget(tid);
        tid.withheld_privileges().inspect(|caveat| (self.warn)(&caveat.to_string()));
        let space = self.opened(tid, Space::open(tid), "is not probed");
        self.tasks.insert(tid, Task { pid: tid, space: space.clone() });
        let Some(space) = space.filter(|_| !self.is_detaching) else { return Ok(()) };
        self.scan(tid, &space, Mappings::All(Region::all_of(tid.0)))?;
        if !self.has_started && !self.catalog.is_complete() {
            let mut space = space.borrow_mut();
            let entry = space.entry;
            if space.set(entry).map(|breakpoint| breakpoint.is_start = true).is_ok() {
                return Ok(());
            }
        }
        self.has_started = true;
        Ok(())
    }

    fn opened(
        &self,
        tid: Tracee,
        space: std::io::Result<Space>,
        fate: &str,
    ) -> Option<SharedSpace> {
        if let Some(error) = space.as_ref().err().filter(|_| !procfs::is_dead(tid.0)) {
            (self.warn)(&format!(
                "process {tid} {fate}, since its memory cannot be opened: {error}; run arcprof as root"
            ));
        }
        space.ok().map(|space| Rc::new(RefCell::new(space)))
    }

    /// Takes on the thread or process that `parent` has just made.
    fn adopt(&mut self, parent: Tracee, task: &Task) -> Option<()> {
        let child = parent.child()?;
        let flags = parent.clone_flags().ok()?;
        let space = match &task.space {
            Some(space) if flags & libc::CLONE_VM == 0 => {
                let fate = "is not probed, and will die if it meets a breakpoint that it inherited";
                self.opened(child, space.borrow().copy_for(child), fate)
            }
            shared => shared.clone(),
        };
        if flags & libc::CLONE_THREAD == 0 {
            self.hits.forked(parent, child);
        }
        match (&space, &mut self.uprobes) {
            (Some(space), _) if self.is_detaching => space.borrow().restore(),
            (Some(space), Some(uprobes)) => {
                let space = space.borrow();
                let mut images = space
                    .loaded
                    .iter()
                    .filter(|it| self.catalog.images[it.image].backend == Some(Backend::Uprobe));
                if let Err(error) = images.try_for_each(|loaded| uprobes.bind(child, loaded.image))
                {
                    (self.warn)(&format!("the hits of thread {child} are lost: {error:#}"));
                }
            }
            _ => {}
        }
        let pid = if flags & libc::CLONE_THREAD == 0 { child } else { task.pid };
        self.tasks.insert(child, Task { pid, space });
        Some(())
    }

    fn trapped(&mut self, tid: Tracee, task: &Task) -> Result<()> {
        let moment = Moment { pid: task.pid, tid, time_ns: now_ns() };
        let (Ok(mut registers), Ok(signal)) = (tid.registers(), tid.signal_info()) else {
            return Ok(());
        };
        registers.rip = registers.rip.wrapping_sub(1);
        let ours = task.space.as_ref().filter(|_| signal.si_code == libc::SI_KERNEL);
        let Some((space, breakpoint)) =
            ours.and_then(|it| Some((it, it.borrow().breakpoints.get(&registers.rip)?.clone())))
        else {
            self.tracer.pass_on(tid, Event::Signal(libc::SIGTRAP));
            return Ok(());
        };
        if self.is_detaching {
            _ = tid.set_registers(registers);
            self.tracer.undo_trap(tid);
            _ = self.tracer.resume(tid, Pace::Free, 0);
            return Ok(());
        }
        let memory = space.borrow().memory.clone();
        let machine = Stopped::new(tid, registers, &memory);
        // A `catch` block may jump to where a call would have returned. Only a return leaves that
        // address just below the stack pointer.
        if machine.load(registers.rsp.wrapping_sub(8), 8) == Ok(registers.rip) {
            self.hits.returned(&self.catalog, None, moment, &machine);
        }
        if let Some(trap) = breakpoint.trap {
            // The stack is left alone, so that exceptions and backtraces see it as it is.
            self.hits.trapped(&self.catalog, trap, moment, &machine, &mut |frame| {
                let address = machine.load(frame.wrapping_sub(8), 8).ok()?;
                space.borrow_mut().set(address).ok().map(|_| address)
            });
        }
        let changes = breakpoint.is_loader.then(|| space.borrow_mut().changes(tid, registers.rip));
        let outcome = changes.map_or(Ok(()), |mappings| self.scan(tid, space, mappings));
        if breakpoint.is_start && !self.has_started {
            if let Some(failure) = self.catalog.failure(false) {
                bail!(failure);
            }
            self.has_started = true;
        }
        step::pass(tid, registers, &space.borrow(), &breakpoint, &mut self.tracer);
        outcome
    }
}

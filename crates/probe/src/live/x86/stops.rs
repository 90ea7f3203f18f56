//! What to do when a thread stops.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use anyhow::{Result, bail};
use arcprof_record::signals;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::hits::Moment;
use super::output::now_ns;
use super::space::Space;
use super::step;
use super::thread::{self, Stop, Stopped};
use super::tracer::{SharedSpace, Task, Tracer};
use crate::live::Backend;
use crate::value::expr::Machine;

impl Tracer<'_> {
    pub fn handle(&mut self, tid: Pid, stop: Stop) -> Result<()> {
        if let Stop::Ended(status) = stop {
            self.forget(tid);
            if tid == self.root {
                self.root_status = Some(status);
                signals::forget_child();
            }
            return Ok(());
        }
        if let Stop::Event(libc::PTRACE_EVENT_EXEC, _) = stop {
            let outcome = self.executed(tid);
            self.go_on(tid, 0);
            return outcome;
        }
        let Some(task) = self.tasks.get(&tid).cloned() else {
            self.early.insert(tid, stop);
            return Ok(());
        };
        match stop {
            Stop::Signal(libc::SIGTRAP) => return self.trapped(tid, &task),
            Stop::Signal(signal) => {
                thread::mend_interrupted_call(tid);
                self.go_on(tid, signal);
            }
            Stop::Event(libc::PTRACE_EVENT_STOP, signal)
                if signal != libc::SIGTRAP && !self.is_detaching =>
            {
                thread::resume(libc::PTRACE_LISTEN, tid, 0);
            }
            Stop::Event(libc::PTRACE_EVENT_STOP, _) => {
                thread::mend_interrupted_call(tid);
                self.go_on(tid, 0);
            }
            _ => {
                self.adopt(tid, &task);
                self.go_on(tid, 0);
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, tid: Pid) {
        if let Some(uprobes) = &mut self.uprobes {
            uprobes.unbind(tid, &self.catalog, &mut self.hits);
        }
        self.hits.forget(tid);
        self.tasks.remove(&tid);
        self.early.remove(&tid);
    }

    fn executed(&mut self, tid: Pid) -> Result<()> {
        // A thread that executes a program takes over the id of the main thread.
        let former = ptrace::getevent(tid).map_or(tid, |former| Pid::from_raw(former as i32));
        if former != tid {
            self.forget(former);
            self.forget(tid);
        }
        self.hits.forget(tid);
        let space = self.opened(tid, Space::open(tid));
        self.tasks.insert(tid, Task { pid: tid, space: space.clone() });
        let Some(space) = space.filter(|_| !self.is_detaching) else { return Ok(()) };
        self.scan(tid, &space)?;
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

    fn opened(&self, tid: Pid, space: std::io::Result<Space>) -> Option<SharedSpace> {
        if let Some(error) = space.as_ref().err().filter(|_| !thread::is_dead(tid)) {
            (self.warn)(&format!(
                "process {tid} is not probed, since its memory cannot be opened: {error}"
            ));
        }
        space.ok().map(|space| Rc::new(RefCell::new(space)))
    }

    /// Takes on the thread or process that `parent` has just made.
    fn adopt(&mut self, parent: Pid, task: &Task) -> Option<()> {
        let child = Pid::from_raw(ptrace::getevent(parent).ok()? as i32);
        thread::status(child, "State")?;
        let flags = clone_flags(parent, task)?;
        let space = match &task.space {
            Some(space) if flags & libc::CLONE_VM == 0 => {
                self.opened(child, space.borrow().copy_for(child))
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
        self.postponed.extend(self.early.remove_entry(&child));
        Some(())
    }

    fn trapped(&mut self, tid: Pid, task: &Task) -> Result<()> {
        let moment = Moment { pid: task.pid, tid, time_ns: now_ns() };
        let (Ok(mut registers), Ok(signal)) = (ptrace::getregs(tid), ptrace::getsiginfo(tid))
        else {
            return Ok(());
        };
        registers.rip = registers.rip.wrapping_sub(1);
        let ours = task.space.as_ref().filter(|_| signal.si_code == libc::SI_KERNEL);
        let Some((space, breakpoint)) =
            ours.and_then(|it| Some((it, it.borrow().breakpoints.get(&registers.rip)?.clone())))
        else {
            self.go_on(tid, libc::SIGTRAP);
            return Ok(());
        };
        if self.is_detaching {
            _ = ptrace::setregs(tid, registers);
            self.go_on(tid, 0);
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
        let outcome = if breakpoint.is_loader { self.scan(tid, space) } else { Ok(()) };
        if breakpoint.is_start && !self.has_started {
            if let Some(failure) = self.catalog.failure(false) {
                bail!(failure);
            }
            self.has_started = true;
        }
        step::pass(tid, registers, &space.borrow(), &breakpoint, &mut self.postponed);
        outcome
    }
}

/// What a new thread shares with the one that is in the call that made it.
fn clone_flags(parent: Pid, task: &Task) -> Option<c_int> {
    let registers = ptrace::getregs(parent).ok()?;
    Some(match (registers.orig_rax as i64, &task.space) {
        (libc::SYS_clone, _) => registers.rdi as c_int,
        (libc::SYS_clone3, Some(space)) => Stopped::new(parent, registers, &space.borrow().memory)
            .load(registers.rdi, 4)
            .ok()? as c_int,
        (libc::SYS_vfork, _) => libc::CLONE_VM,
        _ => 0,
    })
}

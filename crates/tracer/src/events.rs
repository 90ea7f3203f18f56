//! The loop. It takes each stop first and is the last to touch a thread before that runs on, so
//! that the program behaves as it does untraced.

use std::io;
use std::rc::Rc;

use anyhow::Result;
use arcprof_isa::native::ptrace::pc;
use arcprof_linux::procfs::Status;
use arcprof_linux::ptrace::{Event, Exit, Pace, Tracee, reap, seize_process, signal_bit};
use arcprof_linux::signals;

use crate::client::{Client, End, Origin, Resume, Stop};
use crate::loader::Mappings;
use crate::space::AddressSpace;
use crate::step_over::{hit_breakpoint, step_over};
use crate::tracer::{Task, Tracer};
use crate::trap_action::TrapAction;

impl Tracer {
    /// Follows a running process and all that it starts, without stopping it.
    pub fn seize(&mut self, pid: u32, client: &mut dyn Client) -> Result<()> {
        let threads = seize_process(pid, self.follow)?;
        let (space, shared) = (open_space(threads[0], None), TrapAction::default());
        self.root.get_or_insert(Tracee(pid));
        for &thread in &threads {
            let (space, trap_action) = (space.clone(), shared.inherit(true));
            self.add_task(thread, Task { pid, space, trap_action, ..Task::default() });
        }
        self.leak_check.examine(&threads);
        threads.iter().try_for_each(|&it| client.thread_started(self, it, Origin::Seized))?;
        self.find_modules(threads[0], client)
    }

    /// Tells the client of those that the thread's space does not know yet.
    pub fn find_modules(&self, thread: Tracee, client: &mut dyn Client) -> Result<()> {
        self.follow_modules(thread, || Mappings::all(thread), client)
    }

    /// Handles the events that there are already, and tells whether there were any.
    pub fn poll(&mut self, client: &mut dyn Client) -> Result<bool> {
        // All are taken first, or threads that stop again at once would starve the others.
        self.reap_all();
        let had_any = !self.queue.is_empty();
        self.handle_reaped(client).map(|()| had_any)
    }

    pub fn handle_reaped(&mut self, client: &mut dyn Client) -> Result<()> {
        self.handle_queued(client)?;
        // The first stops of the threads that were announced just now, which no SIGCHLD will tell of.
        self.handle_queued(client)
    }

    /// Handles the next event. It returns without one after a signal, or some 50 ms.
    pub fn wait(&mut self, client: &mut dyn Client) -> Result<()> {
        if self.queue.is_empty() {
            match self.clock.interrupting(|| reap(None, 0, false)) {
                Ok(report) => report.into_iter().for_each(|report| self.enqueue(report)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.handle_queued(client)
    }

    /// Interrupts the restarted calls whose time is up. Call it after any sleep.
    pub fn end_overdue_waits(&mut self) {
        self.clock.take_overdue().into_iter().for_each(|thread| _ = thread.interrupt());
    }

    fn handle_queued(&mut self, client: &mut dyn Client) -> Result<()> {
        self.end_overdue_waits();
        // The client may have work of its own, however many more events come meanwhile.
        for _ in 0..self.queue.len() {
            let Some((thread, event)) = self.queue.pop_front() else { break };
            let outcome = unless_killed(thread, self.handle(thread, event, client));
            if outcome.is_err() && !self.follow.dies_with_us {
                _ = self.resume(thread, Pace::Free, 0);
            }
            outcome?;
        }
        Ok(())
    }

    fn handle(&mut self, thread: Tracee, event: Event, client: &mut dyn Client) -> Result<()> {
        let event = if self.is_wake_signal(thread, event) { Event::Woken } else { event };
        match event {
            Event::Ended(exit) => return self.ended(thread, exit, client),
            Event::Executed => {
                self.executed(thread, client)?;
                if self.tasks[&thread].is_released {
                    self.remove_task(thread);
                    return Ok(thread.detach()?);
                }
            }
            _ if !self.tasks.contains_key(&thread) => {
                return self.on_unknown(thread, event, client);
            }
            Event::Spawned => {
                let (child, flags) = (thread.other()?, thread.clone_flags().unwrap_or(0));
                self.adopt(child, thread, flags, client)?;
            }
            Event::Exiting => self.leak_check.forget(thread),
            _ => {}
        }
        client.observe(thread, event);
        // A thread that has hit a breakpoint may stop for our interrupt first.
        if let Some(unsettled) = &mut self.unsettled {
            unsettled.retain(|&it| it != thread || has_pending_trap(thread));
        }
        let resume = self.answer(thread, event, client)?;
        let task = self.tasks.get_mut(&thread).expect("only this loop removes a task");
        if self.held_process == Some(task.pid) {
            task.is_held = matches!(event, Event::Woken | Event::Suspended);
            if task.is_held {
                return Ok(());
            }
            thread.interrupt()?;
        }
        let needs_us = |task: &Task| {
            task.restart.is_under_way()
                || self.follow.wake_signal.is_some_and(|signal| thread.has_pending(signal))
        };
        if task.is_released && !needs_us(task) {
            self.remove_task(thread);
            return Ok(thread.detach_with(resume.map_or(0, |it| it.signal))?);
        }
        match resume {
            Some(Resume { pace, signal }) => self.resume(thread, pace, signal)?,
            None => thread.listen()?,
        }
        client.resumed(thread);
        Ok(())
    }

    /// Only the kernel can send a signal with a positive code.
    fn is_wake_signal(&self, thread: Tracee, event: Event) -> bool {
        self.follow.wake_signal.map(Event::Signal) == Some(event)
            && thread.signal_info().is_ok_and(|info| info.si_code > 0)
    }

    /// How the thread goes on, unless it stays suspended.
    fn answer(
        &mut self,
        thread: Tracee,
        event: Event,
        client: &mut dyn Client,
    ) -> Result<Option<Resume>> {
        let Self { tasks, clock, leak_check, follow, unsettled, .. } = self;
        let task = tasks.get_mut(&thread).expect("only this loop removes a task");
        if event == Event::Syscall {
            task.trap_action.at_syscall(thread);
            leak_check.at_syscall(thread);
        }
        let is_hidden = task.restart.hides(thread, event, clock, *follow, unsettled.is_none());
        let as_before = |signal| Ok(Some(Resume { pace: task.pace, signal }));
        let stop = match event {
            Event::Suspended | Event::Ended(_) => return Ok(None),
            Event::Signal(signal) if is_hidden => return as_before(signal),
            Event::Woken if is_hidden => return as_before(0),
            Event::Syscall if is_hidden || task.pace != Pace::ToSyscall => return as_before(0),
            Event::Syscall => match thread.syscall_info()? {
                info if info.is_entry() => {
                    task.syscall = info.value;
                    Stop::SyscallEntry
                }
                info => Stop::SyscallExit { number: task.syscall, result: info.value },
            },
            Event::Signal(libc::SIGTRAP) => self.trapped(thread, client)?,
            Event::Signal(signal) => Stop::Signal(signal),
            Event::Executed => Stop::Executed,
            Event::Spawned => Stop::Spawned,
            Event::Woken => Stop::Woken,
            Event::Exiting => Stop::Exiting,
        };
        if let Stop::SyscallExit { number, result } = stop
            && let Some(space) = self.watched_load(thread)
            && let Some(mappings) = space.after_syscall(thread, number, result)
        {
            self.follow_modules(thread, || mappings, client)?;
        }
        let mut resume = client.stopped(self, thread, stop)?;
        if resume.pace == Pace::Free && self.watched_load(thread).is_some() {
            resume.pace = Pace::ToSyscall;
        }
        Ok(Some(resume))
    }

    /// Its space, if the thread is loading libraries and must stop at its system calls for that.
    fn watched_load(&self, thread: Tracee) -> Option<&Rc<AddressSpace>> {
        let space = self.space_of(thread).filter(|_| self.follow.libraries_before_relocation);
        space.filter(|space| space.loading.get() == Some(thread))
    }

    fn trapped(&mut self, thread: Tracee, client: &mut dyn Client) -> Result<Stop> {
        let space = self.space_of(thread).filter(|space| !space.breakpoints.is_empty()).cloned();
        let hit = space.as_ref().map(|space| hit_breakpoint(thread, space)).transpose()?;
        let Some((space, mut registers)) = space.zip(hit.flatten()) else {
            return Ok(Stop::Signal(libc::SIGTRAP));
        };
        let (address, is_wanted) = (pc(&registers), self.unsettled.is_none());
        let mut outcome =
            if is_wanted { client.breakpoint(self, thread, &registers) } else { Ok(()) };
        let mut fault = 0;
        if is_wanted && space.breakpoints.contains(address) {
            if let Some(images) = client.images().filter(|_| space.is_loader_hook(address)) {
                let change = space.at_loader_hook(thread, address, images);
                outcome = outcome.and_then(|()| client.modules_changed(self, thread, &change));
            }
            let mut single_step = |signal| self.run_briefly(thread, Pace::OneInstruction, signal);
            fault = step_over(&mut single_step, thread, &space, &mut registers)?;
        }
        thread.set_registers(registers)?;
        if fault != 0 {
            return outcome.map(|()| Stop::Signal(fault));
        }
        self.undo_trap(thread);
        outcome.map(|()| Stop::Breakpoint)
    }

    fn follow_modules(
        &self,
        thread: Tracee,
        mappings: impl FnOnce() -> Mappings,
        client: &mut dyn Client,
    ) -> Result<()> {
        let space = self.space_of(thread).filter(|_| self.unsettled.is_none());
        let Some((space, images)) = space.zip(client.images()) else { return Ok(()) };
        let change = space.update(thread, mappings(), images);
        client.modules_changed(self, thread, &change)
    }

    /// A new thread has stopped before its creator.
    fn on_unknown(&mut self, thread: Tracee, event: Event, client: &mut dyn Client) -> Result<()> {
        if event == Event::Exiting {
            return Ok(thread.resume(Pace::Free, 0)?);
        }
        self.unannounced.insert(thread, event);
        // Without breakpoints it inherits nothing, and need not wait.
        match thread.status().ok().and_then(|status| likely_parent(&status, thread)) {
            Some(parent) if !self.follow.sets_traps => self.adopt(thread, parent, 0, client),
            _ => Ok(()),
        }
    }

    /// `flags` are those of the `clone`, as far as they are known.
    fn adopt(
        &mut self,
        child: Tracee,
        parent: Tracee,
        flags: i32,
        client: &mut dyn Client,
    ) -> Result<()> {
        // It may have been killed and reaped already.
        let pid = child.status().ok().filter(|it| it.tracer().is_some()).and_then(|it| it.pid());
        let Some(pid) = pid.filter(|_| !self.tasks.contains_key(&child)) else { return Ok(()) };
        let shares = |flag| pid != child.0 || flags & flag != 0;
        let space = match self.space_of(parent) {
            Some(space) if shares(libc::CLONE_VM) => Some(space.clone()),
            space => open_space(child, space.map(Rc::as_ref)),
        };
        if let Some(space) = space.as_ref().filter(|_| self.unsettled.is_some()) {
            _ = space.breakpoints.restore_code();
        }
        let inherit = |task: &Task| task.trap_action.inherit(shares(libc::CLONE_SIGHAND));
        let trap_action = self.tasks.get(&parent).map(inherit).unwrap_or_default();
        self.add_task(child, Task { pid, space, trap_action, ..Task::default() });
        self.queue.extend(self.unannounced.remove_entry(&child));
        unless_killed(child, client.thread_started(self, child, Origin::Spawned { parent }))
    }

    fn executed(&mut self, thread: Tracee, client: &mut dyn Client) -> Result<()> {
        // A thread that calls `execve` takes over the id of the main thread.
        let former = thread.other().unwrap_or(thread);
        self.remove_task(former);
        self.remove_task(thread);
        let trap_action = self.follow.sets_traps.then(|| TrapAction::after_exec(thread));
        let (space, trap_action) = (open_space(thread, None), trap_action.unwrap_or_default());
        self.add_task(thread, Task { pid: thread.0, space, trap_action, ..Task::default() });
        self.leak_check.forget(thread);
        self.leak_check.examine(&[thread]);
        if former == thread {
            client.thread_ended(thread, End::Executed)?;
        } else {
            [former, thread]
                .into_iter()
                .try_for_each(|it| client.thread_ended(it, End::Superseded))?;
        }
        client.thread_started(self, thread, Origin::Executed)?;
        if self.tasks[&thread].is_released {
            return Ok(());
        }
        self.find_modules(thread, client)?;
        if let Some(space) = self.space_of(thread).filter(|space| space.modules().len() > 1) {
            space.loading.set(Some(thread));
        }
        Ok(())
    }

    fn ended(&mut self, thread: Tracee, exit: Exit, client: &mut dyn Client) -> Result<()> {
        self.unannounced.remove(&thread);
        if self.root == Some(thread) && self.root_exit.is_none() {
            signals::forget_child();
            self.root_exit = Some(exit);
        }
        // Otherwise it is released, or one of our own helper processes, or was killed at birth.
        let Some(pid) = self.tasks.get(&thread).map(|task| task.pid) else { return Ok(()) };
        // A process that was killed inside `fork` has not told of its child.
        for child in Vec::from_iter(self.unannounced.keys().copied().filter(|_| pid == thread.0)) {
            let parent = child.status().ok().and_then(|status| likely_parent(&status, child));
            if parent.is_some_and(|parent| self.tasks.values().all(|task| task.pid != parent.0)) {
                self.adopt(child, thread, 0, client)?;
            }
        }
        self.remove_task(thread);
        client.thread_ended(thread, End::Exited(exit.status))
    }
}

fn open_space(thread: Tracee, parent: Option<&AddressSpace>) -> Option<Rc<AddressSpace>> {
    let space = AddressSpace::open(thread, parent).map(Rc::new);
    space.inspect_err(|cause| log::debug!("the memory of thread {thread} is closed: {cause}")).ok()
}

/// The main thread of the process that has made it.
fn likely_parent(status: &Status, thread: Tracee) -> Option<Tracee> {
    status.pid().filter(|&pid| pid != thread.0).or_else(|| status.parent()).map(Tracee)
}

fn has_pending_trap(thread: Tracee) -> bool {
    let pending = |status: Status| status.signals("SigPnd") & !status.signals("SigBlk");
    thread.status().is_ok_and(|status| pending(status) & signal_bit(libc::SIGTRAP) != 0)
}

/// A thread can be killed at any moment. Its end is then reported in the usual way.
fn unless_killed(thread: Tracee, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| {
        let code = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
        if code == Some(libc::ESRCH) || thread.is_dying() { Ok(()) } else { Err(error) }
    })
}

//! The loop that the sampler, `probe` and `step` share: it takes each stop first, and is the last
//! to touch a thread before that runs on, so that the program behaves as it does untraced.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io;

use anyhow::Result;
use arcprof_linux::ptrace::{Event, Follow, Pace, Tracee, reap, seize_process};
use rustc_hash::FxHashMap;

use crate::arch::{LeakCheck, SyscallRestart, TrapAction};
use crate::wait_clock::WaitClock;

#[derive(Default)]
struct Task {
    /// As its user last asked.
    pace: Pace,
    restart: SyscallRestart,
    trap_action: TrapAction,
}

pub struct Tracer {
    follow: Follow,
    tasks: FxHashMap<Tracee, Task>,
    /// New threads that stopped before their creators told of them.
    unannounced: FxHashMap<Tracee, Event>,
    /// Reaped, but not yet accepted.
    postponed: VecDeque<(Tracee, Event)>,
    clock: WaitClock,
    leak_check: LeakCheck,
    is_letting_go: bool,
}

impl Tracer {
    /// All other calls must come from the same thread, whose blocking calls may fail with EINTR.
    pub fn new(follow: Follow) -> Result<Self> {
        let (tasks, unannounced, postponed, leak_check, is_letting_go) = Default::default();
        let clock = WaitClock::start()?;
        Ok(Self { follow, tasks, unannounced, postponed, clock, leak_check, is_letting_go })
    }

    /// Follows the process and all that it starts, without stopping it. Returns its threads, except
    /// those that announce themselves.
    pub fn seize(&mut self, pid: u32) -> Result<Vec<Tracee>> {
        let (threads, trap_action) = (seize_process(pid, self.follow)?, TrapAction::default());
        for &tracee in &threads {
            self.task(tracee).trap_action = trap_action.inherit(true);
        }
        self.leak_check.examine(&threads);
        Ok(threads)
    }

    fn task(&mut self, tracee: Tracee) -> &mut Task {
        self.tasks.entry(tracee).or_insert_with(|| {
            self.clock.watch(tracee);
            self.leak_check.adopt(tracee);
            Task::default()
        })
    }

    fn forget(&mut self, tracee: Tracee) {
        self.tasks.remove(&tracee);
        self.clock.forget(tracee);
        self.leak_check.forget(tracee);
    }

    /// The next event, if there is one already. A new thread's first comes after its creator's.
    pub fn poll(&mut self) -> Option<(Tracee, Event)> {
        self.next(libc::WNOHANG).ok()?
    }

    /// As `poll`, but it waits. `None` if a signal comes first.
    pub fn wait(&mut self) -> io::Result<Option<(Tracee, Event)>> {
        self.next(0).or_else(|error| {
            if error.kind() == io::ErrorKind::Interrupted { Ok(None) } else { Err(error) }
        })
    }

    fn next(&mut self, flags: c_int) -> io::Result<Option<(Tracee, Event)>> {
        loop {
            self.end_overdue_waits();
            let postponed = self.postponed.pop_front().map(|report| Ok(Some(report)));
            let Some((tracee, event)) = postponed.unwrap_or_else(|| reap(None, flags, None))?
            else {
                return Ok(None);
            };
            if self.tasks.contains_key(&tracee) || event == Event::Executed {
                if event == Event::Spawned {
                    self.announce_child(tracee);
                }
                match self.accept(tracee, event) {
                    event @ Event::Internal { .. } => self.pass_on(tracee, event),
                    event => return Ok(Some((tracee, event))),
                }
                // The caller may have work of its own, however many of these come.
                return Ok(Some((tracee, Event::Handled)));
            }
            match event {
                // One of our own helper processes, or a thread that was killed at birth.
                Event::Ended(_) => _ = self.unannounced.remove(&tracee),
                Event::Exiting => _ = tracee.resume(Pace::Free, 0),
                _ => _ = self.unannounced.insert(tracee, event),
            }
        }
    }

    fn announce_child(&mut self, parent: Tracee) {
        let Some(child) = parent.child() else { return };
        let is_shared = parent.clone_flags().is_ok_and(|flags| flags & libc::CLONE_SIGHAND != 0);
        self.task(child).trap_action = self.tasks[&parent].trap_action.inherit(is_shared);
        self.postponed.extend(self.unannounced.remove_entry(&child));
    }

    /// Waits for one thread, whose event is not accepted. Those of the others are postponed, since
    /// a main thread's end is told only after theirs.
    pub fn wait_for(&mut self, tracee: Tracee) -> io::Result<Event> {
        let index = self.postponed.iter().position(|report| report.0 == tracee);
        if let Some((_, event)) = index.and_then(|index| self.postponed.remove(index)) {
            return Ok(event);
        }
        loop {
            match arcprof_linux::ptrace::wait(None)? {
                (from, event) if from == tracee => return Ok(event),
                other => self.postponed.push_back(other),
            }
        }
    }

    /// Gives back an event of `wait_for`.
    pub fn postpone(&mut self, tracee: Tracee, event: Event) {
        self.postponed.push_back((tracee, event));
    }

    /// Takes in an event that has been reaped, and tells what it is to the tracer's user.
    pub fn accept(&mut self, tracee: Tracee, event: Event) -> Event {
        match event {
            Event::Ended(_) => {
                self.forget(tracee);
                return event;
            }
            Event::Exiting => self.leak_check.forget(tracee),
            Event::Executed => {
                // The thread has taken over the id of the main thread.
                self.forget(tracee.other().unwrap_or(tracee));
                self.forget(tracee);
                self.task(tracee);
                if self.follow.sets_traps {
                    self.task(tracee).trap_action = TrapAction::after_exec(tracee);
                }
                self.leak_check.forget(tracee);
                self.leak_check.examine(&[tracee]);
            }
            _ => {}
        }
        self.task(tracee);
        let Self { tasks, clock, leak_check, follow, is_letting_go, .. } = self;
        let task = tasks.get_mut(&tracee).expect("it was just added");
        if event == Event::Syscall {
            task.trap_action.at_syscall(tracee);
            leak_check.at_syscall(tracee);
        }
        let is_hidden = task.restart.hides(tracee, event, clock, *follow, !*is_letting_go);
        match event {
            Event::Signal(signal) if is_hidden => Event::Internal { signal },
            Event::Woken if is_hidden => Event::Internal { signal: 0 },
            Event::Syscall if is_hidden || task.pace != Pace::ToSyscall => {
                Event::Internal { signal: 0 }
            }
            _ => event,
        }
    }

    /// For a user that reaps events itself, and only looks at the threads.
    pub fn accept_and_pass_on(&mut self, tracee: Tracee, event: Event) {
        let event = self.accept(tracee, event);
        self.pass_on(tracee, event);
    }

    /// Interrupts the restarted calls whose time is up.
    pub fn end_overdue_waits(&mut self) {
        for tracee in self.clock.take_overdue() {
            _ = tracee.interrupt();
        }
    }

    /// Lets a thread run, delivering `signal` unless that is 0.
    pub fn resume(&mut self, tracee: Tracee, pace: Pace, signal: c_int) -> io::Result<()> {
        let Some(task) = self.tasks.get_mut(&tracee) else { return tracee.resume(pace, signal) };
        task.pace = pace;
        let is_watched = task.trap_action.is_watching() || self.leak_check.is_watching(tracee);
        let needs_syscalls = task.restart.is_under_way() || (is_watched && pace == Pace::Free);
        self.leak_check.resume(tracee, if needs_syscalls { Pace::ToSyscall } else { pace }, signal)
    }

    /// Answers a stop so that the thread goes on as it would untraced.
    pub fn pass_on(&mut self, tracee: Tracee, event: Event) {
        let pace = self.tasks.get(&tracee).map_or(Pace::Free, |task| task.pace);
        _ = match event {
            Event::Handled | Event::Ended(_) => Ok(()),
            Event::Suspended => tracee.listen(),
            Event::Internal { signal } => self.resume(tracee, pace, signal),
            Event::Signal(signal) => self.resume(tracee, Pace::Free, signal),
            _ => self.resume(tracee, Pace::Free, 0),
        };
    }

    /// Call it after a trap of ours, when no step is left to do. If the thread had SIGTRAP blocked
    /// or ignored, the kernel has unblocked it and removed its handler.
    pub fn undo_trap(&mut self, tracee: Tracee) {
        _ = self.task(tracee).trap_action.restore(tracee);
    }

    /// From now on no system call is changed, and those that were are brought to an end.
    ///
    /// The kernel lets all threads go when ours ends. Detaching them would wake those that wait.
    pub fn let_go(&mut self) {
        self.is_letting_go = true;
        for (tracee, _) in self.tasks.iter().filter(|(_, task)| task.restart.has_changed_call()) {
            _ = tracee.interrupt();
        }
    }

    /// Whether every thread could go on without us.
    pub fn is_settled(&self) -> bool {
        self.postponed.is_empty()
            && !self.leak_check.is_under_way()
            && !self.tasks.values().any(|task| task.restart.has_changed_call())
    }
}

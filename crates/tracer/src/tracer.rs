//! The table of traced threads, and their events that wait to be handled.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io;
use std::rc::Rc;

use anyhow::{Context, Result};
use arcprof_linux::launch::HeldChild;
use arcprof_linux::ptrace::{self, Event, Exit, Follow, Pace, Tracee, seize_process};
use rustc_hash::FxHashMap;

use crate::leak_check::LeakCheck;
use crate::restart::SyscallRestart;
use crate::space::AddressSpace;
use crate::trap_action::TrapAction;
use crate::wait_clock::WaitClock;

#[derive(Default)]
pub(crate) struct Task {
    pub pid: u32,
    /// `None` until the command has been executed, or if its memory is closed to us.
    pub space: Option<Rc<AddressSpace>>,
    /// As it was last resumed, apart from the stops that hide tracing.
    pub pace: Pace,
    /// The system call that it last entered at that pace.
    pub syscall: i64,
    pub restart: SyscallRestart,
    pub trap_action: TrapAction,
    /// `stop_all` keeps it stopped.
    pub is_held: bool,
    /// It is detached at the end of the first stop from which it can go on without us.
    pub is_released: bool,
}

/// All calls must come from the thread that made it, whose blocking calls may fail with EINTR.
/// The kernel lets the traced threads go when that one ends.
pub struct Tracer {
    pub(crate) follow: Follow,
    pub(crate) tasks: FxHashMap<Tracee, Task>,
    /// The command, or else the first process that was seized.
    pub(crate) root: Option<Tracee>,
    pub(crate) root_exit: Option<Exit>,
    /// See `set_root`.
    spares_root: bool,
    /// Reaped, but not yet handled.
    pub(crate) queue: VecDeque<(Tracee, Event)>,
    /// New threads that stopped before their creators told of them.
    pub(crate) unannounced: FxHashMap<Tracee, Event>,
    pub(crate) clock: WaitClock,
    pub(crate) leak_check: LeakCheck,
    /// The process whose threads `stop_all` keeps stopped.
    pub(crate) held_process: Option<u32>,
    /// After `let_go`: the threads that may have hit a breakpoint and not told us.
    pub(crate) unsettled: Option<Vec<Tracee>>,
}

impl Tracer {
    pub fn new(follow: Follow) -> Result<Self> {
        Ok(Self {
            follow,
            tasks: FxHashMap::default(),
            root: None,
            root_exit: None,
            spares_root: false,
            queue: VecDeque::new(),
            unannounced: FxHashMap::default(),
            clock: WaitClock::start()?,
            leak_check: LeakCheck::default(),
            held_process: None,
            unsettled: None,
        })
    }

    /// Follows a command and lets it start. The client first hears of it at its `execve`.
    pub fn launch(&mut self, child: HeldChild) -> Result<()> {
        let thread = Tracee::from(child.pid());
        seize_process(thread.0, self.follow)
            .with_context(|| format!("cannot trace {}", child.program().display()))?;
        self.root = Some(thread);
        self.add_task(thread, Task { pid: thread.0, ..Task::default() });
        child.release().map(drop)
    }

    /// For a tracer that may never seize our child, or only for a while. If it `is_shared` with
    /// another thread of ours that may trace it, its events are left alone unless we do.
    pub fn set_root(&mut self, child: u32, is_shared: bool) {
        (self.root, self.spares_root) = (Some(Tracee(child)), is_shared);
    }

    /// For a client that has no further use for the thread, which must be stopped or about to stop.
    pub fn release(&mut self, thread: Tracee) {
        self.tasks.entry(thread).and_modify(|task| task.is_released = true);
    }

    /// One of the threads of the process, if it is traced.
    pub fn thread_of(&self, pid: u32) -> Option<Tracee> {
        let threads = self.tasks.iter().filter(|(_, task)| task.pid == pid);
        threads.map(|(&thread, _)| thread).find(|thread| !arcprof_linux::procfs::is_dead(thread.0))
    }

    /// How the first process has ended, once it has.
    pub fn root_exit(&self) -> Option<Exit> {
        self.root_exit
    }

    pub fn follow(&self) -> Follow {
        self.follow
    }

    pub fn threads(&self) -> impl Iterator<Item = Tracee> {
        self.tasks.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// The id of the thread's process.
    pub fn pid_of(&self, thread: Tracee) -> u32 {
        self.tasks.get(&thread).map_or(thread.0, |task| task.pid)
    }

    /// `None` if its memory is closed to us.
    pub fn space_of(&self, thread: Tracee) -> Option<&Rc<AddressSpace>> {
        self.tasks.get(&thread)?.space.as_ref()
    }

    pub fn shares_space(&self, one: Tracee, other: Tracee) -> bool {
        self.space_of(one).zip(self.space_of(other)).is_some_and(|(a, b)| Rc::ptr_eq(a, b))
    }

    pub(crate) fn add_task(&mut self, thread: Tracee, task: Task) {
        self.clock.watch(thread);
        self.leak_check.adopt(thread);
        self.tasks.insert(thread, task);
    }

    pub(crate) fn remove_task(&mut self, thread: Tracee) {
        self.clock.forget(thread);
        self.leak_check.forget(thread);
        self.tasks.remove(&thread);
    }

    pub(crate) fn enqueue(&mut self, (thread, event): (Tracee, Event)) {
        if event == Event::Executed {
            // Such a stop was of the main thread whose id this one has taken.
            self.queue.retain(|(earlier, _)| *earlier != thread);
        }
        self.queue.push_back((thread, event));
    }

    /// Takes the events that there are already, for `handle_reaped`.
    pub fn reap_all(&mut self) {
        let wants_cpu_time = !self.follow.sets_traps;
        let reap = |which| ptrace::reap(which, libc::WNOHANG, wants_cpu_time).ok().flatten();
        let is_free = |root: &Tracee| self.spares_root && !self.tasks.contains_key(root);
        let Some(free) = self.root.filter(is_free) else {
            return std::iter::from_fn(|| reap(None)).for_each(|report| self.enqueue(report));
        };
        // Its end is its parent's to reap, and its stops belong to another thread of ours.
        while let Some(next) = ptrace::next_to_report() {
            let Some(report) = (next != free).then(|| reap(Some(next))).flatten() else {
                let reports = Vec::from_iter(self.threads().filter_map(|it| reap(Some(it))));
                return reports.into_iter().for_each(|report| self.enqueue(report));
            };
            self.enqueue(report);
        }
    }

    /// Waits for a thread's next event, which stays to be handled. So do those of the others, since
    /// a main thread's end is told only after theirs.
    pub fn peek_event(&mut self, thread: Tracee) -> io::Result<Event> {
        let mut found = self.queue.iter().copied().find(|(from, _)| *from == thread);
        loop {
            if let Some((_, event)) = found {
                return Ok(event);
            }
            let next = ptrace::wait(None)?;
            self.enqueue(next);
            found = Some(next).filter(|(from, _)| *from == thread);
        }
    }

    /// Runs one instruction or a few, and waits for what comes of it. Any other event than a signal or
    /// a wake-up stays to be handled, and is an error here.
    pub(crate) fn run_briefly(
        &mut self,
        thread: Tracee,
        pace: Pace,
        signal: c_int,
    ) -> io::Result<Event> {
        thread.resume(pace, signal)?;
        let event = self.peek_event(thread)?;
        if !matches!(event, Event::Signal(_) | Event::Woken | Event::Suspended) {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        self.queue.retain(|(from, _)| *from != thread);
        Ok(event)
    }

    /// Call it after a trap of the client's own, when no step is left to do. If the thread had
    /// SIGTRAP blocked or ignored, the kernel has unblocked it and removed its handler.
    pub fn undo_trap(&mut self, thread: Tracee) {
        if let Some(task) = self.tasks.get_mut(&thread)
            && let Err(cause) = task.trap_action.restore(thread, self.follow)
        {
            log::debug!("thread {thread}'s handling of SIGTRAP is left as it is: {cause:#}");
        }
    }

    pub(crate) fn resume(&mut self, thread: Tracee, pace: Pace, signal: c_int) -> io::Result<()> {
        let Some(task) = self.tasks.get_mut(&thread) else { return thread.resume(pace, signal) };
        task.pace = pace;
        let is_watched = task.trap_action.is_watching()
            || task.restart.is_watching()
            || self.leak_check.is_watching(thread);
        let needs_syscalls = task.restart.is_under_way() || (is_watched && pace == Pace::Free);
        self.leak_check.resume(thread, if needs_syscalls { Pace::ToSyscall } else { pace }, signal)
    }
}

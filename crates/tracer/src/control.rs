//! Stopping all threads of a process, and leaving the program as it was found.

use anyhow::Result;
use arcprof_linux::procfs;
use arcprof_linux::ptrace::{Pace, Tracee};

use crate::arch::reenter_syscall;
use crate::client::Client;
use crate::tracer::Tracer;

impl Tracer {
    /// Returns whether the thread is going to stop. A call that an interrupt would undo ends first.
    pub fn ask_to_stop(&self, thread: Tracee) -> bool {
        self.tasks.get(&thread).is_some_and(|task| task.restart.needs_quiet())
            || thread.interrupt().is_ok()
    }

    /// Returns the threads of the process, each stopped where a system call can be injected.
    pub fn stop_all(&mut self, pid: u32, client: &mut dyn Client) -> Result<Vec<Tracee>> {
        let threads = |tracer: &Self, is_held| -> Vec<Tracee> {
            let those =
                tracer.tasks.iter().filter(|(_, it)| it.pid == pid && it.is_held == is_held);
            those.map(|(&thread, _)| thread).collect()
        };
        self.held_process = Some(pid);
        threads(self, false).into_iter().for_each(|thread| _ = thread.interrupt());
        while threads(self, false).iter().any(|thread| !procfs::is_dead(thread.0)) {
            self.wait(client)?;
        }
        Ok(threads(self, true))
    }

    /// Each thread stops once more, which lets the kernel restart its call or suspend it again.
    pub fn resume_all(&mut self) {
        self.held_process = None;
        for (thread, task) in self.tasks.iter_mut().filter(|(_, task)| task.is_held) {
            task.is_held = false;
            if task.pace == Pace::Free && !task.restart.is_under_way() {
                _ = reenter_syscall(*thread);
            }
            _ = thread.interrupt().and_then(|()| thread.resume(task.pace, 0));
        }
    }

    /// Removes the breakpoints. From now on no system call is changed, and those that were are
    /// brought to an end. Threads are not detached, since that would wake those that wait.
    pub fn let_go(&mut self) {
        self.resume_all();
        let mut unsettled = Vec::new();
        for (&thread, task) in &self.tasks {
            let space = task.space.as_ref().filter(|space| !space.breakpoints.is_empty());
            let had_breakpoints = space.map(|space| space.breakpoints.restore_code()).is_some();
            if had_breakpoints && is_awake(&thread) && thread.interrupt().is_ok() {
                unsettled.push(thread);
            } else if task.restart.has_changed_thread() {
                _ = thread.interrupt();
            }
        }
        self.unsettled = Some(unsettled);
    }

    /// After `let_go`: whether every thread could go on without us.
    pub fn is_settled(&self) -> bool {
        self.queue.is_empty()
            && !self.leak_check.is_under_way()
            && !self.tasks.values().any(|task| task.restart.has_changed_thread())
            && !self.unsettled.iter().flatten().any(is_awake)
    }

    /// Returns once our thread may end. Until it does, the program's threads still stop for us.
    pub fn detach(&mut self, client: &mut dyn Client) {
        self.let_go();
        while !self.is_settled() && !self.is_empty() {
            _ = self.wait(client);
        }
    }
}

/// A thread that sleeps has told us of its last trap, and must not be woken.
fn is_awake(thread: &Tracee) -> bool {
    thread.status().is_ok_and(|it| !it.is_dead() && it.state() != Some('S'))
}

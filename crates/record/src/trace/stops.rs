//! Answers each stop of a traced thread so that the program goes on as it would untraced.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use super::sampling::Context;
use super::{Tracer, requests};
use crate::Collector;
use crate::launch::gains_privileges;
use crate::program::{Change, Program};

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// Because we asked, or the thread is new, or was continued.
    Interrupted,
    /// By SIGSTOP or the like.
    JobControl,
    /// Before this signal is delivered.
    Signal(i32),
    /// On the way into or out of a system call.
    Syscall,
    Executed,
    Exiting,
    /// It has started a thread or a process, which reports by itself.
    Forked,
}

impl Stop {
    fn of(change: Change) -> Option<Self> {
        let signal = change.status.stopped_signal()?;
        Some(match change.status.into_raw() >> 16 {
            0 if signal == libc::SIGTRAP | 0x80 => Self::Syscall,
            0 => Self::Signal(signal),
            libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => Self::Interrupted,
            libc::PTRACE_EVENT_STOP => Self::JobControl,
            libc::PTRACE_EVENT_EXEC => Self::Executed,
            libc::PTRACE_EVENT_EXIT => Self::Exiting,
            _ => Self::Forked,
        })
    }
}

impl Tracer {
    /// There is no collector once the recording is over.
    pub(super) fn handle(
        &mut self,
        change: Change,
        mut collector: Option<&mut Collector>,
        program: &mut Program,
    ) {
        let tid = change.tid;
        let Some(stop) = Stop::of(change) else {
            if let (Some(task), Some(collector)) = (self.retire(tid), collector) {
                collector.exited(task);
            }
            return program.ended(change);
        };
        if let Some(collector) = collector.as_deref_mut() {
            if stop == Stop::Executed {
                self.executed(tid, collector);
            }
            if !self.threads.contains_key(&tid) {
                self.adopt(tid, collector);
            }
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return resume(tid, stop, false) };
        let process = self.processes.get_mut(&thread.task.pid);
        let (period_ns, waits) = (self.period_ns, self.samples_waits);
        let mut context =
            process.zip(collector).zip(self.origin_ns).map(|((process, collector), origin_ns)| {
                Context { process, collector, origin_ns, period_ns, waits }
            });

        thread.is_suspended = stop == Stop::JobControl;
        let sample = thread.stopped(context.as_mut());
        if stop == Stop::Exiting {
            thread.update_times();
            if let Some(context) = &mut context {
                context.process.before_exit(thread.task, context.collector);
            }
        }
        thread.mender.mend(tid, stop, self.origin_ns.is_some());
        resume(tid, stop, thread.mender.is_busy());
        if let (Some((stack, weight)), Some(context)) = (sample, &mut context) {
            thread.emit_running(&stack, weight, context);
        }
    }

    /// Forgets the old program. Its other threads have ended, and this one has the process's id now.
    fn executed(&mut self, pid: u32, collector: &mut Collector) {
        if let Some(thread) =
            self.threads.get_mut(&pid).filter(|_| requests::former_tid(pid) == Some(pid))
        {
            thread.update_times();
        }
        let old = self.threads.values().map(|thread| thread.task).filter(|task| task.pid == pid);
        old.collect::<Vec<_>>().into_iter().for_each(|task| _ = self.retire(task.tid));

        let link = format!("/proc/{pid}/exe");
        if !nix::unistd::geteuid().is_root() && gains_privileges(Path::new(&link)) {
            collector.run.warn(format!(
                "{} ran without its privileges, as any setuid program does that is started under ptrace; record as root.",
                std::fs::read_link(link).unwrap_or_default().display()
            ));
        }
    }
}

fn resume(tid: u32, stop: Stop, until_syscall: bool) {
    match stop {
        Stop::JobControl => requests::listen(tid),
        Stop::Signal(signal) => requests::resume(tid, signal, until_syscall),
        _ => requests::resume(tid, 0, until_syscall),
    }
}

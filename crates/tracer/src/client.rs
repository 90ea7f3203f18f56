//! What the tracer tells the engine that uses it.

use std::ffi::c_int;
use std::process::ExitStatus;

use anyhow::Result;
use arcprof_collect::images::Images;
use arcprof_linux::ptrace::{Event, Pace, Tracee};

use crate::space::Change;
use crate::tracer::Tracer;

/// The hooks are called in this order. None of them resumes a thread or reaps an event, so that
/// several clients can be made into one. An error from a thread that was just killed is dropped.
#[expect(unused_variables, reason = "the names document the hooks")]
pub trait Client {
    /// Where mapped files are opened. Without it, modules are not followed.
    fn images(&mut self) -> Option<&mut Images> {
        None
    }

    fn thread_ended(&mut self, thread: Tracee, end: End) -> Result<()> {
        Ok(())
    }

    fn thread_started(&mut self, tracer: &mut Tracer, thread: Tracee, from: Origin) -> Result<()> {
        Ok(())
    }

    /// Any stop, with the registers as the kernel left them.
    fn observe(&mut self, thread: Tracee, event: Event) {}

    /// The thread is stepped past the breakpoint afterwards, unless this removes it.
    fn breakpoint(
        &mut self,
        tracer: &Tracer,
        thread: Tracee,
        registers: &libc::user_regs_struct,
    ) -> Result<()> {
        Ok(())
    }

    /// The thread's address space shows the change already.
    fn modules_changed(&mut self, tracer: &Tracer, thread: Tracee, change: &Change) -> Result<()> {
        Ok(())
    }

    /// Chooses how the thread goes on. Stops that only hide tracing from the program are left out.
    fn stopped(&mut self, tracer: &mut Tracer, thread: Tracee, stop: Stop) -> Result<Resume> {
        Ok(Resume::as_untraced(stop))
    }

    /// For work that need not keep the thread waiting.
    fn resumed(&mut self, thread: Tracee) {}
}

impl Client for () {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It was there before us, and runs.
    Seized,
    /// It has run nothing yet, but may not have come to its first stop.
    Spawned { parent: Tracee },
    /// It is at the end of `execve`. The program's first modules are told next.
    Executed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(ExitStatus),
    /// It is a main thread, and starts again in a new program.
    Executed,
    /// Another thread than the main one has called `execve`, which ends the ids of both.
    Superseded,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Executed,
    SyscallEntry,
    SyscallExit {
        number: i64,
        result: i64,
    },
    /// Before this signal is delivered.
    Signal(c_int),
    /// After the `breakpoint` hook.
    Breakpoint,
    /// It has made a thread or a process, and is still inside that system call.
    Spawned,
    /// It is new, or was asked to stop, or its suspension is over.
    Woken,
    Exiting,
}

#[derive(Clone, Copy)]
pub struct Resume {
    pub pace: Pace,
    /// To be delivered, unless it is 0.
    pub signal: c_int,
}

impl Resume {
    pub fn as_untraced(stop: Stop) -> Self {
        Self { pace: Pace::Free, signal: if let Stop::Signal(signal) = stop { signal } else { 0 } }
    }
}

//! What the two engines have in common.

use std::ffi::c_int;
use std::io::Write;

use anyhow::Result;
use arcprof_linux::ptrace::Tracee;
use arcprof_tracer::Tracer;

use crate::catalog::Catalog;
use crate::space::AddressSpace;
use crate::tally::{Tally, ThreadIndex};

/// Why a thread has stopped.
#[derive(Clone, Copy)]
pub enum Stop {
    /// It is about to run a program's first instruction.
    Executed,
    /// It has just been made by another thread.
    Started,
    SyscallEntry,
    SyscallExit {
        number: i64,
        result: i64,
    },
    Signal(c_int),
    /// It has made a thread or a process, and is still inside that system call.
    Spawned,
    /// It was suspended, and goes on as before.
    Woken,
}

pub struct Context<'a> {
    pub tracer: Tracer,
    pub catalog: Catalog,
    pub tally: Tally,
    pub trace: Option<&'a mut dyn Write>,
}

/// Counts in one address space.
pub trait Counter {
    fn space(&self) -> &AddressSpace;

    /// The counter for a copy of the address space, without its threads.
    fn fork(&self, child: Tracee) -> Result<Box<dyn Counter>>;

    fn add_thread(&mut self, tracee: Tracee, index: ThreadIndex) -> Result<()>;

    /// Deals with a stop, and resumes the thread.
    fn handle(&mut self, tracee: Tracee, stop: Stop, context: &mut Context) -> Result<()>;

    /// Moves the thread's counts to the tally. It may be stopped, or gone already.
    fn remove_thread(&mut self, tracee: Tracee, tally: &mut Tally) -> Result<()>;

    /// The instructions of a thread that have not reached the tally yet.
    fn uncollected(&self, _: Tracee) -> u64 {
        0
    }
}

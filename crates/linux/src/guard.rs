//! Protects a program that has our breakpoints in it from a SIGKILL that is meant for us.
//!
//! A breakpoint that nobody answers kills its process. So the work is done in a child, the worker,
//! which outlives us. The process that the user started only passes on signals and waits.

use std::ffi::OsString;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setsid};

use crate::launch::HeldChild;
use crate::signals;

static GUARD: OnceLock<Pid> = OnceLock::new();

/// Returns in the worker. The command stays our own child, in our process group, as does the worker.
pub fn hold_command(command: &[OsString]) -> Result<HeldChild> {
    let child = HeldChild::traceable_by_sibling(command)?;
    // Its id may be another process's by the time of an error.
    let child = ManuallyDrop::new(child);
    start_worker(Some(child.pid())).map(|()| ManuallyDrop::into_inner(child))
}

/// Returns in the worker. It has a session of its own, since our group may be killed without the
/// program's, and takes our death as a request to end.
pub fn before_attaching() -> Result<()> {
    start_worker(None)?;
    setsid()?;
    Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
}

/// In the worker: whether the process that the user started has been killed.
pub fn is_abandoned() -> bool {
    GUARD.get().is_some_and(|&guard| guard != getppid())
}

/// No other thread may have been started.
fn start_worker(command: Option<Pid>) -> Result<()> {
    signals::catch_endings(command);
    GUARD.get_or_init(getpid);
    // SAFETY: there is no other thread, whose locks the child would find taken.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start a process")? else {
        signals::leave_forwarding_to_parent();
        return Ok(());
    };
    signals::forward_to_worker(child);
    loop {
        match wait() {
            // The outputs are the worker's, so nothing is dropped or flushed here.
            Ok(WaitStatus::Exited(pid, code)) if pid == child => std::process::exit(code),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => {
                bail!("the tracing process was killed by {signal}")
            }
            Ok(status) if status.pid() == command => signals::forget_child(),
            // `nix` cannot name a real-time signal that has ended the command.
            Err(Errno::EINVAL) => signals::forget_child(),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

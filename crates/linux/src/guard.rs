//! Protects a program that has our breakpoints in it from a SIGKILL that is meant for us.
//!
//! A breakpoint that nobody answers kills its process. So the work is done in a child, the worker,
//! which outlives us. The process that the user started only passes on signals and waits.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use anyhow::{Context, Error, Result, anyhow};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setsid};

use crate::launch::HeldChild;
use crate::signals;

static GUARD: OnceLock<Pid> = OnceLock::new();

/// Returns in the worker. The command is the worker's child, since Yama lets only ancestors trace a
/// process. Both stay in our process group.
pub fn hold_command(command: &[OsString]) -> Result<HeldChild> {
    let (mut to_worker, mut to_guard) = UnixStream::pair()?;
    let Some(worker) = start_worker()? else {
        drop(to_worker);
        let child = HeldChild::new(command, &[])?;
        signals::catch_endings(None);
        to_guard.write_all(&child.pid().as_raw().to_ne_bytes())?;
        to_guard.read_exact(&mut [0])?;
        signals::close_with_child(to_guard.into());
        return Ok(child);
    };
    drop(to_guard);
    let mut pid = [0; 4];
    let has_started = to_worker.read_exact(&mut pid).is_ok();
    signals::catch_endings(has_started.then(|| Pid::from_raw(i32::from_ne_bytes(pid))));
    signals::forward_to_worker(worker);
    _ = to_worker.write_all(&[0]).and_then(|()| to_worker.read_to_end(&mut Vec::new()));
    signals::forget_child();
    Err(end_with(worker))
}

/// Returns in the worker. It has a session of its own, since our group may be killed without the
/// program's, and takes our death as a request to end.
pub fn before_attaching() -> Result<()> {
    signals::catch_endings(None);
    if let Some(worker) = start_worker()? {
        signals::forward_to_worker(worker);
        return Err(end_with(worker));
    }
    setsid()?;
    Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
}

/// In the worker: whether the process that the user started has been killed.
pub fn is_abandoned() -> bool {
    GUARD.get().is_some_and(|&guard| guard != getppid())
}

/// `None` in the worker. No other thread may have been started.
fn start_worker() -> Result<Option<Pid>> {
    GUARD.get_or_init(getpid);
    // SAFETY: there is no other thread, whose locks the child would find taken.
    match unsafe { fork() }.context("cannot start a process")? {
        ForkResult::Parent { child } => Ok(Some(child)),
        ForkResult::Child => Ok(None),
    }
}

/// Returns only if the worker has not ended by itself.
fn end_with(worker: Pid) -> Error {
    loop {
        match waitpid(worker, None) {
            // The outputs are the worker's, so nothing is dropped or flushed here.
            Ok(WaitStatus::Exited(_, code)) => std::process::exit(code),
            Ok(WaitStatus::Signaled(_, signal, _)) => {
                return anyhow!("the tracing process was killed by {signal}");
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return error.into(),
        }
    }
}

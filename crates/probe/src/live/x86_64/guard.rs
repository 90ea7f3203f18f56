//! Protects a process that was attached to from a SIGKILL that is meant for us.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use arcprof_linux::signals;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, getpid, getppid, setsid};

/// A breakpoint that nobody answers kills its process. So the work is done in a child that has a
/// session of its own, and takes our death as a request to detach.
///
/// Returns `None` in the child, and the child's exit status in the parent.
pub fn work_in_child() -> Result<Option<u8>> {
    signals::catch_endings(None);
    let parent = getpid();
    // SAFETY: no other thread has been started.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start a process")? else {
        setsid()?;
        nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
        return Ok((getppid() != parent).then_some(1));
    };
    let mut was_told = false;
    loop {
        match waitpid(child, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, code) => return Ok(Some(code as u8)),
            WaitStatus::Signaled(_, signal, _) => {
                bail!("the probing process was killed by {signal}")
            }
            _ if !was_told && signals::received().is_some() => {
                was_told = kill(child, Signal::SIGTERM).is_ok()
            }
            _ => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

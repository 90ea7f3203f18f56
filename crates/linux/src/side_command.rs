//! A command that runs untraced beside our work.
//!
//! It is the child of a thread of its own, since a thread that traces reaps all its children.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::launch::HeldChild;
use crate::signals;

#[derive(Clone, Copy)]
pub struct Finished {
    pub status: ExitStatus,
    /// With that of the descendants that were waited for.
    pub usage: libc::rusage,
    pub at: Instant,
}

/// If it is dropped before `release`, the command never runs.
pub struct SideCommand {
    pid: Pid,
    gate: Sender<Sender<Result<Pid>>>,
    end: Receiver<Finished>,
    finished: Option<Finished>,
}

const THREAD_FAILED: &str = "the thread that runs the command has failed";

impl SideCommand {
    pub fn hold(command: &[OsString]) -> Result<Self> {
        let (holding, held) = mpsc::channel();
        let (gate, opened) = mpsc::channel::<Sender<_>>();
        let (ending, end) = mpsc::channel();
        let command = command.to_vec();
        let run = move || {
            let child = match HeldChild::new(&command, &[]) {
                Ok(child) => child,
                Err(error) => return drop(holding.send(Err(error))),
            };
            let pid = child.pid();
            _ = holding.send(Ok(pid));
            let Ok(releasing) = opened.recv() else { return };
            _ = releasing.send(child.release());
            _ = ending.send(wait_for(pid));
        };
        std::thread::Builder::new().spawn(run).context("cannot start a thread")?;
        Ok(Self { pid: held.recv().context(THREAD_FAILED)??, gate, end, finished: None })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Returns once its `exec` has succeeded.
    pub fn release(&self) -> Result<()> {
        let (releasing, released) = mpsc::channel();
        _ = self.gate.send(releasing);
        released.recv().context(THREAD_FAILED)?.map(drop)
    }

    /// Waits for its end, but no longer than this.
    pub fn wait(&mut self, longest: Duration) -> Option<Finished> {
        self.finished = self.finished.or_else(|| self.end.recv_timeout(longest).ok());
        self.finished
    }

    /// As of the last `wait`.
    pub fn finished(&self) -> Option<Finished> {
        self.finished
    }

    /// Asks it to end, and tells whether it still ran.
    pub fn terminate(&mut self) -> bool {
        self.wait(Duration::ZERO).is_none() && kill(self.pid, Signal::SIGTERM).is_ok()
    }
}

fn wait_for(pid: Pid) -> Finished {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and it and `status` outlive the calls.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        while libc::wait4(pid.as_raw(), &mut status, 0, &mut usage) < 0
            && Errno::last() == Errno::EINTR
        {}
        usage
    };
    let at = Instant::now();
    signals::forget_child();
    Finished { status: ExitStatus::from_raw(status), usage, at }
}

//! Leaves the target as it was found.

use std::ffi::c_int;

use anyhow::{Context, Result};
use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::thread;
use super::tracer::Tracer;

impl Tracer<'_> {
    /// Resumes a stopped thread, for good if we are detaching.
    pub fn go_on(&mut self, tid: Pid, signal: c_int) {
        // A thread that has hit a breakpoint may stop for our interrupt first. Its SIGTRAP must
        // come to us, or it would die of it.
        if !self.is_detaching || has_pending_trap(tid) {
            return thread::resume(libc::PTRACE_CONT, tid, signal);
        }
        thread::resume(libc::PTRACE_DETACH, tid, signal);
        self.tasks.remove(&tid);
    }

    /// Removes every probe. Returns the command's status, and whether all hits were written.
    pub fn finish(&mut self) -> (u8, Result<()>) {
        let is_running = !self.is_attached()
            && self.root_status.is_none()
            && self.tasks.contains_key(&self.root);
        if is_running && !self.has_started {
            _ = kill(self.root, Signal::SIGKILL);
        }
        if self.root_status.is_some() && self.tasks.keys().any(|tid| !thread::is_dead(*tid)) {
            (self.warn)("the process has ended; children that outlive it are no longer probed");
        }
        self.detach();
        if let Some(uprobes) = self.uprobes.take() {
            uprobes.close(&self.catalog, &mut self.hits);
        }
        if self.catalog.is_complete() && self.has_started || !self.hits.tallies.is_empty() {
            self.hits.printer.flush();
        }
        while is_running && self.root_status.is_none() {
            let Some((tid, stop)) = thread::wait(true) else { break };
            _ = self.handle(tid, stop);
        }
        let status = self.root_status.filter(|_| !self.is_attached()).unwrap_or(0);
        (
            status,
            self.hits.printer.error.take().map_or(Ok(()), Err).context("cannot write the hits"),
        )
    }

    fn detach(&mut self) {
        self.is_detaching = true;
        for (&tid, task) in &self.tasks {
            task.space.iter().for_each(|space| space.borrow().restore());
            _ = ptrace::interrupt(tid);
        }
        while !self.tasks.is_empty() {
            match self.postponed.pop_front().or_else(|| thread::wait(false)) {
                Some((tid, stop)) => _ = self.handle(tid, stop),
                None => {
                    // A main thread that others have outlived never stops.
                    self.tasks.retain(|tid, _| !thread::is_dead(*tid));
                    self.sleep();
                }
            }
        }
    }
}

fn has_pending_trap(tid: Pid) -> bool {
    let has_trap = |field| {
        let signals =
            thread::status(tid, field).and_then(|bits| u64::from_str_radix(&bits, 16).ok());
        signals.is_some_and(|bits| bits >> (libc::SIGTRAP - 1) & 1 == 1)
    };
    has_trap("SigPnd") && !has_trap("SigBlk")
}

//! Leaves the target as it was found.

use std::ffi::c_int;

use anyhow::{Context, Result};
use arcprof_record::launch::exit_code;
use arcprof_record::procfs;
use arcprof_record::ptrace::{self, Pace, Tracee, signal_bit};

use super::tracer::Tracer;

impl Tracer<'_> {
    /// Resumes a stopped thread, for good if we are detaching.
    pub fn go_on(&mut self, tid: Tracee, signal: c_int) {
        // A thread that has hit a breakpoint may stop for our interrupt first. Its SIGTRAP must
        // come to us, or it would die of it.
        if !self.is_detaching || has_pending_trap(tid) {
            _ = tid.resume(Pace::Free, signal);
            return;
        }
        _ = tid.detach(signal);
        self.tasks.remove(&tid);
    }

    /// Removes every probe. Returns the command's status, and whether all hits were written.
    pub fn finish(&mut self) -> (u8, Result<()>) {
        let is_running = !self.is_attached()
            && self.root_status.is_none()
            && self.tasks.contains_key(&self.root);
        if is_running && !self.has_started {
            self.root.send(libc::SIGKILL);
        }
        if self.root_status.is_some() && self.tasks.keys().any(|tid| !procfs::is_dead(tid.0)) {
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
            let Ok((tid, stop)) = ptrace::wait(None) else { break };
            _ = self.handle(tid, stop);
        }
        let status = self.root_status.filter(|_| !self.is_attached()).map_or(0, exit_code);
        (status, self.hits.printer.error.take().map_or(Ok(()), Err).context("some hits are lost"))
    }

    fn detach(&mut self) {
        self.is_detaching = true;
        for (&tid, task) in &self.tasks {
            task.space.iter().for_each(|space| space.borrow().restore());
            _ = tid.interrupt();
        }
        while !self.tasks.is_empty() {
            match self.postponed.pop_front().or_else(ptrace::poll) {
                Some((tid, stop)) => _ = self.handle(tid, stop),
                None => {
                    // A main thread that others have outlived never stops.
                    self.tasks.retain(|tid, _| !procfs::is_dead(tid.0));
                    self.sleep();
                }
            }
        }
    }
}

fn has_pending_trap(tid: Tracee) -> bool {
    tid.status().is_ok_and(|it| {
        it.signals("SigPnd") & !it.signals("SigBlk") & signal_bit(libc::SIGTRAP) != 0
    })
}

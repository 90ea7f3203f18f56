//! Leaves the target as it was found.

use anyhow::{Context, Result};
use arcprof_linux::launch::exit_code;
use arcprof_linux::procfs;
use arcprof_linux::ptrace::{Tracee, signal_bit};

use super::tracer::Tracer;

impl Tracer<'_> {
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
            let Ok(next) = self.tracer.wait() else { break };
            _ = next.map(|(tid, stop)| self.handle(tid, stop));
        }
        let status = self.root_status.filter(|_| !self.is_attached()).map_or(0, exit_code);
        (status, self.hits.printer.error.take().map_or(Ok(()), Err).context("some hits are lost"))
    }

    /// Until we end, threads still stop for us.
    pub fn linger(&mut self) {
        match self.tracer.poll() {
            Some((tid, stop)) => _ = self.handle(tid, stop),
            None => self.sleep(),
        }
    }

    /// Returns once no thread can still die of a breakpoint.
    fn detach(&mut self) {
        self.is_detaching = true;
        self.tracer.let_go();
        self.tasks.values().flat_map(|task| &task.space).for_each(|it| it.borrow().restore());
        // A thread that sleeps has told us of its last trap, and must not be woken.
        let is_awake = |tid: &Tracee| {
            tid.status().is_ok_and(|it| !it.is_dead() && !it.field("State").starts_with('S'))
        };
        let mut awake: Vec<Tracee> = self.tasks.keys().copied().filter(is_awake).collect();
        awake.retain(|tid| tid.interrupt().is_ok());
        loop {
            if let Some((tid, stop)) = self.tracer.poll() {
                // A thread that has hit a breakpoint may stop for our interrupt first.
                let is_safe = !has_pending_trap(tid);
                awake.retain(|it| *it != tid || !is_safe);
                _ = self.handle(tid, stop);
            } else {
                awake.retain(is_awake);
                if !awake.is_empty() || !self.tracer.is_settled() {
                    self.sleep();
                    continue;
                }
            }
            if awake.is_empty() && self.tracer.is_settled() {
                return;
            }
        }
    }
}

fn has_pending_trap(tid: Tracee) -> bool {
    tid.status().is_ok_and(|it| {
        it.signals("SigPnd") & !it.signals("SigBlk") & signal_bit(libc::SIGTRAP) != 0
    })
}

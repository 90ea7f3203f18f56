//! Keeps the program's handling of SIGTRAP through our traps.
//!
//! If a thread meets a trap while the signal is blocked or ignored, the kernel unblocks it and resets
//! its action before we hear of it. So the action must be known beforehand: it is noted from a
//! program's first system calls, and asked for at each thread's first trap.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use arcprof_isa::native::syscall::scratch;
use arcprof_linux::ptrace::{Follow, Tracee, signal_bit};

use crate::inject::Injector;

/// Programs set their handlers as they start. Each call that is watched costs two stops.
const WATCHED_STOPS: u32 = 1000;
const TRAP: u64 = signal_bit(libc::SIGTRAP);
const DEFAULT: u64 = libc::SIG_DFL as u64;
const IGNORE: u64 = libc::SIG_IGN as u64;
/// A thread that blocks these has blocked everything.
const OTHER_FAULTS: u64 =
    signal_bit(libc::SIGILL) | signal_bit(libc::SIGFPE) | signal_bit(libc::SIGSYS);

#[derive(Clone, Default)]
struct Process {
    handler: Cell<u64>,
    stops_left: Cell<u32>,
    injector: Cell<Option<Injector>>,
    /// The seccomp filters under which the program has itself set the handler.
    harmless_filters: Cell<u64>,
}

#[derive(Default)]
pub struct TrapAction {
    process: Rc<Process>,
    has_trapped: bool,
}

impl TrapAction {
    pub fn after_exec(tracee: Tracee) -> Self {
        let new = Self::default();
        new.process.stops_left.set(WATCHED_STOPS);
        if tracee.status().is_ok_and(|status| status.signals("SigIgn") & TRAP != 0) {
            new.process.handler.set(IGNORE);
        }
        new
    }

    pub fn inherit(&self, is_shared: bool) -> Self {
        let copy = || Rc::new(Process::clone(&self.process));
        Self { process: if is_shared { self.process.clone() } else { copy() }, has_trapped: false }
    }

    /// Whether the thread must stop at its system calls.
    pub fn is_watching(&self) -> bool {
        self.process.stops_left.get() > 0
    }

    pub fn at_syscall(&self, tracee: Tracee) {
        self.process.stops_left.update(|left| left.saturating_sub(1));
        if let Some(call) = tracee.syscall()
            && let [signal, action, ..] = call.arguments()
            && (call.number(), signal as i32) == (libc::SYS_rt_sigaction, libc::SIGTRAP)
            // That is the result on the way in. By the way out, the old action may have replaced it.
            && call.result() == -i64::from(libc::ENOSYS)
            && let Ok([handler]) = tracee.read_words(action)
        {
            self.process.handler.set(handler);
            self.process.harmless_filters.set(tracee.status().map_or(0, |it| it.seccomp_filters()));
        }
    }

    pub fn restore(&mut self, tracee: Tracee, follow: Follow) -> Result<()> {
        let (mask, handler) = (tracee.blocked_signals()?, self.process.handler.get());
        let mut was_blocked = mask & OTHER_FAULTS == OTHER_FAULTS;
        let is_first = !std::mem::replace(&mut self.has_trapped, true);
        if is_first || handler != DEFAULT {
            let status = tracee.status()?;
            if (status.signals("SigCgt") | status.signals("SigIgn")) & TRAP != 0 {
                if is_first {
                    self.process.handler.set(self.exchange(tracee, follow, None)?);
                }
            } else if handler != DEFAULT {
                let is_alone = status.number("Threads") == Some(1);
                if handler == IGNORE || mask != 0 || self.is_watching() {
                    was_blocked |= handler != IGNORE && (mask != 0 || is_alone);
                    self.exchange(tracee, follow, Some(handler))?;
                } else if is_alone {
                    // The program has removed its handler itself.
                    self.process.handler.set(DEFAULT);
                }
            }
        }
        if was_blocked && mask & TRAP == 0 {
            tracee.block_signals(mask | TRAP)?;
        }
        Ok(())
    }

    /// Returns the handler, and sets a new one. The kernel has kept the rest of the action.
    fn exchange(&self, tracee: Tracee, follow: Follow, new: Option<u64>) -> Result<u64> {
        let new_injector = || Injector::new(tracee, follow);
        let mut injector = self.process.injector.get().map_or_else(new_injector, Ok)?;
        injector.harmless_filters =
            injector.harmless_filters.max(self.process.harmless_filters.get());
        self.process.injector.set(Some(injector));
        let place = scratch(&tracee.registers()?, 4);
        let saved: [u64; 4] = tracee.read_words(place)?;
        let sigaction = |new, old| {
            injector.call(tracee, libc::SYS_rt_sigaction, &[libc::SIGTRAP as u64, new, old, 8])
        };
        sigaction(0, place)??;
        let [old] = tracee.read_words(place)?;
        if let Some(new) = new {
            tracee.write_words(place, &[new])?;
            sigaction(place, 0)??;
        }
        tracee.write_words(place, &saved)?;
        Ok(old)
    }
}

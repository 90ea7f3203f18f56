//! Hides a stop from the system call that it interrupts.
//!
//! Our interrupts wake a thread, and so do signals that the program ignores, which an untraced thread
//! never sees. The kernel restarts most calls by itself, but some waits fail with EINTR and long
//! transfers return early. Such a call is made again, and followed to its end.

use std::ffi::c_int;
use std::time::Instant;

use arcprof_isa::native::syscall::Syscall;
use arcprof_linux::procfs::Status;
use arcprof_linux::ptrace::{Event, Follow, Tracee, signal_bit, will_restart};

use crate::arch::SyscallFinder;
use crate::wait_clock::{WaitClock, times_blocked};
use crate::{timeout, transfer};

const INTERRUPTED: i64 = -(libc::EINTR as i64);

#[derive(Default)]
pub struct SyscallRestart {
    call: Option<Restarted>,
    ended: Option<Ended>,
    finder: SyscallFinder,
    /// The thread's own mask, while we block the wake signal in it.
    own_mask: Option<u64>,
}

/// The call that was restarted last, which stops show until the thread is back in its own code.
struct Ended {
    call: Syscall,
    /// How often the thread had blocked when a stop last showed the call.
    times_blocked: Option<u64>,
}

impl Ended {
    /// `None` if the stop shows another call. A stop blocks a thread once, so one that has blocked
    /// more often has waited again.
    fn seen_again(self, tracee: Tracee, call: Syscall) -> Option<Self> {
        self.call.looks_like(&call).then_some(())?;
        let now = times_blocked(tracee);
        let has_waited = self.times_blocked.is_some_and(|before| now != Some(before + 1));
        (!has_waited).then_some(Self { times_blocked: now, ..self })
    }
}

struct Restarted {
    /// The program's own call, with what it would return now: EINTR, or the bytes moved so far.
    own: Syscall,
    /// When its timeout is over, and what it returns then.
    expiry: Option<(Instant, i64)>,
    has_entered: bool,
    /// The stop at the end of the program's own call was hidden, so the last one is shown.
    owes_exit: bool,
}

impl SyscallRestart {
    /// Whether the thread must stop at its system calls.
    pub fn is_under_way(&self) -> bool {
        self.call.is_some()
    }

    /// Whether it must do so when it runs freely, too.
    pub fn is_watching(&self) -> bool {
        self.finder.is_watching()
    }

    /// Whether the thread is in a call that only ends if we leave it alone.
    pub fn needs_quiet(&self) -> bool {
        self.call.as_ref().is_some_and(|call| timeout::starts_afresh(call.own.number()))
    }

    /// Whether something must be put back before the thread can go on without us.
    pub fn has_changed_thread(&self) -> bool {
        self.has_changed_call() || self.own_mask.is_some()
    }

    /// Whether the thread is in a call whose arguments and result are not the program's.
    fn has_changed_call(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.own.result() > 0)
    }

    /// Call it at every stop. Tells whether the stop is only part of a restart. Without
    /// `may_continue`, a transfer ends with what it has moved.
    pub fn hides(
        &mut self,
        tracee: Tracee,
        event: Event,
        clock: &WaitClock,
        follow: Follow,
        may_continue: bool,
    ) -> bool {
        let had_changed_call = self.has_changed_call();
        let is_hidden = match self.call.take() {
            Some(call) => Some(self.follow(tracee, event, call, may_continue)),
            None => self.begin(tracee, event, clock, may_continue).map(|()| true),
        };
        self.finder.note(tracee, event);
        let Some(is_hidden) = is_hidden else { return false };
        // Interrupts that came before the call is entered again could keep it from ever getting there.
        let waiting = self.call.as_ref().filter(|call| call.has_entered);
        clock.set_deadline(tracee, waiting.and_then(|call| Some(call.expiry?.0)));
        let is_quiet = waiting.is_some() && self.needs_quiet() && may_continue;
        self.hold_back(tracee, follow.wake_signal.filter(|_| is_quiet));
        if self.has_changed_call() != had_changed_call {
            // If we died now, the program would go on with a wrong count, and repeat data.
            let dies_with_us = follow.dies_with_us || !had_changed_call;
            _ = tracee.follow(Follow { dies_with_us, ..follow });
        }
        is_hidden
    }

    /// Blocks the signal until the next stop.
    fn hold_back(&mut self, tracee: Tracee, signal: Option<c_int>) {
        if let Some(mask) = self.own_mask.take() {
            _ = tracee.block_signals(mask);
        }
        self.own_mask = signal.and_then(|signal| {
            let mask = tracee.blocked_signals().ok()?;
            tracee.block_signals(mask | signal_bit(signal)).ok().map(|()| mask)
        });
    }

    fn begin(
        &mut self,
        tracee: Tracee,
        event: Event,
        clock: &WaitClock,
        may_continue: bool,
    ) -> Option<()> {
        let ended = self.ended.take();
        match event {
            // Steps and traps are many and interrupt no call, and SIGPIPE comes from the call itself.
            Event::Signal(libc::SIGTRAP | libc::SIGPIPE) => return None,
            Event::Signal(_) | Event::Woken | Event::Syscall => {}
            _ => return None,
        }
        let own = self.finder.find(tracee, event)?;
        let again = match own.result() {
            INTERRUPTED if timeout::is_repeatable(own.number()) => transfer::repeated(own),
            1.. if may_continue => {
                self.ended = ended.and_then(|ended| ended.seen_again(tracee, own));
                self.ended.is_none().then(|| transfer::rest(tracee, own))??
            }
            _ => return None,
        };
        let is_ours = match event {
            // An interrupt of ours leaves no trace once the thread has stopped for its call.
            Event::Syscall if own.result() == INTERRUPTED => true,
            // These return the same when their time is up, so only a signal is a sign of being cut short.
            Event::Syscall | Event::Woken if own.result() > 0 && timeout::is_wait(own.number()) => {
                false
            }
            // Another attempt would use up the error that has ended it.
            Event::Syscall if own.number() == libc::SYS_recvmmsg => false,
            Event::Syscall => is_blocking(tracee, own),
            _ => is_unseen(tracee, event),
        };
        is_ours.then_some(())?;
        let expiry = expiry(tracee, own, || clock.start_of_wait(tracee));
        tracee.repeat_syscall(again).ok()?;
        let owes_exit = event == Event::Syscall;
        self.call = Some(Restarted { own, expiry, has_entered: false, owes_exit });
        Some(())
    }

    fn follow(
        &mut self,
        tracee: Tracee,
        event: Event,
        mut call: Restarted,
        may_continue: bool,
    ) -> bool {
        let must_end = !may_continue && call.own.result() > 0;
        match event {
            Event::Syscall if !call.has_entered => {
                call.has_entered = true;
                if must_end {
                    _ = tracee.interrupt();
                }
            }
            Event::Syscall => match call.next_attempt(tracee, must_end) {
                Some(again) => _ = tracee.repeat_syscall(again),
                None => {
                    _ = tracee.finish_syscall(call.own);
                    self.ended = Some(Ended { call: call.own, times_blocked: None });
                    return !call.owes_exit;
                }
            },
            _ if is_unseen(tracee, event) && !(must_end && event == Event::Suspended) => {}
            _ => {
                _ = tracee.finish_syscall(call.own);
                return false;
            }
        }
        self.call = Some(call);
        true
    }
}

impl Restarted {
    /// Takes in the result of an attempt. `None` if that was the last.
    fn next_attempt(&mut self, tracee: Tracee, must_end: bool) -> Option<Syscall> {
        self.has_entered = false;
        let attempt = tracee.syscall()?;
        let (before, result) = (self.own.result(), attempt.result());
        let was_interrupted = result == INTERRUPTED || will_restart(result);
        let expired = self.expiry.filter(|(deadline, _)| *deadline <= Instant::now());
        self.own = self.own.with_result(match expired {
            _ if before > 0 => transfer::total(tracee, self.own, attempt),
            _ if !was_interrupted => result,
            Some((_, timed_out)) => timed_out,
            None => INTERRUPTED,
        });
        if result > 0 && transfer::renews_timeout(tracee, self.own) {
            self.expiry = expiry(tracee, self.own, Instant::now);
        }
        match self.own.result() {
            _ if expired.is_some() || must_end => None,
            INTERRUPTED => Some(transfer::repeated(self.own)),
            1.. if was_interrupted || result > 0 => transfer::rest(tracee, self.own),
            _ => None,
        }
    }
}

/// Whether none of the program's code runs because of this stop.
fn is_unseen(tracee: Tracee, event: Event) -> bool {
    match event {
        Event::Signal(signal) => !tracee.has_handler(signal).unwrap_or(true),
        _ => matches!(event, Event::Woken | Event::Suspended),
    }
}

fn expiry(tracee: Tracee, call: Syscall, start: impl Fn() -> Instant) -> Option<(Instant, i64)> {
    let (limit, result) = timeout::of(tracee, call)?;
    Some((start().checked_add(limit)?, result))
}

/// Other transfers are often short by nature, and need no second attempt.
fn is_blocking(tracee: Tracee, call: Syscall) -> bool {
    let text = std::fs::read(format!("/proc/{tracee}/fdinfo/{}", call.arguments()[0] as i32));
    let flags = |info: Status| i32::from_str_radix(info.field("flags"), 8).ok();
    let flags = Status::parse(&text.unwrap_or_default()).and_then(flags);
    flags.is_none_or(|flags| flags & libc::O_NONBLOCK == 0)
}

//! Tells which system call a stop has interrupted.
//!
//! The kernel forgets a call before it stops a thread for a signal or an interrupt, so the call is
//! told by the instruction before `pc`. A handler that returns there looks the same. So when one is
//! about to run at a call, the thread's system calls are watched until it has moved on.

use arcprof_isa::aarch64::instruction::SIZE;
use arcprof_isa::aarch64::syscall::Syscall;
use arcprof_linux::ptrace::{Event, Tracee};

/// A handler that makes more calls than half of this is taken to have left by `longjmp`.
const WATCHED_STOPS: u32 = 400;

#[derive(Default)]
pub struct SyscallFinder {
    handler: Option<Handler>,
}

struct Handler {
    /// Of the code that it has interrupted.
    sp: u64,
    has_returned: bool,
    /// Whether a call has come since a handler, this or another, last started or returned.
    has_called: bool,
    stops_left: u32,
}

impl SyscallFinder {
    pub fn find(&self, tracee: Tracee, event: Event) -> Option<Syscall> {
        match event {
            Event::Syscall => tracee.syscall(),
            _ if self.handler.as_ref().is_some_and(|handler| !handler.has_called) => None,
            _ => tracee.forgotten_syscall(),
        }
    }

    /// Call it at every stop, once the registers are those to go on with.
    pub fn note(&mut self, tracee: Tracee, event: Event) {
        match (event, &mut self.handler) {
            // Steps and traps are many, and interrupt no call.
            (Event::Signal(libc::SIGTRAP), _) => {}
            (Event::Signal(signal), handler) => {
                let Some(sp) = handled_at_syscall(tracee, signal) else { return };
                let outer = handler.as_ref().filter(|outer| !outer.has_returned);
                let sp = outer.map_or(sp, |outer| outer.sp);
                let stops_left = WATCHED_STOPS;
                *handler = Some(Handler { sp, has_returned: false, has_called: false, stops_left });
            }
            (Event::Syscall, Some(handler)) => {
                handler.stops_left -= 1;
                let is_entry = tracee.syscall_info().is_ok_and(|info| info.is_entry());
                if is_entry {
                    handler.has_called = true;
                } else if tracee.position().is_ok_and(|it| it.sp == handler.sp) {
                    (handler.has_returned, handler.has_called) = (true, false);
                } else if tracee.syscall_number().is_none() {
                    // `rt_sigreturn` has no number at its end.
                    handler.has_called = false;
                }
                if handler.stops_left == 0 || (is_entry && handler.has_returned) {
                    self.handler = None;
                }
            }
            _ => {}
        }
    }

    /// Whether the thread must stop at its system calls.
    pub fn is_watching(&self) -> bool {
        self.handler.is_some()
    }
}

/// The stack pointer, if the signal's handler will return to what may look like an interrupted call.
fn handled_at_syscall(tracee: Tracee, signal: i32) -> Option<u64> {
    let registers = tracee.registers().ok()?;
    let may_be_cut = may_be_cut_short(registers.regs[0] as i64);
    // The kernel has rewound a call that it may restart, and fails it only if a handler runs.
    let is_at_call = tracee.has_syscall_at(registers.pc)
        || (may_be_cut && tracee.has_syscall_at(registers.pc.wrapping_sub(SIZE)));
    (is_at_call && tracee.has_handler(signal).ok()?).then_some(registers.sp)
}

/// Whether a call with this result may be one that a stop has ended early.
pub fn may_be_cut_short(result: i64) -> bool {
    result > 0 || result == -i64::from(libc::EINTR)
}

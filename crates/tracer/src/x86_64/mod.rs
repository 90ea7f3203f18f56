//! What tracing needs to know of x86-64.

mod ignore_signal;
mod inject;
mod leak_check;
mod repeat_exec;
mod restart;
mod step_over;
mod timeout;
mod transfer;
mod trap_action;

pub use ignore_signal::ignore_signal;
pub use inject::{Injector, undisturbed};
pub(super) use leak_check::LeakCheck;
pub use repeat_exec::repeat_exec;
pub(super) use restart::SyscallRestart;
pub(super) use step_over::{hit_breakpoint, step_over};
pub(super) use trap_action::TrapAction;

/// Whether a process that has started untraced can be seized without its noticing.
pub fn can_join_unnoticed(pid: u32) -> bool {
    // LeakSanitizer's helper may be on its way to attach, which would then fail.
    !leak_check::checks_for_leaks(arcprof_linux::ptrace::Tracee(pid))
}

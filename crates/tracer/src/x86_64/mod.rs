//! What tracing needs to know of x86-64.

mod inject;
mod leak_check;
mod restart;
mod step_over;
mod timeout;
mod transfer;
mod trap_action;

pub use inject::{Injector, undisturbed};
pub(super) use leak_check::LeakCheck;
pub(super) use restart::SyscallRestart;
pub(super) use step_over::{hit_breakpoint, step_over};
pub(super) use trap_action::TrapAction;

//! What tracing needs to know of aarch64.

mod saved;
mod syscall_finder;

pub use saved::{STUB_WORDS, Saved, reenter_syscall};
pub use syscall_finder::SyscallFinder;

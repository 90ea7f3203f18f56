//! The kernel's interfaces: /proc, launching, signals, ptrace requests, perf events and tracefs.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod clock;
pub mod launch;
pub mod perf;
pub mod procfs;
pub mod ptrace;
pub mod signals;
mod task;
pub mod tracefs;

pub use clock::now_ns;
pub use task::Task;

//! The kernel's interfaces: /proc, launching, signals, ptrace requests, perf events and tracefs.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

pub mod bpf;
mod clock;
pub mod guard;
pub mod launch;
pub mod perf;
pub mod priority;
pub mod procfs;
pub mod ptrace;
pub mod side_command;
pub mod signals;
mod task;
pub mod tracefs;
pub mod tracepoint;

pub use clock::{now_ns, thread_cpu_ns};
pub use task::Task;

/// What the raw result of another process's system call means.
pub fn syscall_result(raw: u64) -> std::io::Result<u64> {
    match raw as i64 {
        code @ -4095..0 => Err(std::io::Error::from_raw_os_error(-code as i32)),
        _ => Ok(raw),
    }
}

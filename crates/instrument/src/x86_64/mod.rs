//! Counting and probing on x86-64: a jump leads to a trampoline, which counts or records, runs the
//! instructions that the jump has displaced, and jumps back.

pub mod arena;
mod assembler;
mod counting;
pub mod fetch;
mod hooks;
pub mod immovable;
mod patch;
mod plan;
mod probe_planning;
mod probes;
pub mod ring;
mod routines;
mod survey;
mod syscall_sites;
mod trampolines;
mod windows;

pub use assembler::{Origin, Role};
pub use hooks::Counter;
pub use patch::Patch;
pub use plan::{Installation, Plan, Purpose};
pub use probes::{Probe, Probing, Timing};
pub use routines::{RequestFrame, SYSCALLS_OF_PROBES, SYSCALLS_USED, Setting, leave_request};

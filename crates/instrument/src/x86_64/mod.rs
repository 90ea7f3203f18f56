//! Counting calls on x86-64: a jump at each function's entry leads to a trampoline, which counts,
//! runs the instructions that the jump has displaced, and jumps back.

pub mod arena;
mod assembler;
mod counting;
mod hooks;
pub mod immovable;
mod plan;
mod routines;
mod survey;
mod syscall_sites;
mod trampolines;
mod windows;

pub use assembler::{Origin, Role};
pub use hooks::Counter;
pub use plan::{Installation, Patch, Plan, Purpose};
pub use routines::{RequestFrame, SYSCALLS_USED, Setting, leave_request};

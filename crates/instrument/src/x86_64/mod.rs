//! Counting and probing on x86-64: a jump leads to a trampoline, which counts or records, runs the
//! instructions that the jump has displaced, and jumps back.

pub mod assembler;
mod backwards;
pub mod code;
mod counting;
mod hits;
pub mod intercept_planning;
mod intercepting;
pub mod patches;
mod pointers;
pub mod request;
pub mod survey;
pub mod syscall_sites;
pub mod trampolines;
pub mod windows;

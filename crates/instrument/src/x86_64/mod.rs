//! Counting and probing on x86-64: a jump leads to a trampoline, which counts or records, runs the
//! instructions that the jump has displaced, and jumps back.

pub(crate) mod assembler;
pub(crate) mod counting;
pub(crate) mod syscall_sites;
pub(crate) mod trampolines;
pub(crate) mod windows;

//! Counting and probing on aarch64: one instruction gives way to a branch to a trampoline, which
//! counts or records, runs that instruction, and branches back.

pub mod assembler;
pub mod code;
mod hook_code;
mod jump_tables;
pub mod patches;
pub mod request;
pub mod survey;
pub mod syscall_sites;
pub mod trampolines;
pub mod windows;

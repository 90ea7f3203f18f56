//! What the runtime shares with the recorder and the readers: the layout of the live file, and the
//! rules by which the runtime gets into a program.
//!
//! It is compiled into the runtime too, so it neither allocates nor calls libc.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![cfg_attr(not(test), no_std)]
#![doc(hidden)]

pub mod elf;
pub mod link;
pub mod live;
pub mod preload;
pub mod program;
pub mod seccomp;
pub mod sys;
#[cfg(test)]
mod tests;
pub mod text;

//! What depends on the processor, in a folder for each architecture.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

pub mod aarch64;
pub mod instruction;
pub mod registers;
pub mod x86_64;

/// The architecture of this machine's own processes.
#[cfg(target_arch = "aarch64")]
pub use aarch64 as native;
#[cfg(target_arch = "x86_64")]
pub use x86_64 as native;

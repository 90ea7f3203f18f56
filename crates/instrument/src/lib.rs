//! Plans changes to a module's code, from its file alone. Addresses here are link-time addresses.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

pub mod pieces;
pub mod placement;
#[cfg(target_arch = "x86_64")]
pub mod x86_64;

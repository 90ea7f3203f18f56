//! Finds out beforehand what a recording of a binary, on this machine, will lack.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod binary;
mod finding;
mod machine;

pub use binary::of_binary;
pub use finding::Finding;
pub use machine::of_machine;

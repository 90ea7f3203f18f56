//! Starting, sampling and following programs.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

pub mod destination;
pub mod launch;
pub mod signals;

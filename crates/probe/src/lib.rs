//! Probes on functions and their arguments.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

//! GNU gprof's and gmondump's reports.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

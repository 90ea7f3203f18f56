//! The HTML report and other tools' formats.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

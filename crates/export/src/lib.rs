//! The HTML report and other tools' formats.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod callgrind;
pub mod dot;
pub mod firefox;
pub mod flamegraph;
pub mod folded;
mod graph;
pub mod html;
mod markup;
mod numbering;
pub mod pprof;
pub mod speedscope;
mod subject;
mod timeline;
mod trie;

pub use subject::Subject;

/// The most bytes that another tool's profile may have, uncompressed.
pub const INPUT_LIMIT: u64 = 1 << 30;

//! Other tools' formats: it writes them all, and reads pprof's and folded stacks.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod callgrind;
pub mod dot;
pub mod firefox;
pub mod flamegraph;
pub mod folded;
pub mod graph;
mod gzip;
pub mod markup;
mod numbering;
pub mod origin;
pub mod otlp;
pub mod perf_script;
pub mod pprof;
pub mod pyroscope;
pub mod speedscope;
mod subject;
mod timeline;
pub mod trie;

pub use subject::Subject;

/// The most bytes that another tool's profile may have, uncompressed.
pub const INPUT_LIMIT: u64 = 1 << 30;

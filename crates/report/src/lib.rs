//! Reports for people, as text, and for programs, as JSON.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod callers;
mod flat;
pub mod json;
mod json_run;
mod report;
mod shorten;
mod summary;
pub mod table;
mod tree;

pub use report::Report;
pub use shorten::shorten;
pub use summary::{Line, lack_of_lines, summary_lines, write_summary};

//! gmon files of every dialect: reading and writing them, matching them to their programs, and
//! turning them into profiles and back.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod callers;
mod export;
mod files;
mod fit;
pub mod format;
mod import;
mod matching;
pub mod program;
mod sum;
mod totals;

pub use export::{export, file_of_module};
pub use files::{Files, read_file};
pub use format::{Origin, build_hash, origin, recognises};
pub use import::{Detail, Import, Sampling, import};
pub use matching::Programs;
pub use sum::sum;

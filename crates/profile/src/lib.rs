//! The one profile model, with its analyses and file formats.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod analysis;
mod builder;
pub mod formats;
mod model;
pub mod names;
mod remap;
pub mod testing;
pub mod text;

pub use builder::ProfileBuilder;
pub use model::*;
pub use remap::Remap;

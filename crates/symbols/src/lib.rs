//! The one owner of a module's files: finding them, symbols, lines and unwinding.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod address;
mod binary;
mod branches;
mod cache;
mod debug_file;
pub mod debuginfod;
mod demangle;
pub mod dwarf;
mod dynamic;
mod expansion;
mod frames;
pub mod generated;
pub mod go;
pub mod http;
mod identity;
pub mod kernel;
mod locator;
mod module;
mod names;
mod relocatable;
mod rename;
pub mod table;
pub mod unwind;

pub use address::{CodePointer, FileOffset, RuntimeAddress};
pub use binary::{Binary, COUNTING_HOOKS, hexadecimal, is_in_system_folder};
pub use debug_file::{DebugSearch, perf_cache};
pub use demangle::demangle;
pub use identity::{Whereabouts, is_same_build, is_same_build_id};
pub use locator::Locator;
pub use module::{Loaded, ModuleSymbols, Wanted};
pub use rename::{has_file_offsets, lacks_names, link_offsets, rename};

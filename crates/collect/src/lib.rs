//! Mappings and raw stacks in, a profile out.
//!
//! A source reports what happens to a [`Collector`], which unwinds each sample at once and keeps
//! only distinct stacks. An [`Assembler`] names the collector's batches, usually on another thread.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod assembler;
pub mod batch;
mod code_lists;
mod collector;
pub mod downloads;
pub mod existing;
mod field_labels;
mod generated;
mod history;
mod image_id;
pub mod images;
mod kernel;
mod live;
mod overflow;
mod own_caller;
pub mod processes;
mod run;
mod stack;
pub mod tail_calls;
mod this_machine;
pub mod unsampled;
mod windows;

pub use assembler::Assembler;
pub use batch::Batch;
pub use code_lists::ListPath;
pub use collector::Collector;
pub use field_labels::FieldLabels;
pub use generated::LateNames;
pub use history::History;
pub use images::{Finder, Found};
pub use live::{LiveMemory, LiveProcess};
pub use overflow::{LARGEST_COPY, Overflows, WatchedCopy};
pub use processes::Task;
pub use run::note_start;
pub use stack::{StackSample, UserStack};
pub use this_machine::ThisMachine;
pub use windows::Windows;

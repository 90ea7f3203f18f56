//! Mappings and raw stacks in, a profile out.
//!
//! A source reports what happens to a [`Collector`], which unwinds each sample at once and keeps
//! only distinct stacks. An [`Assembler`] names the collector's batches, usually on another thread.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod assembler;
pub mod batch;
mod collector;
pub mod downloads;
mod history;
pub mod images;
mod live;
mod overflow;
pub mod processes;
mod run;
mod stack;
pub mod tail_calls;
pub mod unsampled;

pub use assembler::Assembler;
pub use batch::Batch;
pub use collector::{Collector, StackSample};
pub use history::History;
pub use images::{Finder, Found, ThisMachine};
pub use live::LiveProcess;
pub use overflow::{LARGEST_COPY, Overflows, WatchedCopy};
pub use processes::Task;
pub use run::note_start;
pub use stack::UserStack;

//! Counts of events, in the layouts of `perf stat`, and the events that a machine has.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod accounting;
mod available;
mod counter;
mod event;
mod inherited;
mod options;
mod print;
mod rows;
mod run;
mod sources;

pub use available::{Available, Class, available};
pub use event::Event;
pub use options::Options;
pub use print::{Layout, Printer, begins_counts};
pub use run::{Measurement, measure};

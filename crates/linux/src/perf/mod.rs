//! Perf events, their buffers, and the records in those and in perf's files.

mod event;
mod fields;
mod record;
mod ring;
mod sample;

pub use event::PerfEvent;
pub use fields::Fields;
pub use perf_event_open_sys::bindings;
pub use record::{Mode, Record, SideBand};
pub use ring::Ring;
pub use sample::{Sample, SampleFormat};

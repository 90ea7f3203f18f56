//! Perf events, their buffers, and the records in those and in perf's files.

mod backlog;
mod event;
mod fields;
mod record;
mod ring;
mod sample;
mod scope;

pub use backlog::{Backlog, Records};
pub use event::PerfEvent;
pub use fields::Fields;
pub use perf_event_open_sys::bindings;
pub use record::{Mode, Record, SideBand};
pub use ring::Ring;
pub use sample::{Sample, SampleFormat};
pub use scope::Scope;

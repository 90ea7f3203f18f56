//! Perf events and their buffers.

mod event;
mod ring;

pub use event::PerfEvent;
pub use ring::Ring;

//! Sampling through the kernel's perf events.

mod event_kind;
mod open;
mod records;
pub mod registers;
mod ring;
mod sampler;

pub use event_kind::EventKind;
pub use open::open_event;
pub use ring::Ring;
pub(crate) use sampler::PerfSampler;

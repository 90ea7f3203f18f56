//! Sampling through the kernel's perf events.

mod event_kind;
mod open;
mod overlap;
mod records;
pub mod registers;
mod ring;
mod roots;
mod sampler;

pub use event_kind::EventKind;
pub use open::open_event;
pub(crate) use open::{Scope, check_frequency};
pub use ring::Ring;
pub(crate) use sampler::PerfSampler;

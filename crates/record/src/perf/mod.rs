//! Sampling through the kernel's perf events.

mod event;
mod event_kind;
mod existing;
mod open;
mod overflow;
mod overlap;
mod records;
pub mod registers;
mod ring;
mod roots;
mod sampler;

pub use event::PerfEvent;
pub use event_kind::EventKind;
pub(crate) use open::{Scope, check_frequency};
pub use overflow::{Overflows, WatchedCopy};
pub use ring::Ring;
pub(crate) use sampler::PerfSampler;

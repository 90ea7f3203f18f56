//! Sampling through the kernel's perf events.

mod event;
mod event_kind;
mod existing;
mod multiplexing;
mod on_cpu;
mod open;
mod overflow;
mod overlap;
mod records;
pub mod registers;
mod ring;
mod roots;
mod sampler;
mod young;

pub use event::PerfEvent;
pub use event_kind::EventKind;
pub(crate) use open::{Scope, allowed_frequency};
pub use overflow::{Overflows, WatchedCopy};
pub use ring::Ring;
pub(crate) use sampler::PerfSampler;

//! Sampling through the kernel's perf events.

mod cgroups;
mod deep;
mod event_kind;
mod format;
mod multiplexing;
mod on_cpu;
mod open;
mod overlap;
mod records;
mod roots;
mod sampler;
mod waits;
mod young;

pub(crate) use arcprof_linux::perf::Scope;
pub use event_kind::EventKind;
pub(crate) use open::allowed_frequency;
pub(crate) use sampler::PerfSampler;

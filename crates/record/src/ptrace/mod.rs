//! Threads under ptrace, for the sampler, `step` and `probe`.

#[cfg_attr(target_arch = "x86_64", path = "x86/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "aarch64.rs")]
mod arch;
mod attach;
mod event;
mod loader;
mod tracee;
mod tracer;
mod wait_clock;

#[cfg(target_arch = "x86_64")]
pub use arch::{CODE_SEGMENT_64, Injector, undisturbed};
pub use attach::Follow;
pub use event::Event;
pub(crate) use event::reap;
pub use loader::{Loader, Mappings};
pub use tracee::{FAULTS, Pace, Position, Tracee, signal_bit, will_restart};
pub use tracer::Tracer;

//! Threads under ptrace, for the sampler, `step` and `probe`.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod arch;
mod loader;
mod tracer;
mod wait_clock;

#[cfg(target_arch = "x86_64")]
pub use arch::{Injector, undisturbed};
pub use loader::{Loader, Mappings};
pub use tracer::Tracer;

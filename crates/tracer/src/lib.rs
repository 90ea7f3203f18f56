//! The one ptrace loop. A [`Tracer`] follows threads, address spaces and modules, sets breakpoints
//! and hides all that from the program. The sampler, `probe` and `step` are its [`Client`]s.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod arch;
mod breakpoints;
mod client;
mod control;
mod events;
mod loader;
mod space;
mod tracer;
mod wait_clock;

#[cfg(target_arch = "x86_64")]
pub use arch::{Injector, undisturbed};
pub use arch::{can_join_unnoticed, ignore_signal, repeat_exec};
pub use client::{Client, End, Origin, Resume, Stop};
pub use space::{AddressSpace, Change, LoadedModule};
pub use tracer::Tracer;

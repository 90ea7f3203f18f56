//! The one ptrace loop. A [`Tracer`] follows threads, address spaces and modules, sets breakpoints
//! and hides all that from the program. The sampler, `probe` and `step` are its [`Client`]s.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod arch;
mod breakpoints;
mod client;
mod control;
mod events;
#[cfg(target_arch = "aarch64")]
mod exclusive;
mod ignore_signal;
mod inject;
mod leak_check;
mod loader;
mod repeat_exec;
mod restart;
mod space;
mod step_over;
mod timeout;
mod tracer;
mod transfer;
mod trap_action;
mod wait_clock;

pub use client::{Client, End, Origin, Resume, Stop};
pub use ignore_signal::ignore_signal;
pub use inject::{Injector, undisturbed};
pub use leak_check::can_join_unnoticed;
pub use repeat_exec::repeat_exec;
pub use space::{AddressSpace, Change, LoadedModule};
pub use tracer::Tracer;

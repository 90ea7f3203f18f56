//! Plans changes to a module's code, from its file alone. Addresses here are link-time addresses.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod address_set;
pub mod arena;
mod assembler;
pub mod fetch;
mod findings;
mod flow;
mod hooks;
pub mod immovable;
pub mod intercepts;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod native;
pub mod patch;
pub mod pieces;
pub mod placement;
mod plan;
mod probe_planning;
mod probes;
pub mod ranges;
pub mod ring;
mod routines;

pub use assembler::{Assembler, Origin, Role};
pub use hooks::Counter;
#[cfg(target_arch = "x86_64")]
pub use native::code::may_use_segment_bases;
pub use native::request::{RequestFrame, leave_request};
pub use patch::Patch;
pub use plan::{Installation, Plan, Purpose};
pub use probes::{Probe, Probing, Timing};
pub use routines::{SYSCALLS_OF_PROBES, SYSCALLS_USED, Setting};

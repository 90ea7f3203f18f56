//! Plans changes to a module's code, from its file alone. Addresses here are link-time addresses.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

#[cfg(target_arch = "x86_64")]
pub mod arena;
#[cfg(target_arch = "x86_64")]
pub mod fetch;
#[cfg(target_arch = "x86_64")]
mod hooks;
#[cfg(target_arch = "x86_64")]
pub mod immovable;
#[cfg(target_arch = "x86_64")]
mod patch;
pub mod pieces;
pub mod placement;
#[cfg(target_arch = "x86_64")]
mod plan;
#[cfg(target_arch = "x86_64")]
mod probe_planning;
#[cfg(target_arch = "x86_64")]
mod probes;
#[cfg(target_arch = "x86_64")]
pub mod ring;
#[cfg(target_arch = "x86_64")]
mod routines;
#[cfg(target_arch = "x86_64")]
mod survey;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use {
    hooks::Counter,
    patch::Patch,
    plan::{Installation, Plan, Purpose},
    probes::{Probe, Probing, Timing},
    routines::{RequestFrame, SYSCALLS_OF_PROBES, SYSCALLS_USED, Setting, leave_request},
    x86_64::assembler::{Origin, Role},
};

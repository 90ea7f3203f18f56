//! Counts and probes calls with no rebuild, by patching programs as they start and libraries as they
//! are mapped.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

#[cfg(target_arch = "x86_64")]
mod arena;
#[cfg(target_arch = "x86_64")]
mod clock;
#[cfg(target_arch = "x86_64")]
mod counts;
#[cfg(target_arch = "x86_64")]
mod detours;
#[cfg(target_arch = "x86_64")]
mod family;
#[cfg(target_arch = "x86_64")]
mod files;
#[cfg(target_arch = "x86_64")]
mod hits;
mod holding;
#[cfg(target_arch = "x86_64")]
mod layouts;
#[cfg(target_arch = "x86_64")]
mod patcher;
#[cfg(target_arch = "x86_64")]
mod probes;
#[cfg(target_arch = "x86_64")]
mod regions;
#[cfg(target_arch = "x86_64")]
mod requests;
#[cfg(target_arch = "x86_64")]
mod rings;
#[cfg(target_arch = "x86_64")]
mod running;
mod scope;
#[cfg(target_arch = "x86_64")]
mod shared;
#[cfg(not(target_arch = "x86_64"))]
mod unsupported;
#[cfg(target_arch = "x86_64")]
mod upkeep;

pub use holding::{AfterExec, Holder, Work, hold_untraced};
pub use scope::CallScope;
#[cfg(not(target_arch = "x86_64"))]
pub use unsupported::*;
#[cfg(target_arch = "x86_64")]
pub use {
    clock::has_steady_ticks,
    family::may_use_segment_bases,
    hits::{HitReader, RawHit, Receiver},
    patcher::Patcher,
    probes::Probes,
};

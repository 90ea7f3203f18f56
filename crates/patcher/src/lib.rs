//! Counts and probes calls with no rebuild, by patching programs as they start and libraries as they
//! are mapped.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod holding;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
mod native;
mod scope;

pub use holding::{AfterExec, Holder, Work, hold_untraced};
pub use native::*;
pub use scope::CallScope;

//! Counts and probes calls with no rebuild, by patching programs as they start and libraries as they
//! are mapped.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod agent_memory;
mod agents;
mod arena;
mod clock;
mod counts;
mod detours;
mod family;
mod files;
mod hits;
mod holding;
mod layouts;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;
mod patcher;
mod probes;
mod regions;
mod requests;
mod rings;
mod running;
mod scope;
mod shared;
mod upkeep;

pub use agents::{AgentFamily, Agents};
pub use clock::TickClock;
pub use files::File;
pub use hits::{HitReader, RawHit, Receiver};
pub use holding::{AfterExec, Holder, Work, hold_untraced};
pub use layouts::Loaded;
pub use native::{has_steady_ticks, ticks};
pub use patcher::Patcher;
pub use probes::Probes;
pub use scope::CallScope;

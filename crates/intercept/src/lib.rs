//! `record --heap` and `record --locks`: reads what the agents record, and makes events of it.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod batches;
#[cfg(target_arch = "x86_64")]
mod code;
#[cfg(target_arch = "x86_64")]
mod estimate;
#[cfg(target_arch = "x86_64")]
mod event;
#[cfg(target_arch = "x86_64")]
mod gaps;
#[cfg(target_arch = "x86_64")]
mod heap;
#[cfg(target_arch = "x86_64")]
mod ledgers;
#[cfg(target_arch = "x86_64")]
mod locks;
#[cfg(target_arch = "x86_64")]
mod processes;
#[cfg(target_arch = "x86_64")]
mod reader;
#[cfg(target_arch = "x86_64")]
mod recording;
#[cfg(not(target_arch = "x86_64"))]
#[path = "unsupported.rs"]
mod recording;
#[cfg(target_arch = "x86_64")]
mod ring;
#[cfg(target_arch = "x86_64")]
mod sizes;
#[cfg(target_arch = "x86_64")]
mod stacks;

pub use arcprof_agent::hook::{HeapMode, Watched};
use arcprof_profile::{Intercepted, Metric};
pub use recording::Interception;

pub fn metrics(watched: Watched) -> impl Iterator<Item = Metric> {
    let of_heap = |mode| Intercepted::OF_HEAP.map(|it| it.metric(mode == HeapMode::Exact));
    let of_locks = watched.locks.then(|| Intercepted::OF_LOCKS.map(|it| it.metric(true)));
    watched.heap.map(of_heap).into_iter().flatten().chain(of_locks.into_iter().flatten())
}

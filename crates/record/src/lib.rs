//! Sampling programs, and reading the counts of their calls.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

pub mod calls;
mod choice;
mod chosen_threads;
mod holding;
mod journal;
mod options;
pub mod perf;
mod program;
mod recorder;
mod sampler;
mod session;
mod target;
mod trace;
mod watch;
mod windows;

pub use arcprof_intercept::{HeapMode, Watched};
pub use arcprof_patcher::CallScope;
pub use journal::Written;
pub use options::{Method, Options};
pub use recorder::{Recording, record};
pub use session::Session;
pub use target::{Target, open_cgroup};
pub use windows::{WindowStore, record_windows};

//! Sampling programs, and reading the counts of their calls.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

pub mod calls;
mod choice;
mod holding;
mod journal;
mod options;
#[cfg_attr(not(target_arch = "x86_64"), path = "patcher/unsupported.rs")]
mod patcher;
pub mod perf;
mod program;
mod recorder;
mod sampler;
mod session;
mod trace;
mod watch;

pub use journal::Written;
pub use options::{CallScope, Method, Options, Target};
pub use recorder::{Recording, record};
pub use session::Session;

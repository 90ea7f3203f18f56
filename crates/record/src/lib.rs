//! Starting, sampling and following programs.
//!
//! A sampler reports what happens to a [`Collector`], which unwinds each sample at once and keeps
//! only distinct stacks. An [`Assembler`] names the collector's batches, usually on another thread.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod assembler;
mod batch;
pub mod calls;
mod clock;
mod collector;
pub mod destination;
pub mod downloads;
mod images;
mod journal;
pub mod launch;
mod options;
pub mod perf;
mod processes;
pub mod procfs;
mod program;
pub mod ptrace;
mod recorder;
mod sampler;
mod session;
pub mod signals;
mod tail_calls;
mod trace;
mod unsampled;
mod watch;

pub use assembler::Assembler;
pub use batch::Batch;
pub use clock::now_ns;
pub use collector::{Collector, StackSample};
pub use images::{FileIdentity, Finder, Found, MappedFile, ThisMachine};
pub use journal::Written;
pub use options::{Method, Options, Target};
pub use processes::Task;
pub use recorder::{Recording, record};
pub use sampler::raise_descriptor_limit;
pub use session::{Session, note_start};

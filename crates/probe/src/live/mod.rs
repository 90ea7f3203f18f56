//! Probes in a running program.
//!
//! A site becomes a patch if it can. A process with a site that cannot is traced, and gets a
//! breakpoint there. The other two back ends trace every process.

mod calls;
mod catalog;
mod conclusion;
mod figures;
mod hit;
mod hits;
mod kernel;
mod labelling;
mod ledger;
mod machine;
mod options;
mod output;
mod patch;
mod printer;
mod prober;
mod recording;
mod session;
mod site_table;
mod sites;
mod stacks;
mod uprobe;

pub use kernel::{KernelRecording, Kprobes, run_in_kernel};
pub use ledger::RecordedProbes;
pub use options::{Backend, Choice, Form, Options, Streams, Target, Warn};
pub use {recording::Recording, session::run};

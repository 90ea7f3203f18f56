//! Probes in a running program.
//!
//! A site becomes a patch if it can. A process with a site that cannot is traced, and gets a
//! breakpoint there. The other two back ends trace every process.

mod calls;
mod catalog;
mod figures;
mod hit;
mod hits;
mod labelling;
#[cfg(target_arch = "x86_64")]
mod machine;
mod options;
mod output;
#[cfg(target_arch = "x86_64")]
mod patch;
mod printer;
#[cfg(target_arch = "x86_64")]
mod prober;
#[cfg(target_arch = "x86_64")]
mod recording;
#[cfg(target_arch = "x86_64")]
mod session;
mod site_table;
mod sites;
mod stacks;
#[cfg(not(target_arch = "x86_64"))]
mod unsupported;
#[cfg(target_arch = "x86_64")]
mod uprobe;

pub use options::{Backend, Choice, Form, Options, Streams, Target, Warn};
#[cfg(not(target_arch = "x86_64"))]
pub use unsupported::{Recording, run};
#[cfg(target_arch = "x86_64")]
pub use {recording::Recording, session::run};

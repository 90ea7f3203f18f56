//! Probes in a running program.

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
mod native;
mod options;

pub use native::{Recording, run};
pub use options::{Backend, Choice, Form, Options, Streams, Target, Warn};

//! Probes on functions and their arguments.
//!
//! A [`Spec`] is resolved in a [`Module`] to sites, each with its arguments compiled from DWARF.
//! The sites are then printed as the kernel's definitions, or probed in a running program.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod arch;
pub mod btf;
mod code;
mod definition;
mod dwarf;
mod exits;
mod kernel;
pub mod listing;
pub mod live;
mod markers;
mod module;
mod resolve;
mod result_use;
mod spec;
mod thread_local;
mod value;

pub use definition::definitions;
pub use kernel::running::{Kernel, KernelFiles};
pub use module::Module;
pub use spec::{Spec, SpecError};

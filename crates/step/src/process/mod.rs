//! Traced threads, their memory and the modules in it.

mod memory;
mod space;
mod tracee;

pub use memory::*;
pub use space::*;
pub use tracee::*;

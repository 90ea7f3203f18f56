//! The kernel's symbols, and its identity.

mod listing;
mod running;

pub use listing::{Kallsyms, parse};
pub use running::{RunningKernel, running_build_id};

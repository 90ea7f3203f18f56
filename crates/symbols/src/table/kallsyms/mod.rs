//! The kernel's symbols.

mod listing;
mod running;

pub use listing::{Kallsyms, parse};
pub use running::RunningKernel;

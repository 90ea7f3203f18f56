//! The code of a sampled process, as the unwinder sees it.

use arcprof_profile::ModuleAddress;

use super::table::UnwindTable;
use crate::RuntimeAddress;

/// What lies at an address in the sampled process.
pub enum Code<'a> {
    Module(&'a UnwindTable, ModuleAddress),
    /// A JIT compiler's output, which by convention keeps frame pointers.
    Generated,
    /// Mapped from a file that could not be read.
    Opaque,
}

pub trait CodeMap {
    fn code_at(&self, address: RuntimeAddress) -> Option<Code<'_>>;
}

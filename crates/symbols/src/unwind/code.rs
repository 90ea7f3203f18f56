//! The code of a sampled process, as the unwinder sees it.

use arcprof_profile::ModuleAddress;

use super::table::UnwindTable;
use crate::RuntimeAddress;

/// What lies at an address in the sampled process.
pub enum Code<'a> {
    Module(&'a UnwindTable, ModuleAddress),
    /// A JIT compiler's output, which by convention keeps frame pointers.
    Generated,
    /// Generated code from this address on, which runs straight to its return.
    Straight(&'a [u8]),
    /// Mapped from a file that could not be read.
    Opaque,
}

/// What an instruction in a trampoline stands for.
#[derive(Clone, Copy)]
pub struct Detour {
    pub original: RuntimeAddress,
    /// Otherwise it does the program's own work.
    pub is_counting: bool,
    /// Whether the stack is as the original instruction would find it.
    pub keeps_stack: bool,
}

pub trait CodeMap {
    fn code_at(&self, address: RuntimeAddress) -> Option<Code<'_>>;

    /// If the instruction at `pc` is one that arcprof has added to the process.
    fn detour_at(&self, _pc: RuntimeAddress) -> Option<Detour> {
        None
    }
}

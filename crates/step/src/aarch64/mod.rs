//! AArch64, where there is only single-stepping, and it covers the whole program.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use arcprof_linux::ptrace::Tracee;
use arcprof_tracer::{AddressSpace, Tracer};

use crate::counter::Counter;
use crate::scope::Selection;

pub const HAS_BREAKPOINTS: bool = false;

#[derive(Clone, Default)]
pub struct Translations {}

pub fn block_counter(
    _: &Tracer,
    _: Tracee,
    _: Rc<AddressSpace>,
    _: Translations,
) -> Result<Box<dyn Counter>> {
    unreachable!("`count` refuses the fast engine here")
}

pub fn coverable_code(_: &Rc<Selection>) -> Option<Vec<Range<u64>>> {
    None
}

//! What the two engines have in common.

use std::io::Write;
use std::rc::Rc;

use anyhow::Result;
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::Gap;
use arcprof_tracer::{AddressSpace, Change, Resume, Stop, Tracer};

use crate::catalog::Catalog;
use crate::tally::{Counts, ThreadIndex};

pub struct Context<'a> {
    pub catalog: Catalog,
    pub tally: Counts,
    pub trace: Option<&'a mut dyn Write>,
}

/// Counts in one address space.
pub trait Counter {
    /// The counter for a copy of the address space, without its threads.
    fn fork(&self, child: Tracee, space: Rc<AddressSpace>) -> Result<Box<dyn Counter>>;

    fn add_thread(&mut self, tracee: Tracee, index: ThreadIndex) -> Result<()>;

    fn modules_changed(
        &mut self,
        tracee: Tracee,
        change: &Change,
        context: &mut Context,
    ) -> Result<()>;

    fn stopped(
        &mut self,
        tracer: &mut Tracer,
        tracee: Tracee,
        stop: Stop,
        context: &mut Context,
    ) -> Result<Resume>;

    /// Moves the thread's counts to the tally. It may be stopped, or gone already.
    fn remove_thread(&mut self, tracee: Tracee, context: &mut Context) -> Result<()>;

    /// The instructions of a thread that have not reached the tally yet.
    fn uncollected(&self, _: Tracee) -> u64 {
        0
    }
}

/// Why code at this address cannot be counted, if it is in no module.
pub fn gap_at(space: &AddressSpace, address: u64) -> Option<Gap> {
    let gap = if space.is_in_vdso(address) { Gap::Vdso } else { Gap::Generated };
    space.module_at(address).is_none().then_some(gap)
}

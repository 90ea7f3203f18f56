//! Probes, and their hooks in a module.

use std::collections::BTreeMap;

use arcprof_symbols::Binary;
use rustc_hash::FxHashMap;

use crate::arena::PAGE;
use crate::assembler::{Assembler, Role};
use crate::fetch::Fetch;
use crate::ring::Hook;
use crate::routines;

#[derive(Clone)]
pub struct Probe {
    pub number: u32,
    pub address: u64,
    pub fetch: Fetch,
    pub timing: Option<Timing>,
    /// A marker's counter, which tells the program that someone listens.
    pub semaphore: Option<u64>,
}

/// For a probe at which calls begin.
#[derive(Clone)]
pub struct Timing {
    pub entry: u64,
    /// At the probe: a register (not rax), and its distance from the frame's address.
    pub frame: (u16, i32),
    pub at_return: Fetch,
}

/// What is to be probed in one file.
#[derive(Clone, Default)]
pub struct Probing {
    pub probes: Vec<Probe>,
    /// Where breakpoints may go, which no patch may cover.
    pub breakpoints: Vec<u64>,
    /// Whether a function is timed even if some of its returns cannot be seen.
    pub tolerates_gaps: bool,
    /// Return addresses of calls that have ended in a tail call. A plan with more at the end only
    /// adds to the windows of one with fewer.
    pub return_sites: Vec<u64>,
    pub at_return_site: Fetch,
}

/// At one address, in the order in which they run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Returned,
    /// A loop back to the address passes this by.
    Beginning,
    Reached,
    Leaving,
}

pub struct ProbeHook<'a> {
    pub stage: Stage,
    pub hook: Hook,
    /// `None` for one that records only its frame.
    pub fetch: Option<&'a Fetch>,
    pub frame: Option<(u16, i32)>,
    /// Its return must know whether the call was slow.
    pub notes_start: bool,
}

#[derive(Default)]
pub struct ProbeHooks<'a> {
    by_address: BTreeMap<u64, Vec<ProbeHook<'a>>>,
}

impl<'a> ProbeHooks<'a> {
    pub fn at(&self, address: u64) -> &[ProbeHook<'a>] {
        self.by_address.get(&address).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &ProbeHook<'a>> {
        self.by_address.values().flatten()
    }

    pub fn has_any_in(&self, addresses: std::ops::Range<u64>) -> bool {
        self.by_address.range(addresses).next().is_some()
    }

    /// Calls end in the opposite order to that in which they began.
    pub fn add(&mut self, address: u64, new: ProbeHook<'a>) {
        let hooks = self.by_address.entry(address).or_default();
        let comes_first = |it: &ProbeHook| {
            it.stage < new.stage || (it.stage == new.stage && it.stage != Stage::Leaving)
        };
        if hooks.iter().all(|known| known.hook != new.hook) {
            hooks.insert(hooks.partition_point(comes_first), new);
        }
    }
}

impl Assembler {
    /// Starts a region with the routines and the hooks' programs. Gives the offsets of those too, by
    /// the hook's number.
    pub(crate) fn for_region(binary: &Binary, hooks: &ProbeHooks) -> (Self, FxHashMap<u32, u32>) {
        let start = binary.text().start.0;
        // aarch64 computes addresses by pages, so the code may be moved only by whole ones.
        let mut assembler = Self { base: start - start % PAGE, ..Self::default() };
        assembler.mark(Role::CountingAside, start);
        assembler.code.resize(routines::START as usize, 0);
        assembler.raw(routines::code());
        let mut programs = FxHashMap::default();
        for ProbeHook { hook, fetch, notes_start, .. } in hooks.all() {
            let write =
                || assembler.program(*hook, fetch.unwrap_or(&Fetch::default()), *notes_start);
            programs.entry(hook.number()).or_insert_with(write);
        }
        (assembler, programs)
    }
}

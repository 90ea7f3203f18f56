//! Tells the collector what the code that we have added stands for.

use std::collections::BTreeMap;
use std::sync::Arc;

use arcprof_collect::images::{Holds, Trampolines};
use arcprof_instrument::Role;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::unwind::Detour;
use parking_lot::Mutex;

use crate::layouts::Loaded;

/// The patched modules of all processes, which may overlap.
#[derive(Default)]
pub struct Registry(Mutex<Ranges>);

#[derive(Default)]
struct Ranges {
    /// Each region, and each module that has hops, by its start and its identity.
    by_start: BTreeMap<(u64, usize), Arc<Loaded>>,
    longest: u64,
}

fn keys(module: &Arc<Loaded>) -> impl Iterator<Item = ((u64, usize), u64)> {
    let span = Some(module.span()).filter(|_| !module.file.plan.hops.is_empty());
    let ranges = module.region.clone().into_iter().chain(span);
    ranges.map(|range| ((range.start, Arc::as_ptr(module).addr()), range.end - range.start))
}

impl Registry {
    pub fn add(&self, module: &Arc<Loaded>) {
        let mut ranges = self.0.lock();
        for (key, length) in keys(module) {
            ranges.by_start.insert(key, module.clone());
            ranges.longest = ranges.longest.max(length);
        }
    }

    pub fn remove(&self, module: &Arc<Loaded>) {
        keys(module).for_each(|(key, _)| _ = self.0.lock().by_start.remove(&key));
    }
}

impl Trampolines for Registry {
    fn detour_at(&self, RuntimeAddress(pc): RuntimeAddress, holds: Holds) -> Option<Detour> {
        let ranges = self.0.lock();
        let near = ranges.by_start.range((pc.saturating_sub(ranges.longest), 0)..=(pc, usize::MAX));
        near.rev().find_map(|(_, module)| {
            let (address, role) = module.origin(pc)?;
            let original = RuntimeAddress(address.wrapping_add(module.bias));
            holds(original, ModuleAddress(address), &module.file.module).then_some(Detour {
                original,
                is_counting: role != Role::Moved,
                keeps_stack: role != Role::CountingAside,
            })
        })
    }
}

impl Loaded {
    /// If `pc` is in code of ours, the link-time address that it stands for.
    pub fn origin(&self, pc: u64) -> Option<(u64, Role)> {
        let (plan, region) = (&self.file.plan, self.region.as_ref()?);
        if region.contains(&pc) {
            let origin = plan.origin(pc - region.start);
            return Some((origin.address, origin.role));
        }
        Some((plan.origin_of_hop(pc.wrapping_sub(self.bias))?, Role::Moved))
    }
}

//! Makes arcs of the counts in an arena.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use arcprof_instrument::Counter;
use arcprof_instrument::arena::{LOG, RETIRED_KEY};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::SymbolKind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arena::Arena;
use crate::files::Files;
use crate::layouts::Layouts;

/// A link-time address in one of the [`Files`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileAddress {
    pub file: usize,
    pub address: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The last byte of the call or the jump.
    pub site: Option<FileAddress>,
    pub callee: FileAddress,
}

enum Meaning {
    /// By its return address, so it may have been a jump.
    Arrival(Call),
    Call(Call),
    /// Some of these arrivals were jumps: tail calls from `site`, or else no calls at all.
    Jump {
        arrival: Call,
        site: Option<FileAddress>,
    },
}

/// An entry of a table.
struct Claimed {
    offset: u64,
    /// The run-time addresses in its key.
    addresses: [u64; 2],
    meaning: Meaning,
}

#[derive(Default)]
pub struct Counts {
    next_record: u64,
    /// The records that were not complete, or whose entries were not claimed yet.
    unsettled: Vec<u64>,
    claimed: Vec<Claimed>,
    offsets: FxHashSet<u64>,
    reported: FxHashMap<Call, u64>,
}

impl Counts {
    /// Adds the calls that were made since the last time. Unless `is_wanted`, it only forgets them.
    pub fn take(
        &mut self,
        (arena, layouts, files): (&Arena, &Layouts, &Files),
        is_wanted: bool,
        new: &mut FxHashMap<Call, u64>,
    ) {
        self.read_log(arena, layouts, files);
        // A jump is counted before its arrival. In these orders, no jump that is under way is ever
        // taken for a call by its return address.
        let mut counts = vec![0; self.claimed.len()];
        for reads_jumps in [!is_wanted, is_wanted] {
            if reads_jumps && is_wanted {
                self.read_log(arena, layouts, files);
                counts.resize(self.claimed.len(), 0);
            }
            for (claimed, count) in self.claimed.iter().zip(&mut counts) {
                if matches!(claimed.meaning, Meaning::Jump { .. }) == reads_jumps {
                    *count = arena.entry(claimed.offset).map_or(0, |it| it.count.load(Acquire));
                }
            }
        }
        let mut totals: FxHashMap<Call, u64> = FxHashMap::default();
        let counted =
            || self.claimed.iter().map(|claimed| &claimed.meaning).zip(counts.iter().copied());
        let add = |totals: &mut FxHashMap<Call, u64>, call, count| {
            let total: &mut u64 = totals.entry(call).or_default();
            *total = total.saturating_add(count);
        };
        for (meaning, count) in counted() {
            if let Meaning::Arrival(call) | Meaning::Call(call) = meaning {
                add(&mut totals, *call, count);
            }
        }
        for (meaning, count) in counted() {
            // A jump to code that is not counted has no arrivals.
            if let Meaning::Jump { arrival, site } = meaning
                && let Some(arrivals) = totals.get_mut(arrival)
            {
                *arrivals = arrivals.saturating_sub(count);
                if site.is_some() {
                    add(&mut totals, Call { site: *site, callee: arrival.callee }, count);
                }
            }
        }
        for (call, total) in totals {
            let before = self.reported.entry(call).or_default();
            if total > *before && is_wanted {
                add(new, call, total - *before);
            }
            *before = total.max(*before);
        }
    }

    /// Makes the next calls from or to these addresses get new entries, since another module is there.
    pub fn retire(
        &mut self,
        (arena, layouts, files): (&Arena, &Layouts, &Files),
        span: Range<u64>,
    ) {
        self.read_log(arena, layouts, files);
        // The shared table's keys hold the layout.
        let is_stale =
            |it: &&Claimed| it.offset > LOG && it.addresses.iter().any(|at| span.contains(at));
        for entry in self.claimed.iter().filter(is_stale).flat_map(|it| arena.entry(it.offset)) {
            entry.key.store(RETIRED_KEY, Relaxed);
        }
    }

    fn read_log(&mut self, arena: &Arena, layouts: &Layouts, files: &Files) {
        let end = arena.log_length().max(self.next_record);
        let new = std::mem::replace(&mut self.next_record, end)..end;
        for index in std::mem::take(&mut self.unsettled).into_iter().chain(new) {
            let record = arena.log_record(index);
            let (key, offset) = (record.key.load(Acquire), record.entry.load(Relaxed));
            let found = arena.entry(offset).map_or(0, |entry| entry.key.load(Acquire));
            if key == 0 || found == 0 {
                self.unsettled.push(index);
            } else if found == key && self.offsets.insert(offset) {
                let addresses = [&record.return_address, &record.target].map(|it| it.load(Relaxed));
                let (counter, layout) = (record.counter.load(Relaxed), record.layout.load(Relaxed));
                let meaning = meaning(counter, addresses, layout, layouts, files);
                self.claimed.extend(meaning.map(|meaning| Claimed { offset, addresses, meaning }));
            }
        }
    }
}

fn meaning(
    counter: u32,
    [return_address, target]: [u64; 2],
    layout: u32,
    layouts: &Layouts,
    files: &Files,
) -> Option<Meaning> {
    let (file, counter) = files.counter(counter)?;
    let own = |address| FileAddress { file: file.index, address };
    let place = |address: u64| {
        let module = layouts.module_at(layout, address)?;
        Some(FileAddress { file: module.file.index, address: address.wrapping_sub(module.bias) })
    };
    let arrival = |callee| Call { site: place(return_address.wrapping_sub(1)), callee };
    Some(match counter {
        Counter::Entry { function } => Meaning::Arrival(arrival(own(function))),
        Counter::Direct { site, function } => {
            Meaning::Call(Call { site: Some(own(site)), callee: own(function) })
        }
        Counter::Loop { function } => {
            let callee = place(target).filter(|&callee| callee == own(function))?;
            Meaning::Jump { arrival: arrival(callee), site: None }
        }
        Counter::Jump { site, stub } => {
            let mut callee = place(target)?;
            let holder = files.get(callee.file);
            let symbol_at = |address| holder.plan.symbols.find(ModuleAddress(address));
            // A pointer to a function may be a stub's address, and the first jump through a stub
            // finds its slot still leading to the loader.
            let is_stub = symbol_at(callee.address)
                .is_some_and(|it| it.kind == SymbolKind::Stub || it.name == ".plt");
            if is_stub {
                let stub = stub.filter(|_| callee.file == file.index).unwrap_or(callee.address);
                let name = symbol_at(stub)?.name.strip_suffix("@plt")?;
                let exports = layouts.modules(layout).filter_map(|module| {
                    let symbol = module.file.plan.symbols.named(name).find(|it| it.is_export())?;
                    Some(FileAddress { file: module.file.index, address: symbol.start.0 })
                });
                callee = exports.last()?;
            }
            Meaning::Jump { arrival: arrival(callee), site: Some(own(site)) }
        }
    })
}

//! The counts, and the profile that is made of them.

use arcprof_profile::*;
use arcprof_symbols::table::{Symbol, SymbolKind};
use arcprof_symbols::{Locator, ModuleSymbols};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::catalog::{Catalog, FileIndex, Place};

pub type ThreadIndex = usize;

#[derive(Default)]
pub struct ThreadTally {
    pub thread: Thread,
    pub instructions: FxHashMap<Place, u64>,
    /// Where each file was loaded, and all its instructions. Kept only if everything is stepped.
    pub by_file: FxHashMap<Option<FileIndex>, (u64, u64)>,
}

#[derive(Default)]
pub struct Tally {
    pub threads: Vec<ThreadTally>,
    /// By the last byte of the calling instruction, and the callee's entry.
    calls: FxHashMap<(Option<Place>, Place), u64>,
    pub instructions: u64,
    pub run: Run,
}

impl Tally {
    pub fn add_instruction(&mut self, thread: ThreadIndex, place: Place, times: u64) {
        if times > 0 {
            *self.threads[thread].instructions.entry(place).or_default() += times;
            self.instructions += times;
        }
    }

    pub fn add_calls(&mut self, site: Option<Place>, callee: Place, calls: u64) {
        if calls > 0 {
            *self.calls.entry((site, callee)).or_default() += calls;
        }
    }

    /// Rows are added in order of address, so that equal counts give equal profiles. The modules with
    /// counts come first, and their number is given too.
    pub fn into_profile(self, catalog: &mut Catalog) -> (Profile, usize) {
        let mut builder = ProfileBuilder::default();
        *builder.run() = self.run;
        let metric = builder.metric(Metric {
            has_stacks: false,
            ..Metric::new("instructions", Unit::Instructions)
        });
        let mut namer = Namer { builder, catalog, locators: FxHashMap::default() };
        let mut addresses = vec![Vec::new(); namer.catalog.files.len()];
        for place in self.threads.iter().flat_map(|tally| tally.instructions.keys()) {
            addresses[place.file].push(ModuleAddress(place.address));
        }
        namer.prepare(addresses);
        let counted_modules = namer.builder.profile().modules.len();
        for tally in self.threads.into_iter().filter(|tally| !tally.instructions.is_empty()) {
            let thread = namer.builder.thread(tally.thread);
            for (place, count) in sorted(tally.instructions) {
                let location = namer.locate(place);
                let stack = namer.builder.stack(None, location);
                let amount = Amount { samples: count, weight: count };
                namer.builder.add_sample(Sample { metric, thread, stack, labels: None, amount });
            }
        }
        for ((site, callee), calls) in sorted(self.calls) {
            let site = site.and_then(|site| namer.true_site(site, callee));
            let (site, callee) = (site.map(|site| namer.locate(site)), namer.locate(callee));
            namer.builder.add_arc(CallArc { site, callee, labels: None, calls });
        }
        (namer.builder.finish(), counted_modules)
    }
}

fn sorted<K: Ord>(counts: FxHashMap<K, u64>) -> Vec<(K, u64)> {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable();
    counts
}

struct Namer<'a> {
    builder: ProfileBuilder,
    catalog: &'a mut Catalog,
    locators: FxHashMap<FileIndex, Locator>,
}

impl Namer<'_> {
    /// Adds the files that have addresses, and parses their debug information side by side.
    fn prepare(&mut self, addresses: Vec<Vec<ModuleAddress>>) {
        let counted = addresses.into_iter().enumerate().filter(|(_, counted)| !counted.is_empty());
        let mut files: Vec<_> = counted
            .map(|(file, addresses)| (file, self.catalog.files[file].take_symbols(), addresses))
            .collect();
        files.par_iter_mut().for_each(|(_, symbols, addresses)| {
            addresses.sort_unstable();
            // Neighbours nearly always share their function, and a miss is only parsed later.
            addresses.dedup_by_key(|address| address.0 / 64);
            symbols.prepare(addresses.iter().copied());
        });
        for (file, symbols, _) in files {
            self.locators.insert(file, Locator::new(symbols, &mut self.builder));
        }
    }

    fn symbols(&mut self, file: FileIndex) -> &ModuleSymbols {
        let load = || Locator::new(self.catalog.files[file].take_symbols(), &mut self.builder);
        &self.locators.entry(file).or_insert_with(load).symbols
    }

    fn locate(&mut self, place: Place) -> LocationId {
        self.symbols(place.file);
        let locator = self.locators.get_mut(&place.file).expect("`symbols` has loaded it");
        locator.locate(&mut self.builder, ModuleAddress(place.address))
    }

    /// A tail call from outside the scope is known only by its return address, which names the
    /// caller's caller. If that call went elsewhere, this gives the jump, or else no site at all.
    fn true_site(&mut self, site: Place, callee: Place) -> Option<Place> {
        let called = self.symbols(site.file).called_before(ModuleAddress(site.address + 1));
        let Some(called) = called.cloned() else {
            return (!self.is_made_up(site)).then_some(site);
        };
        let (file, called) = match stub_target(&called) {
            None => (site.file, called),
            Some(name) => match self.symbols(callee.file).export(name) {
                Some(Some(function)) => (callee.file, function.clone()),
                Some(None) => return Some(site),
                None if name.starts_with('*') => return Some(site),
                None => (site.file, called),
            },
        };
        if (Place { file, address: called.start.0 }) == callee {
            return Some(site);
        }
        self.jump_to(callee, file, &called)
    }

    /// The return address of a signal handler or a coroutine is the start of a function.
    fn is_made_up(&mut self, site: Place) -> bool {
        let is_counted =
            self.catalog.selection(site.file).is_some_and(|it| it.contains(site.address));
        let after = ModuleAddress(site.address + 1);
        let table = &self.symbols(site.file).table;
        let is_padding = table.find(ModuleAddress(site.address)).is_none();
        (!is_counted || is_padding) && table.find(after).is_some_and(|next| next.start == after)
    }

    fn jump_to(&mut self, callee: Place, file: FileIndex, from: &Symbol) -> Option<Place> {
        let jumps = self.symbols(file).tail_calls(from);
        let jumps: Vec<_> = jumps.into_iter().map(|(at, target)| (at, target.clone())).collect();
        let mut leads_to_callee = |target: &Symbol| match stub_target(target) {
            Some(name) => {
                let function = self.symbols(callee.file).export(name).flatten();
                function.is_some_and(|function| function.start.0 == callee.address)
            }
            None => Place { file, address: target.start.0 } == callee,
        };
        let (address, _) = jumps.iter().find(|(_, target)| leads_to_callee(target))?;
        Some(Place { file, address: address.0 })
    }
}

fn stub_target(symbol: &Symbol) -> Option<&str> {
    symbol.name.strip_suffix("@plt").filter(|_| symbol.kind == SymbolKind::Stub)
}

//! Which module was at an address at some time.
//!
//! No perf record tells of modules, so the kernel's list is looked at whenever a sample lies outside
//! its image. That is a moment after the sample, and a module may have come or gone in between.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arcprof_linux::now_ns;
use arcprof_profile::{Module, ModuleAddress, ModuleKind};
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::kernel::{LoadedModule, loaded_modules, module_build_id};
use arcprof_symbols::table::Symbol;
use arcprof_symbols::table::kallsyms::{Kallsyms, RunningKernel};
use rustc_hash::FxHashMap;

use crate::batch::ImageAddress;
use crate::images::{Images, Names};
use crate::processes::{AddressSpace, Mapping};

/// A look stands for the times this close to it. Farther off, another module may have been there.
const NEAR_NS: u64 = 100_000_000;
/// Samples in code that no module has cause readings for no more than this part of the time.
const REST_PER_READING: u64 = 50;
const GONE: &str = "it was unloaded before arcprof could read its symbols; give its .ko with -x";

/// A stretch of time in which the list did not change.
struct Period {
    times: Range<u64>,
    /// Each mapping's `image` is an index into `Modules::seen`.
    space: AddressSpace,
}

/// One stay of a module in the kernel.
struct Seen {
    module: LoadedModule,
    build_id: Vec<u8>,
    span: Range<u64>,
    stubs: Option<Symbol>,
    /// `None` if it was gone by the end of the listing.
    listing: Option<Arc<Kallsyms>>,
    /// Made when a sample first needs it.
    space: Option<AddressSpace>,
}

#[derive(Default)]
pub(super) struct Modules {
    /// The oldest first.
    periods: VecDeque<Period>,
    seen: Vec<Seen>,
    /// The kernel's list at the last look, with the indices in `seen`.
    current: FxHashMap<LoadedModule, usize>,
    /// The number of the kernel's last device event. One is sent as a module has started or leaves.
    events: Option<(File, [u8; 24])>,
    next_reading_ns: u64,
    glanced_ns: u64,
}

impl Modules {
    /// Takes the first look, and returns the symbols that go with it.
    pub fn start(&mut self) -> Arc<Kallsyms> {
        self.events = File::open("/sys/kernel/uevent_seqnum").ok().map(|file| (file, [0; _]));
        self.has_new_events();
        self.read_list().unwrap_or_else(|| Arc::new(RunningKernel::default().listing()))
    }

    pub fn place(&mut self, address: u64, time: u64, images: &mut Images) -> Option<ImageAddress> {
        if self.periods.back().is_none_or(|last| last.times.end < time) {
            self.look(address);
        }
        while self.periods.get(1).is_some_and(|next| next.times.start + NEAR_NS <= time) {
            self.periods.pop_front();
        }
        let index = self.periods.iter().position(|period| time <= period.times.end);
        let index = index.or(self.periods.len().checked_sub(1))?;
        let mut in_period = |index: usize| {
            let Period { times, space } = &self.periods[index];
            let distance = times.start.saturating_sub(time).max(time.saturating_sub(times.end));
            let seen = &mut self.seen[space.mapping_at(address)?.image as usize];
            let place = seen.space(images).place(RuntimeAddress(address))?;
            Some((place, (seen.module.generation, seen.module.base), distance))
        };
        let after = in_period(index);
        let is_between = index > 0 && after.is_none_or(|(.., distance)| distance > 0);
        let before = is_between.then(|| in_period(index - 1)).flatten();
        let before = before.filter(|_| time < self.periods[index].times.start);
        match (before, after) {
            (Some((_, earlier, _)), Some((place, later, _))) => (earlier == later).then_some(place),
            (Some((place, _, distance)), None) | (None, Some((place, _, distance))) => {
                (distance < NEAR_NS || index == 0).then_some(place)
            }
            (None, None) => None,
        }
    }

    /// For a sample in the kernel's image. A module that leaves is thus missed before the next comes.
    pub fn glance(&mut self, time: u64) {
        if self.glanced_ns < time && self.events.is_some() && !self.seen.is_empty() {
            self.glanced_ns = now_ns();
            if self.has_new_events() {
                self.read_list();
            }
        }
    }

    fn has_new_events(&mut self) -> bool {
        let Some((file, before)) = &mut self.events else { return true };
        let mut now = [0; _];
        file.read_at(&mut now, 0).is_err() || std::mem::replace(before, now) != now
    }

    fn look(&mut self, address: u64) {
        let time = now_ns();
        let is_quiet = !self.has_new_events() && self.current.keys().all(|it| it.is_live);
        // A module that has not started yet has sent no event.
        let is_known = |last: &Period| last.space.mapping_at(address).is_some();
        match self.periods.back_mut() {
            Some(last) if is_quiet && (is_known(last) || time < self.next_reading_ns) => {
                last.times.end = time
            }
            _ => {
                if self.read_list().is_none() {
                    self.next_reading_ns = time + NEAR_NS.min(REST_PER_READING * (now_ns() - time));
                }
            }
        }
    }

    /// Returns the kernel's symbols, if a new module made it read them.
    fn read_list(&mut self) -> Option<Arc<Kallsyms>> {
        let (time, list) = (now_ns(), loaded_modules());
        let new = Vec::from_iter(list.iter().filter(|it| !self.current.contains_key(it)).cloned());
        if let Some(last) = self.periods.back_mut()
            && new.is_empty()
            && list.len() == self.current.len()
        {
            last.times.end = time;
            return None;
        }
        self.current.retain(|module, _| list.contains(module));
        let first_new = self.seen.len();
        for module in new {
            self.current.insert(module.clone(), self.seen.len());
            let (build_id, span) =
                (module_build_id(&module.name).unwrap_or_default(), module.span());
            let stubs = stubs_of(&module, &span);
            self.seen.push(Seen { module, build_id, span, stubs, listing: None, space: None });
        }
        // The symbols go with the module, so they cannot be left for later.
        let listing =
            (first_new < self.seen.len()).then(|| Arc::new(RunningKernel::default().listing()));
        let (end, later) =
            if listing.is_some() { (now_ns(), loaded_modules()) } else { (time, list.clone()) };
        for seen in &mut self.seen[first_new..] {
            let is_it = |it: &LoadedModule| it.generation == seen.module.generation;
            let whole = listing.clone().filter(|_| later.iter().any(is_it));
            // Only the first is kept in any case, and modules may come and go without end.
            let is_first = self.periods.is_empty();
            seen.listing = whole
                .map(|it| if is_first { it } else { it.only_module(&seen.module.name).into() });
        }
        let times = time..if later == list { end } else { time };
        self.periods.push_back(Period { times, space: self.current_space() });
        listing
    }

    fn current_space(&self) -> AddressSpace {
        let mut indices = Vec::from_iter(self.current.values().copied());
        indices.sort_by_key(|&index| self.seen[index].module.base);
        let (mut space, mut starting) = (AddressSpace::default(), Vec::new());
        for index in indices {
            let Seen { module, span, listing, .. } = &self.seen[index];
            space.insert(span.start, Mapping { end: span.end, image: index as u32, bias: 0 });
            if let Some(listing) = listing.as_ref().filter(|_| !module.is_live) {
                let parts = module.code(span.clone(), listing).parts;
                starting.extend(parts.into_iter().map(|(addresses, _)| (addresses, index as u32)));
            }
        }
        for (Range { start, end }, image) in starting {
            space.insert(start, Mapping { end, image, bias: 0 });
        }
        space
    }
}

/// The loader's stubs for far calls follow a module's last function, and have no symbols.
fn stubs_of(module: &LoadedModule, span: &Range<u64>) -> Option<Symbol> {
    let text =
        std::fs::read_to_string(format!("/sys/module/{}/sections/.plt", module.name)).ok()?;
    let address = u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()?;
    span.contains(&address).then(|| {
        let [start, limit] = [address, span.end].map(|it| ModuleAddress(it - module.base));
        Symbol { name: ".plt".into(), start, limit, ..Symbol::default() }
    })
}

impl Seen {
    fn space(&mut self, images: &mut Images) -> &AddressSpace {
        self.space.get_or_insert_with(|| {
            let code = self.listing.take().map(|it| self.module.code(self.span.clone(), &it));
            let (parts, names) = match code.filter(|code| !code.parts.is_empty()) {
                Some(mut code) => {
                    code.symbols.extend(self.stubs.take());
                    (code.parts, Names::Excerpts(Arc::new(move |_| code.symbols.clone())))
                }
                None => (vec![(self.span.clone(), self.module.base)], Names::Missing(GONE.into())),
            };
            let module = Module {
                path: format!("[{}]", self.module.name).into(),
                build_id: self.build_id.clone(),
                text: ModuleAddress(0)..ModuleAddress(parts[0].0.end.wrapping_sub(parts[0].1)),
                kind: ModuleKind::Kernel,
                ..Module::default()
            };
            let (image, mut space) = (images.add(module, names), AddressSpace::default());
            for (Range { start, end }, bias) in parts {
                space.insert(start, Mapping { end, image, bias });
            }
            space
        })
    }
}

//! The files that the patched processes map, each with its plan.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use arcprof_agent::hook::Watched;
use arcprof_collect::{Finder, Found, ThisMachine};
use arcprof_instrument::{Counter, Plan, Probing, Purpose};
use arcprof_isa::native::ARCHITECTURE;
use arcprof_linux::procfs::Region;
use arcprof_profile::names::names_module;
use arcprof_profile::{Caveat, Module, ModuleAddress, ModuleKind};
use arcprof_symbols::{Binary, DebugSearch, demangle};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::probes::Probes;
use crate::scope::CallScope;

pub struct File {
    /// In the order in which they were met.
    pub index: usize,
    pub binary: Arc<Binary>,
    pub module: Module,
    pub plan: Plan,
    pub is_counted: bool,
    pub needs_tracer: bool,
    probing: Probing,
}

/// A device, an inode, a size and a time of change.
type Version = (u64, u64, u64, i64, i64);

/// It is `None` for what is no module.
type Planned = OnceLock<Option<Arc<File>>>;

pub struct Files {
    pub scope: CallScope,
    pub probes: Option<Arc<dyn Probes>>,
    pub watched: Watched,
    search: DebugSearch,
    is_attaching: bool,
    /// A process waits for no plan but those of its own files.
    by_version: Mutex<FxHashMap<Version, Arc<Planned>>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// Each with its latest plan.
    all: Vec<Arc<File>>,
    by_first_counter: BTreeMap<u32, Arc<File>>,
}

impl Files {
    pub fn new(
        scope: CallScope,
        probes: Option<Arc<dyn Probes>>,
        search: DebugSearch,
        is_attaching: bool,
    ) -> Self {
        Self {
            scope,
            probes,
            watched: Watched::default(),
            search,
            is_attaching,
            by_version: Mutex::default(),
            known: Mutex::default(),
        }
    }

    /// `None` unless a program or library for this processor is behind the region.
    pub fn of_region(&self, tid: u32, region: &Region) -> Option<Arc<File>> {
        let status = region.open(tid)?.1.metadata().ok()?;
        let version =
            (status.dev(), status.ino(), status.len(), status.ctime(), status.ctime_nsec());
        let cell = self.by_version.lock().entry(version).or_default().clone();
        let plan = || match ThisMachine.find(&region.in_process(tid)) {
            Found::Binary(it) if it.architecture() == ARCHITECTURE => Some(self.add(it)),
            _ => None,
        };
        Some(self.get(cell.get_or_init(plan).as_ref()?.index))
    }

    pub fn is_planning(&self) -> bool {
        self.by_version.lock().values().any(|planned| planned.get().is_none())
    }

    fn add(&self, binary: Arc<Binary>) -> Arc<File> {
        let module = binary.describe();
        let is_counted = self.scope.modules.iter().any(|name| names_module(name, &module.path))
            || (self.scope.own_code
                && (module.kind == ModuleKind::Executable || !binary.is_packaged()));
        let probing =
            self.probes.as_ref().map(|probes| probes.wanted_in(&binary)).unwrap_or_default();
        let plan = self.plan(&binary, is_counted, &probing);
        let needs_tracer =
            self.probes.as_ref().is_some_and(|probes| probes.planned(&binary, &plan));
        log::debug!(
            "{:?}: {} counters, {} functions without room, {} bytes of trampolines",
            module.path,
            plan.counters.len(),
            plan.uncounted.len(),
            plan.region_size()
        );
        let mut known = self.known.lock();
        let index = known.all.len();
        known.put(File { index, binary, module, plan, is_counted, needs_tracer, probing })
    }

    fn plan(&self, binary: &Arc<Binary>, counts_calls: bool, probing: &Probing) -> Plan {
        let (is_probed, is_running) = (self.probes.is_some(), self.is_attaching);
        let purpose = Purpose { counts_calls, is_probed, is_running, watched: self.watched };
        Plan::new(binary, &self.search, purpose, probing)
    }

    /// The file with a plan that also watches the return to this link-time address, if it can.
    pub fn watching_return(&self, index: usize, site: u64) -> Arc<File> {
        /// Each plan takes time, and leaves its trampolines in the process.
        const MOST_PLANS: usize = 200;
        let latest = self.get(index);
        let File { ref binary, is_counted, needs_tracer, .. } = *latest;
        // Goroutines that are parked cannot be moved out of a new window.
        let is_possible = latest.probing.return_sites.len() < MOST_PLANS
            && (self.is_attaching || !binary.has_section(".go.buildinfo"));
        let probes = self.probes.as_ref().filter(|_| is_possible && !latest.watches_return(site));
        let Some(probes) = probes else { return latest };
        let mut probing =
            Probing { at_return_site: probes.at_return_site(), ..latest.probing.clone() };
        probing.return_sites.push(site);
        let (module, plan) = (latest.module.clone(), self.plan(binary, is_counted, &probing));
        let binary = binary.clone();
        self.known.lock().put(File {
            index,
            binary,
            module,
            plan,
            is_counted,
            needs_tracer,
            probing,
        })
    }

    pub fn get(&self, index: usize) -> Arc<File> {
        self.known.lock().all[index].clone()
    }

    pub fn counter(&self, number: u32) -> Option<(Arc<File>, Counter)> {
        let file = self.known.lock().by_first_counter.range(..=number).next_back()?.1.clone();
        let counter = *file.plan.counters.get((number - file.plan.numbers.start) as usize)?;
        Some((file, counter))
    }

    /// `None` unless there is an agent.
    pub fn not_intercepted(&self, what: &str, cause: &str) -> Option<Caveat> {
        let events = match (self.watched.heap, self.watched.locks) {
            (None, false) => return None,
            (None, true) => "Waits for locks",
            (Some(_), false) => "Allocations",
            (Some(_), true) => "Allocations and waits for locks",
        };
        Some(Caveat::NotIntercepted {
            events: events.into(),
            what: what.into(),
            cause: cause.into(),
        })
    }

    pub fn all(&self) -> Vec<Arc<File>> {
        self.known.lock().all.clone()
    }

    /// What the plans leave out, and the names that fit no file.
    pub fn caveats(&self) -> BTreeSet<Caveat> {
        let known = self.known.lock();
        let is_found =
            |name: &str| known.all.iter().any(|file| names_module(name, &file.module.path));
        let unfound =
            self.scope.modules.iter().filter(|name| !known.all.is_empty() && !is_found(name));
        let unfound = unfound.map(|name| Caveat::ModuleNeverLoaded { name: name.clone() });
        known.all.iter().flat_map(|file| file.caveats()).chain(unfound).collect()
    }
}

impl Known {
    fn put(&mut self, file: File) -> Arc<File> {
        let file = Arc::new(file);
        match self.all.get_mut(file.index) {
            Some(older) => *older = file.clone(),
            None => self.all.push(file.clone()),
        }
        if !file.plan.numbers.is_empty() {
            self.by_first_counter.insert(file.plan.numbers.start, file.clone());
        }
        file
    }
}

impl File {
    /// Also if that has been tried in vain.
    pub fn watches_return(&self, site: u64) -> bool {
        self.plan.return_sites.binary_search(&site).is_ok()
    }

    fn caveats(&self) -> impl Iterator<Item = Caveat> {
        let (plan, module) = (&self.plan, self.module.name());
        let is_blank =
            plan.obstacle.is_none() && plan.counters.is_empty() && plan.uncounted.is_empty();
        let own = [
            plan.obstacle,
            is_blank.then_some("it has neither symbols nor unwind tables to find its functions by"),
            plan.has_v8_builtins
                .then_some("V8 runs copies of its `Builtins_` functions, so those have no counts"),
        ];
        let missed = plan
            .misses_syscalls
            .then_some("it starts threads or programs where there is no room for a patch");
        let causes = own.into_iter().filter(|_| self.is_counted).chain([missed]).flatten();
        let name = |&address: &u64| match plan.symbols.find(ModuleAddress(address)) {
            Some(symbol) => demangle(&symbol.name).into_owned(),
            None => format!("[{module}+{address:#x}]"),
        };
        let functions: Vec<_> = plan.uncounted.iter().map(name).collect();
        functions
            .iter()
            .for_each(|function| log::debug!("{function:?} in {module:?} has no count"));
        let uncounted = (!functions.is_empty())
            .then(|| Caveat::FunctionsUncounted { module: module.to_string(), functions });
        let mut functions: Vec<_> = plan.unseen_jumps.iter().map(name).collect();
        functions.sort();
        functions.dedup();
        let unseen = (!functions.is_empty())
            .then(|| Caveat::TailCallsUnseen { module: module.to_string(), functions });
        causes
            .map(move |cause| Caveat::NotPatched { what: module.to_string(), cause: cause.into() })
            .chain(uncounted)
            .chain(unseen)
    }
}

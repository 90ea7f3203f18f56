//! Adds profiles up. Every rule here is commutative and associative, and the result is sorted, so
//! neither the order nor the grouping of the profiles shows in it.

mod sorted;
mod units;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use units::MetricSum;
pub use units::{Units, UnlikeUnits};

use crate::*;

const MOST_SLOW_CALLS: usize = 1000;

/// Memory follows the distinct rows, not the number of profiles. Timelines are dropped, since
/// the profiles share no clock.
#[derive(Default)]
pub struct Merger {
    /// Holds each module and function with only the fields that identify it.
    builder: ProfileBuilder,
    /// The best description found of each.
    modules: Table<ModuleId, Module>,
    declarations: FxHashMap<FunctionId, SourceLine>,
    /// The names that say more than their symbols.
    names: FxHashMap<FunctionId, String>,
    /// The sizes of the kernel's functions. Those from kallsyms include padding.
    kernel_sizes: FxHashMap<FunctionId, u64>,
    /// Where the builder has the code of each kernel. A profile without the vmlinux may differ.
    kernel_starts: FxHashMap<ModuleId, ModuleAddress>,
    metrics: Option<MetricSum>,
    /// The samples of the highest so far, for each metric that is a peak.
    peaks: FxHashMap<MetricId, ((u64, u64), Vec<Sample>)>,
    /// By topic.
    caveats: BTreeMap<Caveat, Caveat>,
    /// Some of the heap's figures are estimates of unknown error, as from a pprof file.
    lacks_heap_errors: bool,
    threads_by_name: bool,
}

impl Merger {
    /// Threads of one name become one, without ids. Otherwise each new process adds its own copy
    /// of every stack.
    pub fn with_threads_by_name() -> Self {
        Self { threads_by_name: true, ..Self::default() }
    }

    pub fn add(&mut self, profile: &Profile) -> Result<(), UnlikeUnits> {
        let is_first = self.metrics.is_none();
        let metrics = self.metrics.get_or_insert_with(|| MetricSum::new(profile)).add(profile)?;
        self.add_run(profile, is_first);
        self.lacks_heap_errors |= profile.run.heap.is_none()
            && profile.metrics.rows().iter().any(|it| it.is_of_heap() && !it.is_exact);

        let mut builder = std::mem::take(&mut self.builder);
        let modules = profile.modules.map(|module| self.add_module(&mut builder, module));
        let profile = &*self.with_kernels_in_place(profile, &modules);
        let mut remap = Remap::new(profile, &mut builder);
        // Until the earliest start is known, slow calls have the calendar's time.
        remap.delay_ns = profile.run.started_unix_ns.unwrap_or(0);
        remap.metrics = metrics.map(|&id| Some(id));
        remap.modules = modules.map(|&id| Some(id));
        for id in profile.functions.ids() {
            let function = remap.function_row(id);
            remap.functions[id] = Some(self.add_function(remap.to, function));
        }
        if self.threads_by_name {
            remap.threads = profile.threads.map(|Thread { name, process_name, .. }| {
                let (name, process_name) = (name.clone(), process_name.clone());
                Some(remap.to.thread(Thread { name, process_name, ..Thread::default() }))
            });
        }
        remap.copy_all_but_samples();
        remap.to.keep_slowest(MOST_SLOW_CALLS);
        for (id, metric) in profile.metrics.iter() {
            if metric.merging == Merging::Peak {
                self.add_peak(&mut remap, id);
                continue;
            }
            for sample in profile.samples_of(id) {
                let sample = remap.sample(sample);
                remap.to.add_sample(sample);
            }
        }
        self.builder = builder;
        Ok(())
    }

    fn with_kernels_in_place<'a>(
        &mut self,
        profile: &'a Profile,
        new_ids: &Table<ModuleId, ModuleId>,
    ) -> Cow<'a, Profile> {
        let mut moved = Cow::Borrowed(profile);
        for (id, module) in profile.modules.iter().filter(|(_, it)| it.is_kernel_image()) {
            let start = *self.kernel_starts.entry(new_ids[id]).or_insert(module.text.start);
            if start != module.text.start {
                moved.to_mut().move_code(id, start.0.wrapping_sub(module.text.start.0));
            }
        }
        moved
    }

    fn add_peak(&mut self, remap: &mut Remap, metric: MetricId) {
        let from = remap.from;
        // Decides between equal peaks whatever their order, and however their rows were joined.
        let digest = from.samples_of(metric).fold(0, |sum: u64, sample| {
            let frame = |at| (&from.function_at(at).name, from.locations[at].address);
            let frames: Vec<_> = from.walk(sample.stack).map(frame).collect();
            let thread = remap.thread(sample.thread);
            let labels = sample.labels.map(|id| &from.labels[id]);
            let key = (frames, &remap.to.profile().threads[thread], labels);
            sum.wrapping_add(FxBuildHasher.hash_one(key).wrapping_mul(sample.amount.weight))
        });
        let rank = (from.total_of(metric).weight, digest);
        let highest = self.peaks.entry(remap.metric(metric)).or_default();
        if rank > highest.0 {
            *highest = (rank, from.samples_of(metric).map(|it| remap.sample(it)).collect());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.metrics.is_none()
    }

    pub fn finish(mut self) -> Profile {
        let peaks = self.peaks.into_values().flat_map(|(_, samples)| samples);
        peaks.for_each(|sample| _ = self.builder.add_sample(sample));
        let mut profile = self.builder.finish();
        for (function, declared) in self.declarations {
            profile.functions[function].declared = declared;
        }
        for (function, name) in self.names {
            profile.functions[function].name = name;
        }
        for (function, size) in self.kernel_sizes {
            profile.functions[function].size = size;
        }
        for call in &mut profile.slow_calls {
            call.start_ns = call.start_ns.saturating_sub(profile.run.started_unix_ns.unwrap_or(0));
        }
        profile.modules = self.modules;
        for (id, start) in self.kernel_starts {
            profile.move_code(id, profile.modules[id].text.start.0.wrapping_sub(start.0));
        }
        let mut caveats: BTreeSet<_> = self.caveats.into_values().collect();
        if let Some(metrics) = self.metrics {
            caveats.extend(metrics.rates_differ.then_some(Caveat::DifferentRates));
            metrics.store(&mut profile);
        }
        caveats.extend(several_builds(&profile));
        if profile.run.scopes.len() > 1 {
            caveats.insert(Caveat::DifferentScopes);
        }
        if !profile.arcs.is_empty() && profile.run.uncounted.take().is_some() {
            caveats.insert(Caveat::CallsOfSomeFiles);
        }
        profile.run.caveats = caveats.into_iter().collect();
        profile.run.heap.take_if(|_| self.lacks_heap_errors);
        profile.run.cpu_ns_by_run.sort_unstable();
        sorted::sorted(&profile)
    }

    /// One build is one module, wherever and whenever each host installed it. A copy without
    /// `text` may have file offsets for addresses, and so stays apart.
    fn add_module(&mut self, builder: &mut ProfileBuilder, module: &Module) -> ModuleId {
        let text = ModuleAddress(0)..ModuleAddress((!module.text.is_empty()).into());
        let id = builder.module(match module.build_id.as_slice() {
            [] => Module { symbols: SymbolQuality::default(), ..module.clone() },
            build_id => Module { build_id: build_id.to_vec(), text, ..Module::default() },
        });
        let rank = |module: &Module| (Reverse(module.symbols), sorted::module_key(module));
        if id.index() == self.modules.len() {
            self.modules.push(module.clone());
        } else if self.modules[id] != *module && rank(module) < rank(&self.modules[id]) {
            self.modules[id] = module.clone();
        }
        id
    }

    /// A function with an address is the same one on a host that lacks its debug information.
    fn add_function(&mut self, builder: &mut ProfileBuilder, mut function: Function) -> FunctionId {
        let in_kernel =
            function.module.is_some_and(|id| self.modules[id].kind == ModuleKind::Kernel);
        let size =
            (in_kernel && function.size > 0).then(|| std::mem::replace(&mut function.size, 1));
        if function.start == ModuleAddress::default() && size.is_none() {
            return builder.function(function);
        }
        let declared = std::mem::take(&mut function.declared);
        let length = names::name_in_symbol(&function).len();
        let full_name = (length < function.name.len()).then(|| function.name.clone());
        function.name.truncate(length);
        let id = builder.function(function);
        if let Some(size) = size {
            self.kernel_sizes.entry(id).and_modify(|it| *it = size.min(*it)).or_insert(size);
        }
        self.names.extend(full_name.map(|name| (id, name)));
        let files = &builder.profile().files;
        let rank = |source: SourceLine| (source.file.map(|file| &files[file]), source.line);
        let best = self.declarations.entry(id).or_insert(declared);
        if *best != declared && rank(declared) > rank(*best) {
            *best = declared;
        }
        id
    }

    fn add_caveat(&mut self, new: &Caveat) {
        let topic = new.topic();
        let joined = self.caveats.get(&topic).and_then(|old| old.joined_with(new));
        self.caveats.insert(topic, joined.unwrap_or_else(|| new.clone()));
    }

    fn add_run(&mut self, profile: &Profile, is_first: bool) {
        let other = &profile.run;
        other.caveats.iter().for_each(|caveat| self.add_caveat(caveat));
        let run = self.builder.run();
        if is_first {
            (run.command, run.host, run.cpu_ns) =
                (other.command.clone(), other.host.clone(), Some(0));
            run.idle = Some(Idle::default());
        }
        for (ours, theirs) in [(&mut run.command, &other.command), (&mut run.host, &other.host)] {
            if ours != theirs {
                ours.clear();
            }
        }
        let uncounted = other.uncounted.filter(|_| profile.arcs.is_empty());
        run.uncounted = run.uncounted.into_iter().chain(uncounted).min();
        run.started_unix_ns = run.started_unix_ns.into_iter().chain(other.started_unix_ns).min();
        if other.endings.is_empty() {
            run.endings.insert(Ending::Unknown, 1);
        }
        for (&ending, &runs) in &other.endings {
            let sum = run.endings.entry(ending).or_default();
            // A source that does not tell its ending does not tell how many runs it holds.
            *sum = if ending == Ending::Unknown { 1 } else { sum.saturating_add(runs) };
        }
        other.heap.iter().for_each(|heap| run.heap.get_or_insert_default().merge(heap));
        run.failed_children.extend(other.failed_children.iter().cloned());
        run.scopes.extend(other.scopes.iter().cloned());
        run.unmeasured.extend(other.unmeasured.iter().cloned());
        match other.cpu_ns_by_run.as_slice() {
            [] => run.cpu_ns_by_run.extend(other.cpu_ns),
            times => run.cpu_ns_by_run.extend(times),
        }
        run.cpu_ns = run.cpu_ns.zip(other.cpu_ns).map(|(ours, theirs)| ours.saturating_add(theirs));
        run.idle = run.idle.zip(other.idle).map(|(ours, theirs)| Idle {
            idle_ns: ours.idle_ns.saturating_add(theirs.idle_ns),
            available_ns: ours.available_ns.saturating_add(theirs.available_ns),
        });
        run.wall_ns = run.wall_ns.saturating_add(other.wall_ns);
        run.lost_samples = run.lost_samples.saturating_add(other.lost_samples);
        run.lost_calls = run.lost_calls.saturating_add(other.lost_calls);
    }
}

/// Without the labels, command lines and names to which no measurement refers. The sum of a slice
/// would otherwise hold what its filter was meant to keep out.
pub fn without_unused_rows(sum: &Profile) -> Profile {
    let mut builder = ProfileBuilder::default();
    *builder.run() = sum.run.clone();
    let mut remap = Remap::new(sum, &mut builder);
    sum.metrics.ids().for_each(|id| _ = remap.metric(id));
    sum.modules.ids().for_each(|id| _ = remap.module(id));
    for sample in sum.samples.rows() {
        let sample = remap.sample(sample);
        remap.to.add_sample(sample);
    }
    remap.copy_calls();
    sorted::sorted(&builder.finish())
}

fn several_builds(profile: &Profile) -> Vec<Caveat> {
    let built = profile.modules.rows().iter().filter(|module| !module.build_id.is_empty());
    let builds: BTreeSet<_> = built.map(|module| (module.name(), &module.build_id)).collect();
    let names: Vec<_> = builds.into_iter().map(|(name, _)| name).collect();
    let repeated = names.windows(2).filter(|pair| pair[0] == pair[1]);
    repeated.map(|pair| Caveat::DifferentBuilds { module: pair[0].to_string() }).collect()
}

#[cfg(test)]
mod tests;

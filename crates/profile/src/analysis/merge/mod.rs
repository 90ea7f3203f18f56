//! Adds profiles up. Every rule here is commutative and associative, and the result is sorted, so
//! neither the order nor the grouping of the profiles shows in it.

mod sorted;
mod units;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use units::MetricSum;
pub use units::{Units, UnlikeUnits};

use crate::*;

/// Memory follows the distinct rows, not the number of profiles. Timelines are dropped, since
/// the profiles share no clock.
#[derive(Default)]
pub struct Merger {
    /// Holds each module and function with only the fields that identify it.
    builder: ProfileBuilder,
    /// The best description found of each.
    modules: Table<ModuleId, Module>,
    declarations: FxHashMap<FunctionId, SourceLine>,
    metrics: Option<MetricSum>,
    warnings: BTreeSet<String>,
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
        self.add_run(&profile.run, is_first);
        let locations = self.add_code(profile);

        let builder = &mut self.builder;
        let mut stacks: Table<StackId, StackId> = Table::default();
        for stack in profile.stacks.rows() {
            let callers = stack.callers.map(|id| stacks[id]);
            stacks.push(builder.stack(callers, locations[stack.location]));
        }
        let threads = profile.threads.map(|thread| match self.threads_by_name {
            true => builder.thread(Thread { pid: 0, tid: 0, ..thread.clone() }),
            false => builder.thread(thread.clone()),
        });
        for &Sample { metric, thread, stack, amount } in profile.samples.rows() {
            let (metric, thread, stack) = (metrics[metric], threads[thread], stacks[stack]);
            builder.add_sample(Sample { metric, thread, stack, amount });
        }
        for &CallArc { site, callee, calls } in &profile.arcs {
            let site = site.map(|id| locations[id]);
            builder.add_arc(CallArc { site, callee: locations[callee], calls });
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.metrics.is_none()
    }

    pub fn finish(mut self) -> Profile {
        let mut profile = self.builder.finish();
        for (function, declared) in self.declarations {
            profile.functions[function].declared = declared;
        }
        profile.modules = self.modules;
        if let Some(metrics) = self.metrics {
            self.warnings.extend(metrics.warning().map(String::from));
            metrics.store(&mut profile);
        }
        self.warnings.extend(several_builds(&profile));
        if profile.run.scopes.len() > 1 {
            self.warnings.insert(
                "The files have different scopes, so some code or time is in only some of them."
                    .into(),
            );
        }
        profile.run.warnings = self.warnings.into_iter().collect();
        profile.run.cpu_ns_by_run.sort_unstable();
        sorted::sorted(profile)
    }

    fn add_code(&mut self, profile: &Profile) -> Table<LocationId, LocationId> {
        let modules = profile.modules.map(|module| self.add_module(module));
        let files = profile.files.map(|path| self.builder.file(path));
        let source =
            |source: SourceLine| SourceLine { file: source.file.map(|id| files[id]), ..source };
        let functions = profile.functions.map(|function| {
            let module = function.module.map(|id| modules[id]);
            self.add_function(Function {
                module,
                declared: source(function.declared),
                ..function.clone()
            })
        });
        let frame = |frame: &Frame| Frame {
            function: functions[frame.function],
            source: source(frame.source),
        };
        profile.locations.map(|location| {
            let (address, inlined) = (location.address, location.inlined.iter().map(frame));
            let frame = frame(&location.frame);
            self.builder.location(Location { address, frame, inlined: inlined.collect() })
        })
    }

    /// One build is one module, wherever and whenever each host installed it.
    fn add_module(&mut self, module: &Module) -> ModuleId {
        let id = self.builder.module(match module.build_id.as_slice() {
            [] => Module { symbols: SymbolQuality::default(), ..module.clone() },
            build_id => Module { build_id: build_id.to_vec(), ..Module::default() },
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
    fn add_function(&mut self, mut function: Function) -> FunctionId {
        if function.start == ModuleAddress::default() {
            return self.builder.function(function);
        }
        let declared = std::mem::take(&mut function.declared);
        let id = self.builder.function(function);
        let files = &self.builder.profile().files;
        let rank = |source: SourceLine| (source.file.map(|file| &files[file]), source.line);
        let best = self.declarations.entry(id).or_insert(declared);
        if *best != declared && rank(declared) > rank(*best) {
            *best = declared;
        }
        id
    }

    fn add_run(&mut self, other: &Run, is_first: bool) {
        self.warnings.extend(other.warnings.iter().cloned());
        let run = self.builder.run();
        if is_first {
            (run.command, run.cpu_ns) = (other.command.clone(), Some(0));
        } else if run.command != other.command {
            run.command.clear();
        }
        if other.endings.is_empty() {
            run.endings.insert(Ending::Unknown, 1);
        }
        for (&ending, &runs) in &other.endings {
            let sum = run.endings.entry(ending).or_default();
            // A source that does not tell its ending does not tell how many runs it holds.
            *sum = if ending == Ending::Unknown { 1 } else { sum.saturating_add(runs) };
        }
        run.failed_children.extend(other.failed_children.iter().cloned());
        run.scopes.extend(other.scopes.iter().cloned());
        run.unmeasured.extend(other.unmeasured.iter().cloned());
        match other.cpu_ns_by_run.as_slice() {
            [] => run.cpu_ns_by_run.extend(other.cpu_ns),
            times => run.cpu_ns_by_run.extend(times),
        }
        run.cpu_ns = run.cpu_ns.zip(other.cpu_ns).map(|(ours, theirs)| ours.saturating_add(theirs));
        run.wall_ns = run.wall_ns.saturating_add(other.wall_ns);
        run.lost_samples = run.lost_samples.saturating_add(other.lost_samples);
        run.lost_calls = run.lost_calls.saturating_add(other.lost_calls);
    }
}

fn several_builds(profile: &Profile) -> Vec<String> {
    let built = profile.modules.rows().iter().filter(|module| !module.build_id.is_empty());
    let mut names: Vec<_> = built.map(Module::name).collect();
    names.sort_unstable();
    let warning = |name| {
        format!("The files hold different builds of {name}, whose functions are listed apart.")
    };
    names.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| warning(&pair[0])).collect()
}

#[cfg(test)]
mod tests;

//! The profile that every source produces and every report reads.

mod caveat;
mod caveat_figures;
mod code;
mod distinct;
mod durations;
mod gap;
mod intercepted;
mod labels;
mod measure;
mod probed;
mod run;
mod table;

pub use caveat::Caveat;
pub use code::*;
pub use distinct::{Distinct, RankedDistinct};
pub use durations::Durations;
pub use gap::Gap;
pub use intercepted::*;
pub use labels::*;
pub use measure::*;
pub use probed::*;
pub use run::*;
pub use table::*;

/// Build one with [`crate::ProfileBuilder`], which keeps the rows distinct.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub run: Run,
    pub metrics: Table<MetricId, Metric>,
    pub modules: Table<ModuleId, Module>,
    /// Paths of source files.
    pub files: Table<FileId, String>,
    pub functions: Table<FunctionId, Function>,
    pub locations: Table<LocationId, Location>,
    pub stacks: Table<StackId, Stack>,
    pub threads: Table<ThreadId, Thread>,
    pub labels: Table<LabelsId, Labels>,
    pub samples: Table<SampleId, Sample>,
    /// In order of time; empty when the source has no times.
    pub timeline: Vec<Moment>,
    pub arcs: Vec<CallArc>,
    pub timed_calls: Vec<TimedCalls>,
    pub slow_calls: Vec<SlowCall>,
}

impl Profile {
    /// The machine-code function that holds `location`.
    pub fn function_at(&self, location: LocationId) -> &Function {
        &self.functions[self.locations[location].frame.function]
    }

    pub fn module_of(&self, function: &Function) -> Option<&Module> {
        function.module.map(|module| &self.modules[module])
    }

    /// Adds `shift` to the addresses of a module's functions and locations.
    pub fn move_code(&mut self, module: ModuleId, shift: u64) {
        for id in self.locations.ids() {
            if self.function_at(id).module == Some(module) {
                self.locations[id].address.0 = self.locations[id].address.0.wrapping_add(shift);
            }
        }
        for id in self.functions.ids() {
            let function = &mut self.functions[id];
            if function.module == Some(module) && function.size > 0 {
                function.start.0 = function.start.0.wrapping_add(shift);
            }
        }
    }

    /// The locations of a stack, innermost first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(Some(stack), |&stack| self.stacks[stack].callers)
            .map(|stack| self.stacks[stack].location)
    }

    pub fn samples_of(&self, metric: MetricId) -> impl Iterator<Item = &Sample> {
        let parts = self.parts_of(metric);
        self.samples.rows().iter().filter(move |sample| parts.contains(&sample.metric))
    }

    /// The metrics whose samples are those of `metric`.
    pub fn parts_of(&self, metric: MetricId) -> [MetricId; 2] {
        self.metrics[metric].parts.unwrap_or([metric; 2])
    }

    pub fn total_of(&self, metric: MetricId) -> Amount {
        self.samples_of(metric).map(|sample| sample.amount).sum()
    }

    /// Whether the metric's weights are estimates whose amounts hold their variances.
    pub fn has_errors(&self, metric: MetricId) -> bool {
        let metric = &self.metrics[metric];
        metric.is_of_heap() && !metric.is_exact && self.run.heap.is_some()
    }

    /// Adds wall-clock time as the last metric, if there are running and waiting time.
    pub fn add_wall(&mut self) -> Option<MetricId> {
        // Another tool's wall-clock time holds the running time already.
        let metrics = || {
            self.metrics
                .iter()
                .filter(|(_, metric)| !metric.name.contains("wall") && !metric.is_of_locks())
        };
        let with_unit = |unit| Some(metrics().find(|(_, metric)| metric.unit == unit)?.0);
        let parts = [with_unit(Unit::CpuNanoseconds)?, with_unit(Unit::WaitNanoseconds)?];
        let waiting = self.metrics[parts[1]].clone();
        Some(self.metrics.push(Metric { name: "wall".into(), parts: Some(parts), ..waiting }))
    }

    /// Drops the other samples, with their moments.
    pub fn retain_samples(&mut self, mut is_kept: impl FnMut(&Sample) -> bool) {
        let mut samples = Table::default();
        let new_ids = self.samples.map(|sample| is_kept(sample).then(|| samples.push(*sample)));
        self.samples = samples;
        self.timeline.retain_mut(|it| new_ids[it.sample].map(|id| it.sample = id).is_some());
    }

    /// For each machine-code function, whether it is in the stack of any sample.
    pub fn sampled_functions(&self) -> Table<FunctionId, bool> {
        let used = self.stacks_under(self.samples.rows().iter());
        let mut sampled = self.functions.map(|_| false);
        for (_, stack) in self.stacks.iter().filter(|&(id, _)| used[id]) {
            sampled[self.locations[stack.location].frame.function] = true;
        }
        sampled
    }

    /// For each stack, whether it is that of one of `samples`, or the outer part of one.
    pub fn stacks_under<'a>(
        &self,
        samples: impl Iterator<Item = &'a Sample>,
    ) -> Table<StackId, bool> {
        let mut used = self.stacks.map(|_| false);
        samples.for_each(|sample| used[sample.stack] = true);
        for (id, stack) in self.stacks.iter().rev() {
            if let Some(callers) = stack.callers.filter(|_| used[id]) {
                used[callers] = true;
            }
        }
        used
    }

    /// For each stack, whether any of its locations passes `test`.
    pub fn stacks_holding(&self, test: impl FnMut(&Location) -> bool) -> Table<StackId, bool> {
        let passes = self.locations.map(test);
        let mut holds = Table::default();
        for stack in self.stacks.rows() {
            holds.push(passes[stack.location] || stack.callers.is_some_and(|id| holds[id]));
        }
        holds
    }
}

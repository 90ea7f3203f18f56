//! The profile that every source produces and every report reads.

mod code;
mod distinct;
mod measure;
mod run;
mod table;

pub use code::*;
pub use distinct::Distinct;
pub use measure::*;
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
    pub samples: Table<SampleId, Sample>,
    /// In order of time; empty when the source has no times.
    pub timeline: Vec<Moment>,
    pub arcs: Vec<CallArc>,
}

impl Profile {
    /// The machine-code function that holds `location`.
    pub fn function_at(&self, location: LocationId) -> &Function {
        &self.functions[self.locations[location].frame.function]
    }

    pub fn module_of(&self, function: &Function) -> Option<&Module> {
        function.module.map(|module| &self.modules[module])
    }

    /// The locations of a stack, innermost first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(Some(stack), |&stack| self.stacks[stack].callers)
            .map(|stack| self.stacks[stack].location)
    }

    pub fn samples_of(&self, metric: MetricId) -> impl Iterator<Item = &Sample> {
        self.samples.rows().iter().filter(move |sample| sample.metric == metric)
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

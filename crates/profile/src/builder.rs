//! Builds a profile in which no row occurs twice.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::*;

#[derive(Default)]
pub struct ProfileBuilder {
    profile: Profile,
    metrics: FxHashMap<Metric, MetricId>,
    modules: FxHashMap<Module, ModuleId>,
    files: FxHashMap<String, FileId>,
    functions: FxHashMap<Function, FunctionId>,
    locations: FxHashMap<Location, LocationId>,
    stacks: FxHashMap<Stack, StackId>,
    threads: FxHashMap<Thread, ThreadId>,
    samples: FxHashMap<(MetricId, ThreadId, StackId), SampleId>,
    arcs: FxHashMap<(Option<LocationId>, LocationId), usize>,
}

pub(crate) fn intern<I: Id, T: Clone + Eq + Hash>(
    known: &mut FxHashMap<T, I>,
    table: &mut Table<I, T>,
    row: T,
) -> I {
    *known.entry(row).or_insert_with_key(|row| table.push(row.clone()))
}

impl ProfileBuilder {
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn run(&mut self) -> &mut Run {
        &mut self.profile.run
    }

    pub fn metric(&mut self, metric: Metric) -> MetricId {
        intern(&mut self.metrics, &mut self.profile.metrics, metric)
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        intern(&mut self.modules, &mut self.profile.modules, module)
    }

    pub fn file(&mut self, path: &str) -> FileId {
        match self.files.get(path) {
            Some(&file) => file,
            None => intern(&mut self.files, &mut self.profile.files, path.to_owned()),
        }
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        intern(&mut self.functions, &mut self.profile.functions, function)
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        intern(&mut self.locations, &mut self.profile.locations, location)
    }

    /// A location in `function` about which nothing else is known.
    pub fn bare_location(&mut self, function: Function, address: ModuleAddress) -> LocationId {
        let frame = Frame { function: self.function(function), source: SourceLine::default() };
        self.location(Location { address, frame, inlined: Vec::new() })
    }

    /// The location that stands for the missing outer frames of a cut stack.
    pub fn cut_marker(&mut self) -> LocationId {
        let kind = FunctionKind::CutMarker;
        let marker = Function { name: "[cut stack]".into(), kind, ..Function::default() };
        self.bare_location(marker, ModuleAddress::default())
    }

    pub fn stack(&mut self, callers: Option<StackId>, location: LocationId) -> StackId {
        intern(&mut self.stacks, &mut self.profile.stacks, Stack { callers, location })
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        intern(&mut self.threads, &mut self.profile.threads, thread)
    }

    pub fn add_sample(&mut self, sample: Sample) -> SampleId {
        let samples = &mut self.profile.samples;
        let id = *self
            .samples
            .entry((sample.metric, sample.thread, sample.stack))
            .or_insert_with(|| samples.push(Sample { amount: Amount::default(), ..sample }));
        samples[id].amount += sample.amount;
        id
    }

    pub fn add_moment(&mut self, moment: Moment) {
        self.profile.timeline.push(moment);
    }

    pub fn add_arc(&mut self, arc: CallArc) {
        let arcs = &mut self.profile.arcs;
        let index = *self.arcs.entry((arc.site, arc.callee)).or_insert_with(|| {
            arcs.push(CallArc { calls: 0, ..arc });
            arcs.len() - 1
        });
        arcs[index].calls = arcs[index].calls.saturating_add(arc.calls);
    }

    /// Forgets the samples, times and calls once they are stored; every other id stays valid.
    pub fn clear_measurements(&mut self) {
        self.samples.clear();
        self.arcs.clear();
        self.profile.samples = Table::default();
        self.profile.timeline.clear();
        self.profile.arcs.clear();
    }

    pub fn finish(mut self) -> Profile {
        self.profile.timeline.sort_by_key(|moment| moment.microseconds);
        self.profile
    }
}

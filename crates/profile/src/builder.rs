//! Builds a profile in which no row occurs twice.

use rustc_hash::FxHashMap;

use crate::*;

#[derive(Default)]
pub struct ProfileBuilder {
    profile: Profile,
    metrics: Distinct,
    modules: Distinct,
    files: Distinct,
    functions: RankedDistinct,
    locations: RankedDistinct,
    stacks: RankedDistinct,
    threads: Distinct,
    labels: Distinct,
    samples: RankedDistinct,
    arcs: Distinct,
    timed_calls: Distinct,
}

impl ProfileBuilder {
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn run(&mut self) -> &mut Run {
        &mut self.profile.run
    }

    pub fn metric(&mut self, metric: Metric) -> MetricId {
        self.metrics.intern(&mut self.profile.metrics, metric)
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        self.modules.intern(&mut self.profile.modules, module)
    }

    pub fn file(&mut self, path: &str) -> FileId {
        let files = &mut self.profile.files;
        match self.files.find_or_add(path, |row| files.rows()[row] == path) {
            Some(row) => FileId::from_index(row),
            None => files.push(path.to_owned()),
        }
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        self.functions.intern(&mut self.profile.functions, function.start.0, function)
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        self.locations.intern(&mut self.profile.locations, location.address.0, location)
    }

    /// A location in `function` about which nothing else is known.
    pub fn bare_location(&mut self, function: Function, address: ModuleAddress) -> LocationId {
        let frame = Frame { function: self.function(function), source: SourceLine::default() };
        self.location(Location { address, frame, inlined: Vec::new() })
    }

    /// The location that stands for the missing outer frames of a cut stack.
    pub fn cut_marker(&mut self) -> LocationId {
        self.marker(Function::CUT, FunctionKind::CutMarker)
    }

    /// The one frame of the CPU time that could not be sampled.
    pub fn unsampled_marker(&mut self) -> LocationId {
        self.marker(Function::UNSAMPLED, FunctionKind::Unsampled)
    }

    /// The one frame of the time that counting calls has cost.
    pub fn counting_marker(&mut self) -> LocationId {
        self.marker(Function::COUNTING, FunctionKind::Counting)
    }

    /// The location of code in no known module.
    pub fn unknown_marker(&mut self) -> LocationId {
        self.marker("[unknown]", FunctionKind::Unnamed)
    }

    fn marker(&mut self, name: &str, kind: FunctionKind) -> LocationId {
        let function = Function { name: name.into(), kind, ..Function::default() };
        self.bare_location(function, ModuleAddress::default())
    }

    pub fn stack(&mut self, callers: Option<StackId>, location: LocationId) -> StackId {
        self.stacks.intern(
            &mut self.profile.stacks,
            location.index() as u64,
            Stack { callers, location },
        )
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        self.threads.intern(&mut self.profile.threads, thread)
    }

    pub fn labels(&mut self, labels: Labels) -> Option<LabelsId> {
        (!labels.is_empty()).then(|| self.labels.intern(&mut self.profile.labels, labels))
    }

    pub fn add_sample(&mut self, sample: Sample) -> SampleId {
        let samples = &mut self.profile.samples;
        let key = |sample: &Sample| (sample.metric, sample.thread, sample.stack, sample.labels);
        let known = self.samples.find_or_add(sample.stack.index() as u64, key(&sample), |row| {
            key(&samples.rows()[row]) == key(&sample)
        });
        let Some(id) = known.map(SampleId::from_index) else { return samples.push(sample) };
        samples[id].amount += sample.amount;
        id
    }

    pub fn add_moment(&mut self, moment: Moment) {
        self.profile.timeline.push(moment);
    }

    pub fn add_arc(&mut self, arc: CallArc) {
        let arcs = &mut self.profile.arcs;
        let key = |arc: &CallArc| (arc.site, arc.callee, arc.labels);
        match self.arcs.find_or_add(key(&arc), |row| key(&arcs[row]) == key(&arc)) {
            Some(row) => arcs[row].calls = arcs[row].calls.saturating_add(arc.calls),
            None => arcs.push(arc),
        }
    }

    pub fn add_timed_calls(&mut self, calls: TimedCalls) {
        let rows = &mut self.profile.timed_calls;
        let key = |it: &TimedCalls| (it.probe.clone(), it.thread, it.site, it.labels);
        match self.timed_calls.find_or_add(key(&calls), |row| key(&rows[row]) == key(&calls)) {
            Some(row) => rows[row].figures.merge(&calls.figures),
            None => rows.push(calls),
        }
    }

    pub fn add_slow_call(&mut self, call: SlowCall) {
        self.profile.slow_calls.push(call);
    }

    /// Of the slow calls so far, only so many of the longest stay.
    pub fn keep_slowest(&mut self, most: usize) {
        let calls = &mut self.profile.slow_calls;
        calls.sort_by(|a, b| {
            (b.duration_ns, a.start_ns, &a.probe).cmp(&(a.duration_ns, b.start_ns, &b.probe))
        });
        calls.truncate(most);
    }

    /// Puts the labels on all samples and calls, in place of any of the same keys. Add no more of
    /// those until `clear_measurements`.
    pub fn give_labels(&mut self, given: &Labels) {
        if given.is_empty() {
            return;
        }
        let Profile { labels, samples, arcs, timed_calls, slow_calls, .. } = &mut self.profile;
        let mut new_ids = FxHashMap::default();
        let mut give = |id: &mut Option<LabelsId>| {
            *id = Some(*new_ids.entry(*id).or_insert_with(|| {
                let mut own = id.map(|id| labels[id].clone()).unwrap_or_default();
                own.retain(|(key, _)| given.iter().all(|(other, _)| other != key));
                self.labels.intern(labels, &own | given)
            }));
        };
        samples.ids().for_each(|id| give(&mut samples[id].labels));
        arcs.iter_mut().for_each(|arc| give(&mut arc.labels));
        timed_calls.iter_mut().for_each(|calls| give(&mut calls.labels));
        slow_calls.iter_mut().for_each(|call| give(&mut call.labels));
    }

    /// Forgets the samples, times and calls once they are stored; every other id stays valid.
    pub fn clear_measurements(&mut self) {
        let Profile { samples, timeline, arcs, timed_calls, slow_calls, .. } = &mut self.profile;
        (*samples, *timeline, *arcs, *timed_calls, *slow_calls) = Default::default();
        (self.samples, self.arcs, self.timed_calls) = Default::default();
    }

    /// These measurements, with the other tables of the profile whose ids they use.
    pub fn finish_with(self, mut tables: Profile) -> Profile {
        // Only the end of a recording shows that it has never had to sample.
        if tables.run.heap.as_ref().is_some_and(|heap| !heap.is_sampled) {
            let metrics = &mut tables.metrics;
            metrics.ids().for_each(|id| metrics[id].is_exact |= metrics[id].is_of_heap());
        }
        let Profile { samples, timeline, arcs, timed_calls, slow_calls, .. } = self.finish();
        Profile { samples, timeline, arcs, timed_calls, slow_calls, ..tables }
    }

    pub fn finish(mut self) -> Profile {
        self.profile.timeline.sort_by_key(|moment| moment.microseconds);
        self.profile
    }
}

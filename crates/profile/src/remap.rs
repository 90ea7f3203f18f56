//! Copies the rows of a profile to a builder, in which they get new ids.

use crate::*;

/// The new id of each row that has one so far.
type NewIds<I> = Table<I, Option<I>>;

/// A row is copied when it is first needed. To replace one, set its new id before that.
pub struct Remap<'a> {
    pub from: &'a Profile,
    pub to: &'a mut ProfileBuilder,
    pub metrics: NewIds<MetricId>,
    pub modules: NewIds<ModuleId>,
    pub functions: NewIds<FunctionId>,
    pub locations: NewIds<LocationId>,
    pub threads: NewIds<ThreadId>,
    /// Is added to the start of each slow call.
    pub delay_ns: u64,
    files: NewIds<FileId>,
    stacks: NewIds<StackId>,
    labels: NewIds<LabelsId>,
}

impl<'a> Remap<'a> {
    pub fn new(from: &'a Profile, to: &'a mut ProfileBuilder) -> Self {
        Self {
            from,
            to,
            metrics: from.metrics.map(|_| None),
            modules: from.modules.map(|_| None),
            functions: from.functions.map(|_| None),
            locations: from.locations.map(|_| None),
            threads: from.threads.map(|_| None),
            delay_ns: 0,
            files: from.files.map(|_| None),
            stacks: from.stacks.map(|_| None),
            labels: from.labels.map(|_| None),
        }
    }

    pub fn metric(&mut self, id: MetricId) -> MetricId {
        *self.metrics[id].get_or_insert_with(|| self.to.metric(self.from.metrics[id].clone()))
    }

    pub fn module(&mut self, id: ModuleId) -> ModuleId {
        *self.modules[id].get_or_insert_with(|| self.to.module(self.from.modules[id].clone()))
    }

    pub fn file(&mut self, id: FileId) -> FileId {
        *self.files[id].get_or_insert_with(|| self.to.file(&self.from.files[id]))
    }

    pub fn thread(&mut self, id: ThreadId) -> ThreadId {
        *self.threads[id].get_or_insert_with(|| self.to.thread(self.from.threads[id].clone()))
    }

    pub fn labels(&mut self, id: Option<LabelsId>) -> Option<LabelsId> {
        let id = id?;
        self.labels[id] = self.labels[id].or_else(|| self.to.labels(self.from.labels[id].clone()));
        self.labels[id]
    }

    fn source(&mut self, source: SourceLine) -> SourceLine {
        SourceLine { file: source.file.map(|id| self.file(id)), ..source }
    }

    /// The row as [`Self::function`] would add it.
    pub fn function_row(&mut self, id: FunctionId) -> Function {
        let function = self.from.functions[id].clone();
        let module = function.module.map(|id| self.module(id));
        Function { module, declared: self.source(function.declared), ..function }
    }

    pub fn function(&mut self, id: FunctionId) -> FunctionId {
        self.functions[id].unwrap_or_else(|| {
            let row = self.function_row(id);
            *self.functions[id].insert(self.to.function(row))
        })
    }

    pub fn frame(&mut self, frame: &Frame) -> Frame {
        Frame { function: self.function(frame.function), source: self.source(frame.source) }
    }

    pub fn location(&mut self, id: LocationId) -> LocationId {
        self.locations[id].unwrap_or_else(|| {
            let Location { address, frame, inlined } = &self.from.locations[id];
            let frame = self.frame(frame);
            let inlined = inlined.iter().map(|frame| self.frame(frame)).collect();
            let location = self.to.location(Location { address: *address, frame, inlined });
            *self.locations[id].insert(location)
        })
    }

    pub fn stack(&mut self, id: StackId) -> StackId {
        self.stacks[id].unwrap_or_else(|| {
            // Not by recursion, since a stack may be deeper than ours.
            let outwards = std::iter::successors(Some(id), |&id| self.from.stacks[id].callers);
            let new: Vec<_> = outwards.take_while(|&id| self.stacks[id].is_none()).collect();
            new.into_iter().rev().for_each(|id| _ = self.stack_after_callers(id));
            self.stack_after_callers(id)
        })
    }

    /// Quicker, for a stack whose callers have been copied.
    pub fn stack_after_callers(&mut self, id: StackId) -> StackId {
        let Stack { callers, location } = self.from.stacks[id];
        let location = self.locations[location].unwrap_or_else(|| self.location(location));
        let callers = callers.map(|id| self.stacks[id].expect("its callers were copied"));
        *self.stacks[id].get_or_insert_with(|| self.to.stack(callers, location))
    }

    /// The row with its new references, for the caller to add.
    pub fn sample(&mut self, &Sample { metric, thread, stack, labels, amount }: &Sample) -> Sample {
        let (metric, thread) = (self.metric(metric), self.thread(thread));
        Sample { metric, thread, stack: self.stack(stack), labels: self.labels(labels), amount }
    }

    /// Copies in their order the rows that measurements can refer to, and adds the calls.
    pub fn copy_all_but_samples(&mut self) {
        let from = self.from;
        from.metrics.ids().for_each(|id| _ = self.metric(id));
        from.threads.ids().for_each(|id| _ = self.thread(id));
        from.labels.ids().for_each(|id| _ = self.labels(Some(id)));
        from.locations.ids().for_each(|id| _ = self.location(id));
        from.stacks.ids().for_each(|id| _ = self.stack_after_callers(id));
        self.copy_calls();
    }

    /// Adds the counted and the probed calls.
    pub fn copy_calls(&mut self) {
        let from = self.from;
        for &CallArc { site, callee, labels, calls } in &from.arcs {
            let (site, callee) = (site.map(|id| self.location(id)), self.location(callee));
            let labels = self.labels(labels);
            self.to.add_arc(CallArc { site, callee, labels, calls });
        }
        for calls in &from.timed_calls {
            let (thread, site, labels) = self.origin(calls.thread, calls.site, calls.labels);
            self.to.add_timed_calls(TimedCalls { thread, site, labels, ..calls.clone() });
        }
        for call in &from.slow_calls {
            let (thread, site, labels) = self.origin(call.thread, call.site, call.labels);
            let start_ns = call.start_ns.saturating_add(self.delay_ns);
            self.to.add_slow_call(SlowCall { thread, site, labels, start_ns, ..call.clone() });
        }
    }

    fn origin(
        &mut self,
        thread: ThreadId,
        site: Option<LocationId>,
        labels: Option<LabelsId>,
    ) -> (ThreadId, Option<LocationId>, Option<LabelsId>) {
        (self.thread(thread), site.map(|id| self.location(id)), self.labels(labels))
    }

    pub fn copy_all(&mut self) {
        self.copy_all_but_samples();
        let samples = self.from.samples.map(|sample| {
            let sample = self.sample(sample);
            self.to.add_sample(sample)
        });
        for &moment in &self.from.timeline {
            self.to.add_moment(Moment { sample: samples[moment.sample], ..moment });
        }
    }
}

//! Names the addresses in a collector's batches, each once, and builds the profile.

mod renewal;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arcprof_profile::*;
use arcprof_symbols::{DebugSearch, Locator, ModuleSymbols, Wanted, debuginfod};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::batch::{
    Batch, ImageAddress, RawArc, RawCalls, RawFrame, RawIntercept, RawSample, RawStack,
};
use crate::generated::{GeneratedCode, LateNames};
use crate::images::{Image, ImageId, Names};
use crate::own_caller::{LinkedLibcs, end_at_own_code};
use crate::tail_calls::TailCalls;

const LATEST: u64 = u64::MAX - 1;

pub struct Assembler {
    pub builder: ProfileBuilder,
    pub wanted: Wanted,
    search: DebugSearch,
    /// For every sample and call. With any, the measurements must be taken after each batch.
    pub given_labels: Labels,
    images: FxHashMap<ImageId, Image>,
    /// Only for the images that have samples or calls.
    locators: FxHashMap<ImageId, Locator>,
    /// By the number of the raw stack.
    stacks: Vec<NamedStack>,
    /// How many of them are from before the collector numbered its own afresh.
    held_stacks: u32,
    generated: GeneratedCode,
    /// Whence samples are timed, on the clock of the lists of generated code.
    origin_ns: u64,
    /// How long a sample may be held back for a JIT compiler to write its dump.
    pub patience_ns: u64,
    /// Those samples, with their metrics, and their threads and the labels of those.
    waiting: Vec<(RawSample, MetricId, (ThreadId, Option<LabelsId>))>,
    tail_calls: TailCalls,
    /// The images that have samples and no names, by the reason.
    nameless: BTreeMap<String, BTreeSet<ImageId>>,
    /// How many downloads `use_downloads` has seen.
    arrivals: usize,
    /// The samples in probed calls that have not returned, by number, each with its time.
    unlabelled: FxHashMap<u64, (Sample, Option<u64>)>,
    /// The labels that some of them have already.
    own_labels: FxHashMap<u64, Labels>,
    /// The parts of the kernel whose files have been looked for.
    sought: FxHashSet<ImageId>,
    /// Those of the last batch that had any, for whoever stores them.
    pub provisional: Option<Vec<Sample>>,
}

struct NamedStack {
    raw: RawStack,
    /// The image of any generated code in it, which may have other names at other times.
    generated: Option<ImageId>,
    /// What it became when it was last asked for, and the times for which that holds.
    named: Option<(StackId, Range<u64>)>,
}

impl Assembler {
    pub fn new(search: DebugSearch) -> Self {
        let (builder, images, locators, stacks, tail_calls, nameless) = Default::default();
        Self {
            builder,
            wanted: Wanted::Lines,
            search,
            given_labels: Labels::new(),
            images,
            locators,
            stacks,
            held_stacks: 0,
            generated: GeneratedCode::default(),
            origin_ns: 0,
            patience_ns: 0,
            waiting: Vec::new(),
            tail_calls,
            nameless,
            arrivals: 0,
            unlabelled: FxHashMap::default(),
            own_labels: FxHashMap::default(),
            sought: FxHashSet::default(),
            provisional: None,
        }
    }

    /// Batches must be added in the order in which they were taken.
    pub fn add(&mut self, mut batch: Batch) {
        self.follow_renewal(&mut batch);
        self.images.extend(batch.images);
        (self.origin_ns, self.generated.looked_ns) =
            (batch.origin_ns.unwrap_or(0), batch.looked_ns);
        for (image, growth) in batch.listed {
            self.generated.add(image, growth, batch.origin_ns.is_some());
        }
        batch.inherited.into_iter().for_each(|(image, from)| self.generated.inherit(image, from));
        if batch.renumbers_stacks {
            self.add_waiting(u64::MAX);
            self.stacks.clear();
        }
        let timed = batch.timed_calls.iter().flat_map(|calls| &calls.arc);
        let probed = timed.chain(batch.slow_calls.iter().flat_map(|call| &call.arc));
        let arcs = batch.arcs.iter().map(|(arc, _)| arc).chain(probed);
        let arc_ends = arcs.flat_map(|arc| arc.site.into_iter().chain([arc.callee]));
        self.read_symbols(
            batch.stacks.iter().filter_map(|stack| stack.frame.place()).chain(arc_ends),
        );

        batch.stacks.iter().for_each(|&stack| self.add_stack(stack));
        self.tail_calls.note_entries(batch.arcs.iter().map(|(arc, _)| *arc));
        batch.arcs.iter().for_each(|&(arc, calls)| self.add_arc(arc, calls));
        self.add_probed_calls(batch.timed_calls, batch.slow_calls);

        let builder = &mut self.builder;
        let metrics: Vec<_> =
            batch.metrics.into_iter().map(|metric| builder.metric(metric)).collect();
        let threads = Vec::from_iter(batch.threads.into_iter().zip(0..).map(|(thread, index)| {
            let labels = batch.thread_labels.get(&index).map(|it| Labels::clone(it));
            (builder.thread(thread), labels.and_then(|it| builder.labels(it)))
        }));
        self.waiting.extend(batch.samples.into_iter().map(|raw| {
            let (metric, thread) = (metrics[raw.metric as usize], threads[raw.thread as usize]);
            (raw, metric, thread)
        }));
        self.add_waiting(match self.patience_ns {
            0 => u64::MAX,
            patience_ns => batch.run.wall_ns.saturating_sub(patience_ns),
        });
        self.add_intercepts(&metrics, batch.intercepts, batch.provisional);
        self.own_labels.extend(batch.own_labels);
        self.add_labelled(batch.labels);
        self.builder.give_labels(&self.given_labels);
        *self.builder.run() = batch.run;
        self.warn_of_names();
    }

    fn add_probed_calls(
        &mut self,
        timed: Vec<RawCalls<CallFigures>>,
        slow: Vec<RawCalls<(u64, u64)>>,
    ) {
        for calls in timed {
            let (probe, thread, site, labels, figures) = self.name_calls(calls);
            self.builder.add_timed_calls(TimedCalls { probe, thread, site, labels, figures });
        }
        for call in slow {
            let (probe, thread, site, labels, (start_ns, duration_ns)) = self.name_calls(call);
            let call = SlowCall { probe, thread, site, labels, start_ns, duration_ns };
            self.builder.add_slow_call(call);
        }
    }

    /// Adds the samples that have awaited these labels.
    fn add_labelled(&mut self, numbered: Vec<(u64, Labels)>) {
        let builder = &mut self.builder;
        for (number, mut labels) in numbered {
            labels.extend(self.own_labels.remove(&number).into_iter().flatten());
            if let Some((sample, time_ns)) = self.unlabelled.remove(&number) {
                let of_thread = sample.labels.map(|id| builder.profile().labels[id].clone());
                let labels = builder
                    .labels(labels.into_iter().chain(of_thread.into_iter().flatten()).collect());
                add_sample(builder, Sample { labels, ..sample }, time_ns);
            }
        }
    }

    fn warn_of_names(&mut self) {
        let run = self.builder.run();
        for (reason, ids) in &self.nameless {
            let paths = ids.iter().map(|&id| self.images[&id].module.path.display().to_string());
            run.warn(Caveat::NoNames { paths: paths.collect(), reason: reason.clone() });
        }
        let of_files = self.locators.values().flat_map(|locator| locator.symbols.warnings());
        let in_order = BTreeSet::from_iter(of_files.chain(self.generated.warnings()));
        in_order.into_iter().for_each(|warning| run.warn(warning));
    }

    fn add_intercepts(
        &mut self,
        metrics: &[MetricId],
        certain: Vec<RawIntercept>,
        provisional: Option<Vec<RawIntercept>>,
    ) {
        let known = &self.builder.profile().metrics;
        let metrics: FxHashMap<_, _> =
            metrics.iter().filter_map(|&id| Some((Intercepted::of(&known[id])?, id))).collect();
        let (mut ends, mut libcs) = (FxHashMap::default(), None);
        let mut name = |it: &mut Self, raw: &RawIntercept| {
            let whole = it.name_stack(raw.stack, it.origin_ns.saturating_add(raw.time_ns));
            let builder = &mut it.builder;
            let (stack, labels) = *ends.entry((whole, raw.lock.clone())).or_insert_with(|| {
                let libcs = libcs.get_or_insert_with(|| LinkedLibcs::of(it.locators.values()));
                let (stack, via) = end_at_own_code(builder, libcs, whole);
                let label = match &raw.lock {
                    Some(lock) => Some((Intercepted::LOCK, lock.to_string())),
                    None => via
                        .map(|id| (Intercepted::VIA, builder.profile().functions[id].name.clone())),
                };
                let labels = label.map(|(key, text)| (key.into(), LabelValue::Text(text)));
                (stack, builder.labels(labels.into_iter().collect()))
            });
            let thread = builder.thread(Thread::clone(&raw.thread));
            Sample { metric: metrics[&raw.event], thread, stack, labels, amount: raw.amount }
        };
        for raw in &certain {
            let sample = name(self, raw);
            add_sample(&mut self.builder, sample, Some(raw.time_ns));
        }
        if let Some(provisional) = provisional {
            self.provisional = Some(provisional.iter().map(|raw| name(self, raw)).collect());
        }
    }

    /// Adds the samples whose code is known, and all from before `due_ns`.
    fn add_waiting(&mut self, due_ns: u64) {
        for (raw, metric, thread) in std::mem::take(&mut self.waiting) {
            let time_ns = self.origin_ns.saturating_add(raw.time_ns.unwrap_or(0));
            let may_wait = raw.awaits_labels.is_none() && raw.time_ns > Some(due_ns);
            let generated = self.stacks[raw.stack as usize].generated.filter(|_| may_wait);
            if generated.is_some_and(|image| self.generated.is_behind(image, time_ns)) {
                self.waiting.push((raw, metric, thread));
                continue;
            }
            let stack = self.name_stack(raw.stack, time_ns);
            let stack = without_callers_if_counting(&mut self.builder, stack);
            let (thread, labels) = thread;
            let sample = Sample { metric, thread, stack, labels, amount: raw.amount };
            match raw.awaits_labels {
                Some(number) => _ = self.unlabelled.insert(number, (sample, raw.time_ns)),
                None => add_sample(&mut self.builder, sample, raw.time_ns),
            }
        }
    }

    /// The names of generated code that have come after its samples were added.
    pub fn late_names(&self) -> LateNames {
        self.generated.late_names()
    }

    /// Names again the code whose debug files have been downloaded since it was first seen. The old
    /// rows stay, and `move_rows` moves what is kept elsewhere to the new ones.
    pub fn use_downloads(&mut self, move_rows: impl FnOnce(&mut Remap)) {
        let since = std::mem::replace(&mut self.arrivals, debuginfod::arrivals());
        if since == self.arrivals {
            return;
        }
        let mut renewed = FxHashMap::default();
        for (&id, locator) in &mut self.locators {
            let image = self.images.entry(id).or_insert_with(Image::forgotten);
            let has_arrived = debuginfod::has_arrived(&image.module.build_id, since);
            if has_arrived {
                image.seek_kernel_file(&self.search);
            }
            // A warning may be about a file that several modules share.
            if (has_arrived || !locator.symbols.warnings().is_empty())
                && !matches!(image.names, Names::Excerpts(_))
            {
                renewed.insert(locator.module(), id);
                *locator = Locator::new(load(image, &self.search, &[]), &mut self.builder);
            }
        }
        let old = self.builder.profile().clone();
        let locations = old.locations.map(|Location { address, frame, .. }| {
            let image = *renewed.get(&old.functions[frame.function].module?)?;
            Some(self.locate(ImageAddress { image, address: *address }))
        });
        let mut remap = Remap::new(&old, &mut self.builder);
        remap.locations = locations;
        move_stacks(&mut self.stacks, &mut remap);
        move_rows(&mut remap);
    }

    /// Starts a new profile with the same code under the same ids, but with no threads and only
    /// the stacks that later batches may refer to. `keep` copies any others.
    pub fn shed_stacks(&mut self, keep: impl FnOnce(&mut Remap)) {
        let old = std::mem::take(&mut self.builder).finish();
        *self.builder.run() = old.run.clone();
        let mut remap = Remap::new(&old, &mut self.builder);
        old.metrics.ids().for_each(|id| _ = remap.metric(id));
        old.modules.ids().for_each(|id| _ = remap.module(id));
        old.files.ids().for_each(|id| _ = remap.file(id));
        old.functions.ids().for_each(|id| _ = remap.function(id));
        old.locations.ids().for_each(|id| _ = remap.location(id));
        move_stacks(&mut self.stacks, &mut remap);
        keep(&mut remap);
    }

    pub fn into_symbols(self) -> Vec<ModuleSymbols> {
        self.locators.into_values().map(|locator| locator.symbols).collect()
    }

    /// Loads and parses, for all images at once, what naming these places will need.
    fn read_symbols(&mut self, places: impl Iterator<Item = ImageAddress>) {
        let mut wanted: FxHashMap<ImageId, Vec<ModuleAddress>> = FxHashMap::default();
        let places = places.filter(|place| !self.is_generated(place.image));
        places.for_each(|place| wanted.entry(place.image).or_default().push(place.address));
        let mut jobs = Vec::new();
        for (id, mut addresses) in wanted {
            addresses.sort_unstable();
            addresses.dedup();
            self.check(id);
            jobs.push((id, addresses, self.locators.remove(&id), None));
        }
        jobs.sort_unstable_by_key(|(id, ..)| *id);

        let (images, search, wanted) = (&self.images, &self.search, self.wanted);
        jobs.par_iter_mut().with_max_len(1).for_each(|(id, addresses, locator, loaded)| {
            let symbols = match locator {
                Some(locator) => &locator.symbols,
                None => loaded.insert(load(&images[&*id], search, addresses).wanting(wanted)),
            };
            symbols.prepare(addresses.iter().copied());
        });
        for (id, _, locator, loaded) in jobs {
            let locator = locator.or_else(|| Some(Locator::new(loaded?, &mut self.builder)));
            self.locators.extend(locator.map(|locator| (id, locator)));
        }
    }

    /// Forgets symbols that are out of date, and notes why an image has none.
    fn check(&mut self, id: ImageId) {
        let image = self.images.entry(id).or_insert_with(Image::forgotten);
        if self.sought.insert(id) {
            image.seek_kernel_file(&self.search);
        }
        if matches!(&image.names, Names::Binary(binary) if binary.was_overwritten()) {
            image.names = Names::Missing("it was overwritten during the recording".into());
            self.locators.remove(&id);
        }
        match &image.names {
            // An excerpt serves only its own addresses.
            Names::Excerpts(_) => _ = self.locators.remove(&id),
            Names::Missing(reason) => {
                _ = self.nameless.entry(reason.clone()).or_default().insert(id)
            }
            _ => {}
        }
    }

    fn is_generated(&self, image: ImageId) -> bool {
        self.images.get(&image).is_some_and(|image| matches!(image.names, Names::Generated))
    }

    /// Generated code gets its latest name.
    fn locate(&mut self, place: ImageAddress) -> LocationId {
        if self.is_generated(place.image) {
            return self.generated.locate(place, LATEST, &mut self.builder).0;
        }
        let locator = self.locators.get_mut(&place.image).expect("`read_symbols` saw every place");
        locator.locate(&mut self.builder, place.address)
    }

    /// A stack with generated code is named when a sample tells the time.
    fn add_stack(&mut self, raw: RawStack) {
        let own = raw.frame.place().map(|it| it.image).filter(|&image| self.is_generated(image));
        let generated = own.or_else(|| self.stacks[raw.callers? as usize].generated);
        let named = generated.is_none().then(|| self.name_frame(raw, LATEST));
        self.stacks.push(NamedStack { raw, generated, named });
    }

    fn name_stack(&mut self, number: u32, time_ns: u64) -> StackId {
        let callers = |&number: &u32| self.stacks[number as usize].raw.callers;
        let is_stale = |&number: &u32| {
            self.stacks[number as usize].named.as_ref().is_none_or(|it| !it.1.contains(&time_ns))
        };
        let stale =
            Vec::from_iter(std::iter::successors(Some(number), callers).take_while(is_stale));
        for index in stale.into_iter().rev().map(|number| number as usize) {
            self.stacks[index].named = Some(self.name_frame(self.stacks[index].raw, time_ns));
        }
        self.stacks[number as usize].named.as_ref().expect("it has just been named").0
    }

    /// Its callers must have been named for that time.
    fn name_frame(&mut self, raw: RawStack, time_ns: u64) -> (StackId, Range<u64>) {
        let outer = raw.callers.map(|callers| &self.stacks[callers as usize]);
        let (mut callers, times) = outer.and_then(|outer| outer.named.clone()).unzip();
        let mut times = times.unwrap_or(0..u64::MAX);
        if let (Some(RawFrame::Calling(site)), Some(callee)) =
            (outer.map(|it| it.raw.frame), raw.frame.place())
            && let Some(jump) = self.tail_calls.skipped_frame(&self.locators, site, callee)
        {
            let skipped = self.locate(jump);
            callers = Some(self.builder.stack(callers, skipped));
        }
        let location = match raw.frame {
            RawFrame::Interrupted(place) | RawFrame::Calling(place)
                if self.is_generated(place.image) =>
            {
                let (location, own) = self.generated.locate(place, time_ns, &mut self.builder);
                times = times.start.max(own.start)..times.end.min(own.end);
                location
            }
            RawFrame::Interrupted(place) | RawFrame::Calling(place) => self.locate(place),
            RawFrame::Cut => self.builder.cut_marker(),
            RawFrame::Unsampled => self.builder.unsampled_marker(),
            RawFrame::Counting => self.builder.counting_marker(),
            RawFrame::Unmapped => self.builder.unknown_marker(),
        };
        (self.builder.stack(callers, location), times)
    }

    fn add_arc(&mut self, arc: RawArc, calls: u64) {
        let (site, callee) = (self.site_of(arc), self.locate(arc.callee));
        self.builder.add_arc(CallArc { site, callee, labels: None, calls });
    }

    fn site_of(&mut self, arc: RawArc) -> Option<LocationId> {
        let site = self.tail_calls.true_site(&self.locators, arc.site?, arc.callee);
        Some(self.locate(site))
    }

    fn name_calls<T>(
        &mut self,
        RawCalls { probe, thread, arc, labels, measured }: RawCalls<T>,
    ) -> (String, ThreadId, Option<LocationId>, Option<LabelsId>, T) {
        let site = arc.and_then(|arc| self.site_of(arc));
        ((*probe).into(), self.builder.thread(thread), site, self.builder.labels(labels), measured)
    }

    /// The functions of a stack of the last batch, innermost first, the inlined ones too.
    pub fn functions_in(&mut self, stack: u32) -> Vec<String> {
        let stack = self.name_stack(stack, LATEST);
        let profile = self.builder.profile();
        let frames = profile.walk(stack).flat_map(|location| {
            Vec::from_iter(profile.locations[location].frames()).into_iter().rev()
        });
        frames.map(|frame| profile.functions[frame.function].name.clone()).collect()
    }
}

fn move_stacks(stacks: &mut [NamedStack], remap: &mut Remap) {
    stacks.iter_mut().flat_map(|it| &mut it.named).for_each(|(id, _)| *id = remap.stack(*id));
}

fn add_sample(builder: &mut ProfileBuilder, row: Sample, time_ns: Option<u64>) {
    let (sample, weight) = (builder.add_sample(row), row.amount.weight);
    if let Some(time_ns) = time_ns {
        builder.add_moment(Moment { microseconds: time_ns / 1000, sample, weight });
    }
}

/// The time in `mcount` is the cost of counting, and no part of its caller's.
fn without_callers_if_counting(builder: &mut ProfileBuilder, stack: StackId) -> StackId {
    let profile = builder.profile();
    let function = profile.locations[profile.stacks[stack].location].frame.function;
    if profile.functions[function].kind != FunctionKind::Counting {
        return stack;
    }
    let marker = builder.counting_marker();
    builder.stack(None, marker)
}

fn load(image: &Image, search: &DebugSearch, addresses: &[ModuleAddress]) -> ModuleSymbols {
    let listed = |symbols| ModuleSymbols::from_symbols(image.module.clone(), symbols);
    match &image.names {
        Names::Binary(binary) => {
            let mut symbols = ModuleSymbols::load(binary.clone(), search);
            let (quality, kind) = (symbols.module.symbols, image.module.kind);
            symbols.module = match kind {
                ModuleKind::Kernel => Module { symbols: quality, ..image.module.clone() },
                _ => Module { kind, ..symbols.module },
            };
            symbols
        }
        Names::Missing(_) | Names::Generated => listed(Vec::new()),
        Names::Excerpts(read) => listed(read(addresses)),
    }
}

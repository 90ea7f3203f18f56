//! Adds hits up by site, thread, caller and values, in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arcprof_collect::Collector;
use arcprof_collect::batch::{ImageAddress, RawArc, RawCalls};
use arcprof_linux::Task;
use arcprof_profile::{CallFigures, Caveat, LabelValue, Labels, ModuleAddress};
use rustc_hash::FxHashMap;

use super::hit::{CallerId, Callers, Hit, Outcome};
use super::sites::{CodeAddress, LiveSite};

/// Of one value of one probe.
const MOST_FORMS: usize = 10_000;
/// Of all values together. Past it, the value with the most forms gives way.
const MOST_COMBINATIONS: usize = 50_000;
/// Between two flushes. Past it, calls lose their threads and callers.
const MOST_GROUPS: usize = 200_000;
const FEWEST_SLOW_CALLS: usize = 10;

/// A call's values, as an index of `Figures::combinations`.
pub type Combination = u32;
type Form = u32;

/// One value of one probe.
struct Column {
    probe: Arc<str>,
    name: String,
    forms: FxHashMap<LabelValue, Form>,
    other: Form,
    /// How many forms it had when a call first got `other`.
    cut_at: Option<usize>,
}

struct KnownSite {
    live: Arc<LiveSite>,
    probe: usize,
    /// The index of each argument that tells groups apart, and its column.
    columns: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct GroupKey {
    site: u32,
    task: Task,
    caller: Option<CallerId>,
    combination: Combination,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlowCall {
    duration_ns: u64,
    began_ns: u64,
    site: usize,
    ids: (u32, u32),
    caller: Option<CallerId>,
    labels: Labels,
}

#[derive(Default)]
struct Probe {
    slowest: BinaryHeap<Reverse<SlowCall>>,
    lost: u64,
    /// Whether it has counted a call of an inlined copy, which has no return.
    was_inlined: bool,
}

#[derive(Default)]
pub struct Figures {
    /// The values that tell groups apart; `None` for all.
    names: Option<Vec<String>>,
    by_thread: bool,
    /// For all probes together, between two flushes.
    most_slow_calls: usize,
    sites: Vec<Option<KnownSite>>,
    probe_ids: FxHashMap<Arc<str>, usize>,
    probes: Vec<Probe>,
    column_ids: FxHashMap<(usize, String), usize>,
    columns: Vec<Column>,
    /// Each with its column.
    forms: Vec<(usize, LabelValue)>,
    combination_ids: FxHashMap<Box<[Form]>, Combination>,
    combinations: Vec<Box<[Form]>>,
    groups: FxHashMap<GroupKey, CallFigures>,
    /// Of the latest hit.
    values: Vec<LabelValue>,
    value_forms: Vec<Form>,
}

impl Figures {
    /// For one summary at the end.
    pub fn by(names: Vec<String>) -> Self {
        Self { names: Some(names), ..Self::default() }
    }

    pub fn for_recording() -> Self {
        Self { by_thread: true, most_slow_calls: 1000, ..Self::default() }
    }

    /// `more` gives further labels for a call that is among the slowest. Also returns the hit's values
    /// if its combination lacks some of them.
    #[inline]
    pub fn add(
        &mut self,
        hit: &Hit,
        more: impl FnOnce() -> Labels,
    ) -> (Combination, Option<&[LabelValue]>) {
        let (combination, is_whole) = self.combination_of(hit);
        let task = if self.by_thread { hit.task } else { Task { pid: 0, tid: 0 } };
        let figures = self.group(GroupKey {
            site: hit.site.index as u32,
            task,
            caller: hit.caller,
            combination,
        });
        match hit.outcome {
            Outcome::Reached => figures.untimed += 1,
            Outcome::Unfinished => figures.unfinished += 1,
            Outcome::Lost => figures.lost += 1,
            Outcome::Returned { duration_ns, overhead_ns } => {
                figures.durations.add(duration_ns);
                figures.overhead_ns = figures.overhead_ns.saturating_add(overhead_ns);
                self.consider_as_slow(hit, duration_ns, more);
            }
        }
        if let Outcome::Lost | Outcome::Reached = hit.outcome {
            let probe = self.know(hit.site).probe;
            let (probe, site) = (&mut self.probes[probe], &hit.site.site);
            match hit.outcome {
                Outcome::Lost => probe.lost += 1,
                _ => probe.was_inlined |= site.is_inlined && site.place == site.function,
            }
        }
        (combination, (!is_whole).then_some(&self.values[..]))
    }

    /// With 0, it only sees to it that the site's probe is listed.
    pub fn lose(&mut self, live: &Arc<LiveSite>, calls: u64) {
        let probe = self.know(live).probe;
        self.probes[probe].lost += calls;
        self.value_forms.clear();
        let (task, combination) = (Task { pid: 0, tid: 0 }, self.intern_combination());
        self.group(GroupKey { site: live.index as u32, task, caller: None, combination }).lost +=
            calls;
    }

    fn group(&mut self, mut key: GroupKey) -> &mut CallFigures {
        if self.groups.len() >= MOST_GROUPS && !self.groups.contains_key(&key) {
            (key.task, key.caller) = (Task { pid: 0, tid: 0 }, None);
        }
        self.groups.entry(key).or_default()
    }

    #[inline]
    fn know(&mut self, live: &Arc<LiveSite>) -> &KnownSite {
        if self.sites.get(live.index).is_none_or(Option::is_none) {
            self.meet(live);
        }
        self.sites[live.index].as_ref().expect("it has just been met")
    }

    fn meet(&mut self, live: &Arc<LiveSite>) {
        let probe = *self.probe_ids.entry(live.probe.clone()).or_insert_with(|| {
            self.probes.push(Probe::default());
            self.probes.len() - 1
        });
        let names = live.site.arguments.iter().map(|argument| &argument.name).enumerate();
        let wanted =
            names.filter(|(_, name)| self.names.as_ref().is_none_or(|it| it.contains(name)));
        let columns = wanted.map(|(argument, name)| {
            let column = *self.column_ids.entry((probe, name.clone())).or_insert_with(|| {
                let (probe, other) = (live.probe.clone(), self.forms.len() as Form);
                self.forms.push((self.columns.len(), LabelValue::Text(LabelValue::OTHER.into())));
                self.columns.push(Column {
                    probe,
                    name: name.clone(),
                    forms: FxHashMap::default(),
                    other,
                    cut_at: None,
                });
                self.columns.len() - 1
            });
            (argument, column)
        });
        let known = KnownSite { live: live.clone(), probe, columns: columns.collect() };
        self.sites.resize_with(self.sites.len().max(live.index + 1), || None);
        self.sites[live.index] = Some(known);
    }

    /// Also tells whether it has all of the hit's values.
    #[inline]
    fn combination_of(&mut self, hit: &Hit) -> (Combination, bool) {
        self.know(hit.site);
        let Self { sites, columns, forms, values, value_forms, .. } = self;
        let mut is_whole = true;
        values.clear();
        value_forms.clear();
        for &(argument, index) in sites[hit.site.index].iter().flat_map(|known| &known.columns) {
            let (value, column) = ((hit.value)(argument).into_label(), &mut columns[index]);
            value_forms.push(match column.forms.get(&value) {
                Some(&form) => form,
                None if column.forms.len() < MOST_FORMS && column.cut_at.is_none() => {
                    column.forms.insert(value.clone(), forms.len() as Form);
                    forms.push((index, value.clone()));
                    forms.len() as Form - 1
                }
                None => {
                    is_whole = false;
                    column.cut()
                }
            });
            values.push(value);
        }
        loop {
            if let Some(&known) = self.combination_ids.get(&self.value_forms[..]) {
                return (known, is_whole);
            }
            // Those that are left with few forms get some more room.
            let is_full =
                self.combinations.len() >= MOST_COMBINATIONS * if is_whole { 1 } else { 2 };
            let column_of = |form: Form| &self.columns[self.forms[form as usize].0];
            let kept = self
                .value_forms
                .iter_mut()
                .filter(|form| is_full && column_of(**form).other != **form);
            let Some(richest) = kept.max_by_key(|form| column_of(**form).forms.len()) else {
                return (self.intern_combination(), is_whole);
            };
            (*richest, is_whole) = (self.columns[self.forms[*richest as usize].0].cut(), false);
        }
    }

    fn intern_combination(&mut self) -> Combination {
        *self.combination_ids.entry(self.value_forms[..].into()).or_insert_with(|| {
            self.combinations.push(self.value_forms[..].into());
            self.combinations.len() as Combination - 1
        })
    }

    #[inline]
    fn consider_as_slow(&mut self, hit: &Hit, duration_ns: u64, more: impl FnOnce() -> Labels) {
        let (probe, probes) = (self.know(hit.site).probe, self.probes.len());
        let slowest = &mut self.probes[probe].slowest;
        let is_full =
            slowest.len() >= FEWEST_SLOW_CALLS && slowest.len() * probes >= self.most_slow_calls;
        if is_full && slowest.peek().is_some_and(|least| least.0.duration_ns >= duration_ns) {
            return;
        }
        if is_full {
            slowest.pop();
        }
        slowest.push(Reverse(SlowCall {
            duration_ns,
            began_ns: hit.stay.map_or(hit.time_ns, |stay| stay.began_ns),
            site: hit.site.index,
            ids: (hit.task.pid, hit.task.tid),
            caller: hit.caller,
            labels: labels_of_hit(hit).into_iter().chain(more()).collect(),
        }));
    }

    pub fn site(&self, index: usize) -> &LiveSite {
        &self.sites[index].as_ref().expect("only sites that have been met are asked for").live
    }

    pub fn labels(&self, combination: Combination) -> Labels {
        let forms =
            self.combinations[combination as usize].iter().map(|&form| &self.forms[form as usize]);
        forms.map(|(column, value)| (self.columns[*column].name.clone(), value.clone())).collect()
    }

    /// Forgets the calls so far.
    pub fn clear(&mut self) {
        self.groups.clear();
        self.probes.iter_mut().for_each(|probe| *probe = Probe::default());
    }

    /// Moves them to the collector's batch. The run began at `origin_ns`.
    pub fn flush(&mut self, callers: &Callers, origin_ns: u64, collector: &mut Collector) {
        let mut images = FxHashMap::default();
        let mut calls_of =
            |site: &LiveSite, task, caller: Option<CallerId>, collector: &mut Collector| {
                let mut place = |code: &CodeAddress| match code {
                    CodeAddress::File(binary, address) => {
                        let image = images
                            .entry(Arc::as_ptr(binary))
                            .or_insert_with(|| collector.images.of_binary(binary));
                        Some(ImageAddress { image: *image, address: ModuleAddress(*address) })
                    }
                    &CodeAddress::Kernel(address) => collector.place_in_kernel(address),
                };
                let arc = caller.and_then(|id| {
                    let called = place(&callers.all[id as usize]);
                    Some(RawArc { site: called, callee: place(&site.code())? })
                });
                (site.probe.clone(), collector.describe(task), arc)
            };
        for (GroupKey { site, task, caller, combination }, measured) in
            std::mem::take(&mut self.groups)
        {
            let (probe, thread, arc) = calls_of(self.site(site as usize), task, caller, collector);
            let labels = self.labels(combination);
            collector.batch.timed_calls.push(RawCalls { probe, thread, arc, labels, measured });
        }
        let slowest =
            Vec::from_iter(self.probes.iter_mut().flat_map(|probe| probe.slowest.drain()));
        for Reverse(SlowCall { duration_ns, began_ns, site, ids: (pid, tid), caller, labels }) in
            slowest
        {
            let (probe, thread, arc) =
                calls_of(self.site(site), Task { pid, tid }, caller, collector);
            let measured = (began_ns.saturating_sub(origin_ns), duration_ns);
            collector.batch.slow_calls.push(RawCalls { probe, thread, arc, labels, measured });
        }
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let cuts = self.columns.iter().filter_map(|Column { probe, name, cut_at, .. }| {
            Some(Caveat::ValuesCut {
                probe: probe.to_string(),
                name: name.clone(),
                kept: (*cut_at)? as u64,
            })
        });
        let lost =
            self.probe_ids.iter().map(|(name, &id)| (name.to_string(), self.probes[id].lost));
        let lost = lost
            .filter(|&(_, calls)| calls > 0)
            .map(|(probe, calls)| Caveat::HitsLost { probe, calls });
        let inlined = self.probe_ids.iter().filter(|&(_, &id)| self.probes[id].was_inlined);
        let inlined = inlined.map(|(name, _)| Caveat::ProbeNote {
            note: format!(
                "Inlined calls of {name} are counted, but have no duration or samples; probe its caller, or build it with noinline"
            ),
        });
        let mut caveats = Vec::from_iter(cuts.chain(lost).chain(inlined));
        caveats.sort();
        caveats
    }
}

impl Column {
    fn cut(&mut self) -> Form {
        self.cut_at.get_or_insert(self.forms.len());
        self.other
    }
}

pub fn labels_of_hit(hit: &Hit) -> Labels {
    let names = hit.site.site.arguments.iter().map(|argument| argument.name.clone());
    names.enumerate().map(|(index, name)| (name, (hit.value)(index).into_label())).collect()
}

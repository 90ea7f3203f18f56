//! Parts of a run: a range of its time, or some of its threads and processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use regex::Regex;

use crate::names::wildcard;
use crate::text::duration;
use crate::text::first_of;
use crate::*;

/// The kernel keeps this many bytes of a thread's name.
const LONGEST_NAME: usize = 15;
const MOST_LISTED: usize = 20;
/// Samples and CPU time differ by this much by chance.
const CPU_TIME_SLACK_NS: u64 = 20_000_000;

/// From `from_ns` after the start of a run up to, and without, `to_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    pub from_ns: u64,
    pub to_ns: Option<u64>,
}

impl TimeRange {
    /// When the run ended, if its samples have times.
    pub fn end_of(profile: &Profile) -> Option<u64> {
        let wall_ns = profile.run.wall_ns;
        let is_unsampled = || profile.samples.rows().iter().all(|it| it.amount.samples == 0);
        match profile.timeline.last() {
            Some(last) => Some(wall_ns.max(nanoseconds(last).saturating_add(1))),
            None => (wall_ns > 0 && is_unsampled()).then_some(wall_ns),
        }
    }

    /// Fails if the range cannot hold anything of a run with this `end_of`.
    pub fn check(self, end_ns: Option<u64>) -> Result<(), String> {
        match end_ns {
            None => {
                Err("the profile has no timeline, which --from and --to need; only recordings \
                of `arcprof record` and perf have one, and they lose it when they are merged"
                    .into())
            }
            Some(end_ns) if end_ns <= self.from_ns => Err(format!(
                "the run lasted only {}, so it has nothing after {}; lower --from",
                duration(end_ns),
                duration(self.from_ns)
            )),
            Some(_) => Ok(()),
        }
    }

    fn holds(self, time_ns: u64) -> bool {
        time_ns >= self.from_ns && self.to_ns.is_none_or(|to_ns| time_ns < to_ns)
    }

    /// As `cut`, for a window that began `delay_ns` into the run. Returns whether any of it is left.
    pub fn cut_window(self, profile: &mut Profile, delay_ns: u64) -> bool {
        let Self { from_ns, to_ns } = self;
        let own = Self {
            from_ns: from_ns.saturating_sub(delay_ns),
            to_ns: to_ns.map(|to_ns| to_ns.saturating_sub(delay_ns)),
        };
        if own.to_ns == Some(0) || own.from_ns >= Self::end_of(profile).unwrap_or(0) {
            return false;
        }
        own.cut(profile);
        profile.run.caveats.retain(|caveat| !matches!(caveat, Caveat::TimeRange { .. }));
        profile.run.warn(Caveat::TimeRange { from_ns, to_ns });
        true
    }

    /// Leaves the profile of a shorter run. Its moments still count from the start of the whole.
    pub fn cut(self, profile: &mut Profile) {
        let end_ns = Self::end_of(profile);
        if end_ns.is_some_and(|end_ns| self.holds(0) && self.holds(end_ns - 1)) {
            return;
        }
        let mut timeless = profile.samples.map(|sample| sample.amount);
        let mut kept = profile.samples.map(|_| Amount::default());
        profile.timeline.retain(|moment| {
            let (amount, is_kept) =
                (timeless[moment.sample].take_one(moment.weight), self.holds(nanoseconds(moment)));
            kept[moment.sample] += if is_kept { amount } else { Amount::default() };
            is_kept
        });
        let mut left_out = profile.metrics.map(|_| Amount::default());
        profile.samples.iter().for_each(|(id, sample)| left_out[sample.metric] += timeless[id]);
        let placed_ns = cpu_metric(profile)
            .map(|id| profile.total_of(id).weight.saturating_sub(left_out[id].weight));
        profile.samples.ids().for_each(|id| profile.samples[id].amount = kept[id]);
        profile.retain_samples(|sample| sample.amount != Amount::default());
        profile.slow_calls.retain(|call| self.holds(call.start_ns));

        let Self { from_ns, to_ns } = self;
        let run = &mut profile.run;
        run.wall_ns = end_ns.unwrap_or(0).min(to_ns.unwrap_or(u64::MAX)).saturating_sub(from_ns);
        run.idle = None;
        run.warn(Caveat::TimeRange { from_ns, to_ns });
        for (id, metric) in profile.metrics.iter().filter(|&(id, _)| left_out[id].samples > 0) {
            let (event, samples) = (metric.name.clone(), left_out[id].samples);
            run.warn(Caveat::SamplesWithoutTimes { event, samples });
        }
        if !profile.timed_calls.is_empty() {
            run.warn(Caveat::ProbesOfWholeRun);
        }
        let unsampled_ns = cpu_metric(profile).map_or(0, |id| left_out[id].weight);
        follow_cpu_time(profile, placed_ns, unsampled_ns);
        keep_calls_of_sampled_functions(profile);
        warn_of_whole_run(profile);
    }
}

fn nanoseconds(moment: &Moment) -> u64 {
    moment.microseconds.saturating_mul(1000)
}

/// Each is an id, a name or a glob. A thread must be among both lists, unless one is empty.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    pub threads: Vec<String>,
    pub processes: Vec<String>,
}

/// A thread's own id and name, or those of its process.
type Identity = fn(&Thread) -> (u32, &str);

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.threads.is_empty() && self.processes.is_empty()
    }

    fn lists(&self) -> [(&'static str, &[String], Identity); 2] {
        [
            ("process", &self.processes, |it| (it.pid, &it.process_name)),
            ("thread", &self.threads, |it| (it.tid, &it.name)),
        ]
    }

    /// Fails, with what there is to choose from, if a name fits nothing.
    pub fn check(&self, profile: &Profile) -> Result<(), String> {
        let mut candidates = Vec::from_iter(profile.threads.ids());
        let mut place = "the profile".to_owned();
        for (noun, list, identity) in self.lists().into_iter().filter(|it| !it.1.is_empty()) {
            let fits = |name: &TaskName, id| name.fits(identity(&profile.threads[id]));
            let names = Vec::from_iter(list.iter().map(|text| TaskName::new(text)));
            if let Some(name) = names.iter().find(|it| !candidates.iter().any(|&id| fits(it, id))) {
                return Err(match listing(profile, &candidates, identity) {
                    None => format!(
                        "{place} does not tell one {noun} from another; leave --{noun} out, or use a recording of `arcprof record`"
                    ),
                    Some(all) => format!("{place} has no {noun} `{}`; it has: {all}", name.text),
                });
            }
            candidates.retain(|&id| names.iter().any(|name| fits(name, id)));
            place = format!("--{noun} {}", list.join(", "));
        }
        Ok(())
    }

    pub(super) fn cut(&self, profile: &mut Profile) {
        let mut is_chosen = profile.threads.map(|_| true);
        for (_, list, identity) in self.lists().into_iter().filter(|it| !it.1.is_empty()) {
            let names = Vec::from_iter(list.iter().map(|text| TaskName::new(text)));
            for (id, thread) in profile.threads.iter() {
                is_chosen[id] &= names.iter().any(|name| name.fits(identity(thread)));
            }
        }
        let placed_ns = cpu_metric(profile).map(|id| profile.total_of(id).weight);
        profile.retain_samples(|sample| is_chosen[sample.thread]);
        profile.timed_calls.retain(|calls| is_chosen[calls.thread]);
        profile.slow_calls.retain(|call| is_chosen[call.thread]);
        follow_cpu_time(profile, placed_ns, 0);
        keep_calls_of_sampled_functions(profile);
        warn_of_whole_run(profile);
    }
}

struct TaskName<'a> {
    text: &'a str,
    id: Option<u32>,
    glob: Option<Regex>,
}

impl<'a> TaskName<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, id: text.parse().ok().filter(|&id| id > 0), glob: wildcard(text) }
    }

    fn fits(&self, (id, name): (u32, &str)) -> bool {
        let is_cut_short = name.len() == LONGEST_NAME && self.text.starts_with(name);
        let is_named = name == self.text || self.glob.as_ref().is_some_and(|it| it.is_match(name));
        self.id == Some(id) || is_cut_short || (is_named && !name.is_empty())
    }
}

/// The names with their ids, the busiest first. `None` if there are neither.
fn listing(profile: &Profile, threads: &[ThreadId], identity: Identity) -> Option<String> {
    let mut samples = profile.threads.map(|_| Amount::default());
    profile.samples.rows().iter().for_each(|sample| samples[sample.thread] += sample.amount);
    let mut by_name = BTreeMap::<&str, (Amount, Vec<u32>)>::new();
    for &thread in threads {
        let (id, name) = identity(&profile.threads[thread]);
        if id > 0 || !name.is_empty() {
            let (amount, ids) = by_name.entry(name).or_default();
            *amount += samples[thread];
            ids.extend((id > 0).then_some(id));
        }
    }
    let mut rows = Vec::from_iter(by_name);
    rows.sort_by_key(|(_, (amount, _))| Reverse(amount.samples));
    let describe = |(name, (_, mut ids)): (&str, (Amount, Vec<u32>))| {
        ids.sort_unstable();
        ids.dedup();
        match first_of(ids.iter().map(u32::to_string).collect(), 4) {
            ids if ids.is_empty() || name.is_empty() => format!("{name}{ids}"),
            ids => format!("{name} ({ids})"),
        }
    };
    (!rows.is_empty()).then(|| first_of(rows.into_iter().map(describe).collect(), MOST_LISTED))
}

fn cpu_metric(profile: &Profile) -> Option<MetricId> {
    let is_cpu_time = |metric: &Metric| {
        metric.unit == Unit::CpuNanoseconds
            && metric.parts.is_none()
            && !metric.name.contains("wall")
    };
    profile.metrics.iter().find(|(_, metric)| is_cpu_time(metric)).map(|(id, _)| id)
}

/// The kernel tells only the whole run's CPU time, so that of a slice is what its samples weigh.
/// That holds only if nearly all of the run's was `placed_ns`: known to be inside or outside it.
fn follow_cpu_time(profile: &mut Profile, placed_ns: Option<u64>, unsampled_ns: u64) {
    let kept_ns = cpu_metric(profile).map(|id| profile.total_of(id).weight);
    let run = &mut profile.run;
    let whole = run.cpu_ns.take().zip(placed_ns);
    let missing_ns = whole.map_or(0, |(cpu_ns, placed_ns)| cpu_ns.saturating_sub(placed_ns));
    let is_known = whole.is_some_and(|(cpu_ns, _)| missing_ns <= cpu_ns / 10 + CPU_TIME_SLACK_NS);
    run.cpu_ns = kept_ns.filter(|_| is_known);
    let cpu_ns = if is_known { unsampled_ns } else { unsampled_ns.max(missing_ns) };
    if cpu_ns > 0 {
        run.warn(Caveat::TimeInNoSlice { cpu_ns });
    }
}

fn keep_calls_of_sampled_functions(profile: &mut Profile) {
    let sampled = profile.sampled_functions();
    let Profile { arcs, locations, .. } = profile;
    arcs.retain(|arc| sampled[locations[arc.callee].frame.function]);
}

fn warn_of_whole_run(profile: &mut Profile) {
    if !profile.arcs.is_empty() {
        profile.run.warn(Caveat::CallsOfWholeRun);
    }
    if profile.run.lost_samples > 0 {
        profile.run.warn(Caveat::LossesOfWholeRun);
    }
}

/// For a layout or a format in which the calls of the whole run would read as those of the part.
pub fn leave_out_calls(profile: &mut Profile) {
    profile.arcs.clear();
    profile.run.caveats.retain(|caveat| *caveat != Caveat::CallsOfWholeRun);
    for caveat in &mut profile.run.caveats {
        if let Caveat::Filtered { has_calls, .. } = caveat {
            *has_calls = false;
        }
    }
    profile.run.warn(Caveat::CallsLeftOut);
}

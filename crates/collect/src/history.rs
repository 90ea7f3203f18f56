//! The samples so far, both in full and faded with age, in bounded memory.

use std::collections::BTreeMap;
use std::time::Duration;

use arcprof_profile::*;
use arcprof_symbols::DebugSearch;

use crate::{Assembler, Batch};

/// When stacks and their counts take this many rows, only the heaviest stacks stay whole.
const MOST_ROWS: usize = 1 << 17;
const ROWS_KEPT: usize = 1 << 15;
/// A faded count below this is gone.
const FAINTEST: f64 = 0.01;

/// The innermost frame comes early, so that a function's samples are neighbours, and an instruction's.
type Key = (MetricId, (FunctionId, LocationId), StackId, ThreadId);

#[derive(Clone, Copy, Default)]
struct Count {
    whole: Amount,
    recent_samples: f64,
    recent_weight: f64,
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.whole += other.whole;
        self.recent_samples += other.recent_samples;
        self.recent_weight += other.recent_weight;
    }
}

pub struct History {
    /// Holds the code and the stacks; the measurements are moved out after each batch.
    assembler: Assembler,
    counts: BTreeMap<Key, Count>,
    calls: BTreeMap<(Option<LocationId>, LocationId), u64>,
    /// Zero if nothing fades.
    pub half_life: Duration,
    row_limit: usize,
    was_thinned: bool,
}

impl History {
    pub fn new(search: DebugSearch, half_life: Duration) -> Self {
        let (counts, calls, was_thinned) = Default::default();
        let (assembler, row_limit) = (Assembler::new(search), MOST_ROWS);
        Self { assembler, counts, calls, half_life, row_limit, was_thinned }
    }

    pub fn add(&mut self, batch: Batch) {
        let before = self.assembler.builder.profile().run.wall_ns;
        self.fade(Duration::from_nanos(batch.run.wall_ns.saturating_sub(before)));
        self.use_downloads();
        self.assembler.add(batch);
        let profile = self.assembler.builder.profile();
        for &Sample { metric, thread, stack, amount, .. } in profile.samples.rows() {
            let (recent_samples, recent_weight) = (amount.samples as f64, amount.weight as f64);
            let leaf = profile.stacks[stack].location;
            let key = (metric, (profile.locations[leaf].frame.function, leaf), stack, thread);
            *self.counts.entry(key).or_default() +=
                Count { whole: amount, recent_samples, recent_weight };
        }
        for arc in &profile.arcs {
            *self.calls.entry((arc.site, arc.callee)).or_default() += arc.calls;
        }
        self.assembler.builder.clear_measurements();
        if self.rows() > self.row_limit {
            self.thin_out();
            // What cannot be thinned, such as one count for each instruction, must not cause it again.
            self.row_limit = MOST_ROWS.max(self.rows() + ROWS_KEPT);
        }
    }

    fn use_downloads(&mut self) {
        self.assembler.use_downloads(|remap| {
            for ((metric, (_, leaf), stack, thread), count) in std::mem::take(&mut self.counts) {
                let leaf = remap.location(leaf);
                let function = remap.to.profile().locations[leaf].frame.function;
                let key = (metric, (function, leaf), remap.stack(stack), thread);
                *self.counts.entry(key).or_default() += count;
            }
            for ((site, callee), calls) in std::mem::take(&mut self.calls) {
                let arc = (site.map(|site| remap.location(site)), remap.location(callee));
                *self.calls.entry(arc).or_default() += calls;
            }
        });
    }

    fn rows(&self) -> usize {
        self.assembler.builder.profile().stacks.len() + self.counts.len()
    }

    fn fade(&mut self, elapsed: Duration) {
        if self.half_life.is_zero() {
            return;
        }
        let factor = 0.5f64.powf(elapsed.div_duration_f64(self.half_life));
        for count in self.counts.values_mut() {
            // Time that was not sampled has no samples to go by.
            let is_gone = count.recent_samples * factor < FAINTEST && count.whole.samples > 0;
            let factor = if is_gone { 0.0 } else { factor };
            count.recent_samples *= factor;
            count.recent_weight *= factor;
        }
    }

    /// The lightest stacks lose their callers and threads. Each instruction keeps its samples.
    fn thin_out(&mut self) {
        let mut counts: Vec<_> = std::mem::take(&mut self.counts).into_iter().collect();
        let importance = |count: &Count| count.whole.samples as f64 + count.recent_samples;
        counts.sort_by(|(_, a), (_, b)| importance(b).total_cmp(&importance(a)));
        self.assembler.shed_stacks(|remap| {
            let limit = remap.to.profile().stacks.len() + ROWS_KEPT;
            for ((metric, leaf, stack, thread), count) in counts {
                let (stack, thread) = if remap.to.profile().stacks.len() + self.counts.len() < limit
                {
                    (remap.stack(stack), remap.thread(thread))
                } else {
                    let marker = remap.to.cut_marker();
                    let root = remap.to.stack(None, marker);
                    self.was_thinned = true;
                    (remap.to.stack(Some(root), leaf.1), remap.to.thread(Thread::default()))
                };
                *self.counts.entry((metric, leaf, stack, thread)).or_default() += count;
            }
        });
    }

    /// Everything since the start.
    pub fn whole(&self) -> Profile {
        let mut profile = self.assembler.builder.profile().clone();
        profile.samples =
            self.counts.iter().map(|(&key, count)| sample(key, count.whole)).collect();
        let arc = |(&(site, callee), &calls)| CallArc { site, callee, labels: None, calls };
        profile.arcs = self.calls.iter().map(arc).collect();
        if self.was_thinned {
            profile.run.warn(Caveat::RareStacksCut);
        }
        profile
    }

    /// The faded samples, to put in the place of those of [`Self::whole`].
    pub fn recent(&self) -> Table<SampleId, Sample> {
        // What rounding takes from one count goes to the next, so that sums stay right.
        let (mut samples, mut weight) = (0.0, 0.0);
        let round = |carried: &mut f64, value: f64| {
            let rounded = (*carried + value).round().max(0.0);
            *carried += value - rounded;
            rounded as u64
        };
        let alive = self
            .counts
            .iter()
            .filter(|(_, count)| count.recent_samples > 0.0 || count.recent_weight >= 1.0);
        let faded = alive.map(|(&key, count)| {
            let samples = round(&mut samples, count.recent_samples);
            sample(key, Amount::new(samples, round(&mut weight, count.recent_weight)))
        });
        faded.collect()
    }
}

fn sample((metric, _, stack, thread): Key, amount: Amount) -> Sample {
    Sample { metric, thread, stack, labels: None, amount }
}

#[cfg(test)]
mod tests {
    use arcprof_symbols::unwind::Ending;

    use super::*;
    use crate::{Collector, StackSample, Task, ThisMachine};

    fn collector() -> Collector {
        let metric = Metric::new("ticks", Unit::Events);
        let mut collector =
            Collector::new(vec![metric], Box::new(ThisMachine), DebugSearch::default());
        collector.kernel_generated("all", 0..1 << 20, true);
        collector
    }

    fn add_sample(collector: &mut Collector, kernel: &[u64]) {
        let task = Task { pid: 1, tid: 1 };
        let sample = StackSample { metric: 0, task, time_ns: 0, weight: 1000, kernel };
        let placed = collector.place(&sample, &[], Ending::Whole);
        collector.add_sample(placed);
    }

    /// The samples whose stacks begin with these addresses, innermost first.
    fn amount(profile: &Profile, frames: &[u64]) -> Amount {
        let matches = |sample: &&Sample| {
            let addresses = profile.walk(sample.stack).map(|id| profile.locations[id].address.0);
            addresses.take(frames.len()).eq(frames.iter().copied())
        };
        profile.samples.rows().iter().filter(matches).map(|sample| sample.amount).sum()
    }

    #[test]
    fn a_sample_counts_half_after_each_half_life() {
        let (mut history, mut collector) =
            (History::new(Default::default(), Duration::from_secs(2)), collector());
        (1..=100).for_each(|caller| add_sample(&mut collector, &[7, caller]));
        history.add(collector.take_batch());
        collector.run.wall_ns = 4_000_000_000;
        add_sample(&mut collector, &[8]);
        history.add(collector.take_batch());

        assert_eq!(amount(&history.whole(), &[7]), Amount::new(100, 100_000));
        let recent = Profile { samples: history.recent(), ..history.whole() };
        assert_eq!(amount(&recent, &[7]), Amount::new(25, 25_000));
        assert_eq!(amount(&recent, &[8]), Amount::new(1, 1000));
    }

    #[test]
    fn endless_new_stacks_take_bounded_room_and_lose_no_sample() {
        let (mut history, mut collector) =
            (History::new(Default::default(), Duration::ZERO), collector());
        for number in 0..40_000u64 {
            let callers = (0..16).map(|bit| 101 + (number >> bit & 1)).rev();
            add_sample(&mut collector, &[7].into_iter().chain(callers).collect::<Vec<_>>());
            add_sample(&mut collector, &[8, 201, 301]);
            if number % 500 == 499 {
                history.add(collector.take_batch());
                assert!(history.rows() <= MOST_ROWS);
            }
        }
        let profile = history.whole();
        assert!(profile.run.caveats.contains(&Caveat::RareStacksCut));
        assert_eq!(amount(&profile, &[7]).samples, 40_000);
        assert_eq!(amount(&profile, &[8, 200, 300]).samples, 40_000);
    }
}

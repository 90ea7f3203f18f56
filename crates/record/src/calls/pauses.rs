//! Leaves out the samples of the times in which a program has paused profiling.

use std::ops::Range;

use arcprof_abi::live::Namespaces;
use arcprof_collect::Collector;
use arcprof_collect::batch::{RawSample, RawStack};
use arcprof_collect::images::ImageId;
use arcprof_linux::now_ns;
use arcprof_profile::formats::live::LiveFile;
use arcprof_profile::{Caveat, Run};
use rustc_hash::FxHashMap;

use super::reading::ModuleImages;

/// A process, and the library in it that is paused, if it is not the whole.
type Paused = (u32, Option<ImageId>);

pub(super) struct Pauses {
    ours: Namespaces,
    /// The moment from which samples are timed.
    origin_ns: u64,
    /// From the live files as they were last read, in the samples' time.
    times: FxHashMap<Paused, Vec<Range<u64>>>,
    /// Those of the files that have just ended, whose last samples may come with the next batch.
    lingering: Vec<(Paused, Range<u64>)>,
    left_out: u64,
    has_unplaced: bool,
}

impl Pauses {
    pub fn new() -> Self {
        let (origin_ns, times, lingering, left_out, has_unplaced) = Default::default();
        let ours = Namespaces::of_this_process();
        Self { ours, origin_ns, times, lingering, left_out, has_unplaced }
    }

    pub fn set_origin(&mut self, origin_ns: u64) {
        self.origin_ns = origin_ns;
    }

    pub fn add(&mut self, file: &LiveFile, modules: &ModuleImages, has_ended: bool) {
        let theirs = file.namespaces;
        let shift = theirs.clock_offset_ns.wrapping_neg();
        let since_origin =
            |time: u64| time.saturating_add_signed(shift).saturating_sub(self.origin_ns);
        let latest = if has_ended { now_ns().saturating_sub(self.origin_ns) } else { u64::MAX };
        let has_other_pids = ![0, self.ours.pid_inode].contains(&theirs.pid_inode);
        for pause in &file.pauses {
            if pause.pid == 0 || has_other_pids {
                self.has_unplaced = true;
                continue;
            }
            let paused = (pause.pid, pause.module.map(|module| modules.image(file, module)));
            let time = since_origin(pause.start_ns)..pause.end_ns.map_or(latest, since_origin);
            self.times.entry(paused).or_default().push(time.clone());
            self.lingering.extend(has_ended.then_some((paused, time)));
        }
    }

    /// Applies to the collector's batch the pauses that were added since the last time.
    pub fn apply(&mut self, collector: &mut Collector) {
        let mut times = std::mem::take(&mut self.times);
        for (paused, time) in self.lingering.drain(..) {
            self.times.entry(paused).or_default().push(time);
        }
        if times.is_empty() {
            return;
        }
        times.values_mut().for_each(merge);
        let libraries: Vec<_> = times.keys().filter(|(_, image)| image.is_some()).collect();
        let stacks: FxHashMap<u32, RawStack> = match libraries.is_empty() {
            true => FxHashMap::default(),
            false => collector.stacks.iter().map(|(&stack, &id)| (id, stack)).collect(),
        };
        let holds = |stack: u32, image| {
            std::iter::successors(stacks.get(&stack), |inner| stacks.get(&inner.callers?))
                .any(|stack| stack.frame.place().map(|place| place.image) == image)
        };
        let is_paused = |paused: &Paused, time: u64| {
            let Some(times) = times.get(paused) else { return false };
            let next = times.get(times.partition_point(|it| it.end <= time));
            next.is_some_and(|it| it.contains(&time))
        };

        let (samples, threads) = (&mut collector.batch.samples, &collector.batch.threads);
        let pid_of = |sample: &RawSample| threads[sample.thread as usize].pid;
        // For each process, how many of its samples are kept, and how many it has.
        let mut counts: FxHashMap<u32, (u64, u64)> = FxHashMap::default();
        samples.retain(|sample| {
            let (Some(time), pid) = (sample.time_ns, pid_of(sample)) else { return true };
            let in_library =
                |it: &&Paused| it.0 == pid && is_paused(it, time) && holds(sample.stack, it.1);
            let is_left_out = is_paused(&(pid, None), time) || libraries.iter().any(in_library);
            let (kept, all) = counts.entry(pid).or_default();
            (*kept, *all) = (*kept + u64::from(!is_left_out), *all + 1);
            self.left_out += if is_left_out { sample.amount.samples } else { 0 };
            !is_left_out
        });
        // CPU time that could not be sampled has no moment, so it shrinks as the samples did.
        let now = now_ns().saturating_sub(self.origin_ns);
        for sample in samples.iter_mut().filter(|sample| sample.time_ns.is_none()) {
            let pid = pid_of(sample);
            let without_samples = (u64::from(!is_paused(&(pid, None), now)), 1);
            let (kept, all) = counts.get(&pid).copied().unwrap_or(without_samples);
            let weight = u128::from(sample.amount.weight) * u128::from(kept) / u128::from(all);
            sample.amount.weight = weight as u64;
        }
        samples.retain(|sample| sample.time_ns.is_some() || sample.amount.weight > 0);
    }

    pub fn explain(&self, run: &mut Run) {
        if self.left_out > 0 {
            run.warn(Caveat::Paused);
        }
        if self.has_unplaced {
            run.warn(Caveat::PauseIgnored);
        }
    }
}

/// Sorts the ranges, and joins those that overlap.
fn merge(times: &mut Vec<Range<u64>>) {
    times.sort_unstable_by_key(|time| time.start);
    times.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
}

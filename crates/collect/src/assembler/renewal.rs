//! Starts an assembler's tables afresh, so that a recording without an end fills no memory.

use arcprof_profile::{Remap, Sample};
use arcprof_symbols::Locator;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Assembler;
use crate::batch::{Batch, RawStack};
use crate::images::ImageId;

impl Assembler {
    /// When the oldest sample that is held back was taken.
    pub(crate) fn oldest_held_ns(&self) -> Option<u64> {
        let waiting = self.waiting.iter().filter_map(|(raw, ..)| raw.time_ns);
        waiting.chain(self.unlabelled.values().filter_map(|(_, time_ns)| *time_ns)).min()
    }

    /// The samples from before this time into the run can no longer be given names.
    pub(crate) fn forget_late_names(&mut self, time_ns: u64) {
        self.generated.forget_unlisted(self.origin_ns.saturating_add(time_ns));
    }

    /// Follows the collector where it has forgotten its past. The stacks of the samples that wait
    /// for names then get the first numbers, so those of the collector follow them.
    pub(super) fn follow_renewal(&mut self, batch: &mut Batch) {
        let mut held = Vec::new();
        if let Some(kept) = batch.kept_images.take() {
            held = self.take_held_stacks();
            self.held_stacks = held.len() as u32;
            let in_held = held.iter().filter_map(|stack| Some(stack.frame.place()?.image));
            self.renew(&kept.into_iter().chain(in_held).collect());
        } else if batch.renumbers_stacks {
            self.held_stacks = 0;
        }
        if self.held_stacks > 0 {
            let callers = batch.stacks.iter_mut().filter_map(|stack| stack.callers.as_mut());
            let sampled = batch.samples.iter_mut().map(|sample| &mut sample.stack);
            let intercepts =
                batch.intercepts.iter_mut().chain(batch.provisional.iter_mut().flatten());
            let intercepted = intercepts.map(|intercept| &mut intercept.stack);
            callers
                .chain(sampled)
                .chain(intercepted)
                .for_each(|number| *number += self.held_stacks);
            batch.stacks.splice(..0, held);
        }
    }

    fn take_held_stacks(&mut self) -> Vec<RawStack> {
        let old = std::mem::take(&mut self.stacks);
        let (mut held, mut numbers) = (Vec::new(), FxHashMap::default());
        for (sample, ..) in &mut self.waiting {
            let outwards =
                std::iter::successors(Some(sample.stack), |&it| old[it as usize].raw.callers);
            let new = Vec::from_iter(outwards.take_while(|number| !numbers.contains_key(number)));
            for number in new.into_iter().rev() {
                let RawStack { callers, frame } = old[number as usize].raw;
                held.push(RawStack { callers: callers.map(|it| numbers[&it]), frame });
                numbers.insert(number, held.len() as u32 - 1);
            }
            sample.stack = numbers[&sample.stack];
        }
        held
    }

    /// The builder's measurements must have been taken. The symbols of the `kept` images stay.
    fn renew(&mut self, kept: &FxHashSet<ImageId>) {
        let old = std::mem::take(&mut self.builder).finish();
        let mut remap = Remap::new(&old, &mut self.builder);
        old.metrics.ids().for_each(|id| _ = remap.metric(id));
        for (_, _, (thread, labels)) in &mut self.waiting {
            (*thread, *labels) = (remap.thread(*thread), remap.labels(*labels));
        }
        let unlabelled = self.unlabelled.values_mut();
        unlabelled.for_each(|(sample, _): &mut (Sample, _)| *sample = remap.sample(sample));

        let mut locators =
            Vec::from_iter(self.locators.drain().filter(|(id, _)| kept.contains(id)));
        locators.sort_unstable_by_key(|(id, _)| *id);
        let renewed = |(id, old): (_, Locator)| (id, Locator::new(old.symbols, &mut self.builder));
        self.locators = locators.into_iter().map(renewed).collect();
        self.images.retain(|id, _| kept.contains(id));
        self.sought.retain(|id| kept.contains(id));
        self.nameless.clear();
        self.generated.keep_only(kept);
        self.tail_calls.keep_only(kept);
    }
}

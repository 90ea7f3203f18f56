//! The ledger of the heap: what each origin has allocated, and what of that is live.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use arcprof_profile::{Amount, Intercepted};
use rustc_hash::FxHashMap;

use crate::estimate::{Estimate, SampledSize, Weights};
use crate::event::{Event, Origin};
use crate::sizes::Sizes;

/// A block's time is kept in units of so many bits of ticks: a millisecond or two.
const TIME_SHIFT: u32 = 22;
/// Leaks are told apart by their times to this part of the run so far.
const LEAK_TIMES: u32 = 128;

#[derive(Clone, Copy)]
pub struct Block {
    size: SampledSize,
    site: u32,
    time: u32,
}

/// Keeps the blocks of one page together, since a program allocates and frees neighbours in turn.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write_u64(&mut self, address: u64) {
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        // The table finds a place by the low bits, and tells its neighbours apart by the highest.
        let place = ((address >> 12).wrapping_mul(MIXER) >> 32) + ((address & 0xfff) >> 5);
        self.0 = address.wrapping_mul(MIXER) >> 57 << 57 | place;
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys are words");
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// The live blocks of one process.
#[derive(Default)]
pub struct Blocks {
    by_address: HashMap<u64, Block, BuildHasherDefault<AddressHasher>>,
    pub bytes: u64,
}

#[derive(Default)]
struct Site {
    /// `None` in a site that is free.
    origin: Option<Origin>,
    /// Since the last events, as is the time of the last block. A fraction of a block is kept.
    allocated: Estimate,
    blocks: f64,
    variance_of_blocks: f64,
    last_ticks: u64,
    is_active: bool,
    live: Estimate,
    /// The same by the half of the samples that measures the peak.
    measured: Estimate,
    live_blocks: u64,
    /// Of the processes that have ended.
    leaked: Estimate,
    /// What was live at the peak with this number. At any later one it was `measured`.
    at_peak: Estimate,
    peak_number: u64,
}

impl Site {
    fn at_peak(&self, number: u64) -> Estimate {
        if self.peak_number == number { self.at_peak } else { self.measured }
    }

    /// Before each change of `measured`.
    #[inline]
    fn remember_peak(&mut self, number: u64) {
        if self.peak_number != number {
            (self.at_peak, self.peak_number) = (self.measured, number);
        }
    }

    fn event(&self, kind: Intercepted, amount: Amount, ticks: u64) -> Option<Event> {
        let origin = self.origin.as_ref().filter(|_| amount.weight > 0 || amount.variance > 0)?;
        Some(Event { kind, origin: origin.clone(), lock: None, amount, ticks })
    }
}

pub struct Heap {
    start: u64,
    sites: Vec<Site>,
    free_sites: Vec<u32>,
    /// The sites that have allocated since the last events.
    pub active: Vec<u32>,
    /// Of all processes together.
    bytes: u64,
    /// The same by the half of the samples that finds the peak, and the most that that has been.
    finding_bytes: u64,
    peak_bytes: u64,
    peak_ticks: u64,
    /// Raised at each new peak, which so costs nothing for the sites that do not change.
    peak_number: u64,
    /// By site and rough time, with the latest time itself.
    leaks: FxHashMap<(u32, u32), (Estimate, u32)>,
    pub sizes: Sizes,
    pub is_sampled: bool,
    random: fastrand::Rng,
}

impl Heap {
    pub fn new(start: u64) -> Self {
        let (sites, free_sites, active, leaks) = Default::default();
        let (bytes, finding_bytes, peak_bytes, peak_number, is_sampled, random) =
            Default::default();
        let (sizes, peak_ticks) = (Sizes::new(start), start);
        Self {
            start,
            sites,
            free_sites,
            active,
            bytes,
            finding_bytes,
            peak_bytes,
            peak_ticks,
            peak_number,
            leaks,
            sizes,
            is_sampled,
            random,
        }
    }

    #[inline]
    fn time_of(&self, ticks: u64) -> u32 {
        u32::try_from(ticks.saturating_sub(self.start) >> TIME_SHIFT).unwrap_or(u32::MAX)
    }

    pub fn add_site(&mut self, origin: Origin) -> u32 {
        let number = self.free_sites.pop().unwrap_or_else(|| {
            self.sites.push(Site::default());
            self.sites.len() as u32 - 1
        });
        self.sites[number as usize] = Site { origin: Some(origin), ..Site::default() };
        number
    }

    #[inline]
    pub fn allocate(
        &mut self,
        blocks: &mut Blocks,
        site: u32,
        [address, size]: [u64; 2],
        shift: u8,
        ticks: u64,
    ) {
        let size = SampledSize::new(size, shift, &mut self.random);
        let block = Block { size, site, time: self.time_of(ticks) };
        let weights @ Weights { blocks: multiplier, whole, .. } = size.weights();
        self.is_sampled |= shift != 0;
        let own = &mut self.sites[site as usize];
        own.allocated.add(whole);
        own.blocks += multiplier;
        own.variance_of_blocks += multiplier * (multiplier - 1.0);
        own.last_ticks = ticks;
        if !std::mem::replace(&mut own.is_active, true) {
            self.active.push(site);
        }
        self.hold(blocks, address, (block, weights), ticks);
    }

    #[inline]
    pub fn revive(&mut self, blocks: &mut Blocks, address: u64, block: Block, ticks: u64) {
        self.hold(blocks, address, (block, block.size.weights()), ticks);
    }

    #[inline]
    fn hold(
        &mut self,
        blocks: &mut Blocks,
        address: u64,
        (block, weights): (Block, Weights),
        ticks: u64,
    ) {
        // It has been freed in a way that has no hook.
        if let Some(old) = blocks.by_address.insert(address, block) {
            self.retire(&mut blocks.bytes, old, ticks);
        }
        let Weights { whole, finding_bytes, measuring, .. } = weights;
        let site = &mut self.sites[block.site as usize];
        site.remember_peak(self.peak_number);
        site.live.add(whole);
        site.measured.add(measuring);
        site.live_blocks += 1;
        blocks.bytes = blocks.bytes.wrapping_add(whole.bytes);
        let before = self.bytes;
        self.bytes = before.wrapping_add(whole.bytes);
        self.sizes.change(ticks, before, self.bytes);
        self.finding_bytes = self.finding_bytes.wrapping_add(finding_bytes);
        if self.finding_bytes > self.peak_bytes {
            (self.peak_bytes, self.peak_ticks) = (self.finding_bytes, ticks);
            self.peak_number += 1;
        }
    }

    /// Gives `None` for a block that was not recorded, or was a parent's.
    #[inline]
    pub fn free(&mut self, blocks: &mut Blocks, address: u64, ticks: u64) -> Option<Block> {
        let block = blocks.by_address.remove(&address)?;
        self.retire(&mut blocks.bytes, block, ticks);
        Some(block)
    }

    #[inline]
    fn retire(&mut self, own_bytes: &mut u64, block: Block, ticks: u64) {
        let Weights { whole, finding_bytes, measuring, .. } = block.size.weights();
        let site = &mut self.sites[block.site as usize];
        site.remember_peak(self.peak_number);
        site.live.subtract(whole);
        site.measured.subtract(measuring);
        site.live_blocks -= 1;
        *own_bytes = own_bytes.wrapping_sub(whole.bytes);
        self.sizes.change(ticks, self.bytes, 0);
        self.bytes = self.bytes.wrapping_sub(whole.bytes);
        self.finding_bytes = self.finding_bytes.wrapping_sub(finding_bytes);
    }

    /// Keeps the block's site from being forgotten, or ceases to.
    pub fn pin(&mut self, block: Block, is_pinned: bool) {
        let count = &mut self.sites[block.site as usize].live_blocks;
        *count = if is_pinned { *count + 1 } else { *count - 1 };
    }

    /// The blocks of a process that has ended are leaks, and no part of a later peak.
    pub fn abandon(&mut self, mut blocks: Blocks, ticks: u64) {
        let peak_time = self.time_of(self.peak_ticks);
        for block in blocks.by_address.into_values() {
            self.retire(&mut blocks.bytes, block, ticks);
            let Weights { whole, measuring, .. } = block.size.weights();
            let site = &mut self.sites[block.site as usize];
            site.leaked.add(whole);
            // What stays to the end has next to no say in the peak's moment, so all samples measure it.
            if block.time < peak_time {
                site.at_peak.replace(measuring, whole);
            }
            let unit = (block.time / LEAK_TIMES).next_power_of_two();
            let (sum, latest) =
                self.leaks.entry((block.site, block.time / unit * unit)).or_default();
            sum.add(whole);
            *latest = block.time.max(*latest);
        }
    }

    /// Brings the sizes up to a time by which all changes are known.
    pub fn pass(&mut self, ticks: u64) {
        self.sizes.change(ticks, self.bytes, 0);
    }

    /// What has been allocated since the last time.
    pub fn take_events(&mut self, events: &mut Vec<Event>) {
        for number in self.active.drain(..) {
            let site = &mut self.sites[number as usize];
            let blocks = site.blocks.round().max(0.0);
            let variance = std::mem::take(&mut site.variance_of_blocks).round() as u64;
            (site.blocks, site.is_active) = (site.blocks - blocks, false);
            let bytes = std::mem::take(&mut site.allocated).amount();
            let blocks = Amount { samples: 1, weight: blocks as u64, variance };
            events.extend(site.event(Intercepted::Allocated, bytes, site.last_ticks));
            events.extend(site.event(Intercepted::Allocations, blocks, site.last_ticks));
        }
    }

    pub fn peak(&self) -> impl Iterator<Item = Event> {
        let amount = |site: &Site| site.at_peak(self.peak_number).amount();
        self.sites
            .iter()
            .filter_map(move |site| site.event(Intercepted::Peak, amount(site), self.peak_ticks))
    }

    /// What would have leaked, had all ended now.
    pub fn leaks_so_far(&self) -> impl Iterator<Item = Event> {
        self.sites.iter().filter_map(|site| {
            let mut all = site.live;
            all.add(site.leaked);
            site.event(Intercepted::Leaked, all.amount(), site.last_ticks)
        })
    }

    /// Of the processes that have been abandoned, each at the time of its allocation.
    pub fn leaks(&self) -> impl Iterator<Item = Event> {
        self.leaks.iter().filter_map(|(&(site, _), &(sum, time))| {
            let ticks = self.start + (u64::from(time) << TIME_SHIFT);
            self.sites[site as usize].event(Intercepted::Leaked, sum.amount(), ticks)
        })
    }

    /// Threads come and go without end, so the sites of those that have left nothing are used again.
    pub fn forget_idle_sites(&mut self) {
        for (site, number) in self.sites.iter_mut().zip(0..) {
            let is_idle = !site.is_active
                && site.live_blocks == 0
                && [site.leaked, site.at_peak(self.peak_number)] == [Estimate::default(); 2];
            if site.origin.take_if(|it| is_idle && it.actor.has_ended.load(Relaxed)).is_some() {
                self.free_sites.push(number);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arcprof_agent::hook::SIZE_BONUS;
    use arcprof_linux::Task;

    use super::*;
    use crate::processes::Process;

    /// The peak of a heap that holds 500 blocks of 2,000 bytes, while each is replaced 100 times.
    fn peak_of_plateau(seed: u64) -> Amount {
        const SHIFT: u8 = 14;
        let chance = 1.0 - (-((2000 + SIZE_BONUS) as f64) / f64::from(1 << SHIFT)).exp();
        let mut heap = Heap { random: fastrand::Rng::with_seed(seed), ..Heap::new(0) };
        let (mut blocks, mut random) = (Blocks::default(), heap.random.fork());
        let actor = Process::new(1, 1, "".into(), 0).actor(Task { pid: 1, tid: 1 });
        let site = heap.add_site(Origin { actor: Arc::new(actor), stack: 0 });
        for turn in 0..50_000 {
            let (address, ticks) = (turn % 500 * 2048, turn << 16);
            heap.free(&mut blocks, address, ticks);
            if random.f64() < chance {
                heap.allocate(&mut blocks, site, [address, 2000], SHIFT, ticks);
            }
        }
        heap.abandon(blocks, 50_000 << 16);
        heap.peak().map(|event| event.amount).sum()
    }

    #[test]
    fn a_sampled_peak_leans_to_neither_side_and_lies_within_its_error() {
        let peaks = Vec::from_iter((0..40).map(peak_of_plateau));
        let mean = peaks.iter().map(|it| it.weight).sum::<u64>() / 40;
        assert!(mean.abs_diff(1_000_000) < 80_000, "{mean}");
        let misses = peaks.iter().filter(|it| it.weight.abs_diff(1_000_000) > it.error()).count();
        assert!(misses <= 4, "{misses}");
    }
}

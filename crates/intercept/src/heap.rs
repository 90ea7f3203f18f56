//! The ledger of the heap: what each origin has allocated, and what of that is live.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use arcprof_agent::hook::SIZE_BONUS;
use arcprof_profile::{Amount, Intercepted};
use rustc_hash::FxHashMap;

use crate::event::{Event, Origin};
use crate::sizes::Sizes;

/// A block's time is kept in units of so many bits of ticks: a millisecond or two.
const TIME_SHIFT: u32 = 22;
/// Leaks are told apart by their times to this part of the run so far.
const LEAK_TIMES: u32 = 128;

/// A sum of weighted samples.
#[derive(Clone, Copy, Default, PartialEq)]
struct Estimate {
    bytes: u64,
    variance: u64,
}

impl Estimate {
    /// Wrapping makes `subtract` undo it exactly.
    #[inline]
    fn add(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.variance = self.variance.wrapping_add(other.variance);
    }

    #[inline]
    fn subtract(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_sub(other.bytes);
        self.variance = self.variance.wrapping_sub(other.variance);
    }

    fn amount(self) -> Amount {
        Amount { samples: 1, weight: self.bytes, variance: self.variance }
    }
}

#[derive(Clone, Copy)]
pub struct Block {
    /// The shift at which it was sampled is in the top byte.
    size_and_shift: u64,
    site: u32,
    time: u32,
}

impl Block {
    /// How many blocks it stands for: the inverse of its chance of being sampled.
    #[inline]
    fn multiplier(self) -> Option<f64> {
        let shift = self.size_and_shift >> 56;
        let means = || (self.size() + SIZE_BONUS) as f64 / (1u64 << (shift % 64)) as f64;
        (shift != 0).then(|| -1.0 / (-means()).exp_m1())
    }

    #[inline]
    fn size(self) -> u64 {
        self.size_and_shift << 8 >> 8
    }

    /// Horvitz and Thompson's estimates of the bytes and of their variance.
    #[inline]
    fn estimate(self) -> Estimate {
        let Some(multiplier) = self.multiplier() else {
            return Estimate { bytes: self.size(), variance: 0 };
        };
        let (size, bytes) = (self.size() as f64, self.size() as f64 * multiplier);
        Estimate { bytes: bytes.round() as u64, variance: (bytes * (bytes - size)).round() as u64 }
    }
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
    live_blocks: u64,
    /// Of the processes that have ended.
    leaked: Estimate,
    /// What was live at the peak with this number. At any later one it was `live`.
    at_peak: Estimate,
    peak_number: u64,
}

impl Site {
    fn at_peak(&self, number: u64) -> Estimate {
        if self.peak_number == number { self.at_peak } else { self.live }
    }

    /// Before each change of `live`.
    #[inline]
    fn remember_peak(&mut self, number: u64) {
        if self.peak_number != number {
            (self.at_peak, self.peak_number) = (self.live, number);
        }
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
    peak_bytes: u64,
    peak_ticks: u64,
    /// Raised at each new peak, which so costs nothing for the sites that do not change.
    peak_number: u64,
    /// By site and rough time, with the latest time itself.
    leaks: FxHashMap<(u32, u32), (Estimate, u32)>,
    pub sizes: Sizes,
    pub is_sampled: bool,
}

impl Heap {
    pub fn new(start: u64) -> Self {
        let (sites, free_sites, active, leaks) = Default::default();
        let (bytes, peak_bytes, peak_number, is_sampled) = Default::default();
        let (sizes, peak_ticks) = (Sizes::new(start), start);
        Self {
            start,
            sites,
            free_sites,
            active,
            bytes,
            peak_bytes,
            peak_ticks,
            peak_number,
            leaks,
            sizes,
            is_sampled,
        }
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
        let time =
            u32::try_from(ticks.saturating_sub(self.start) >> TIME_SHIFT).unwrap_or(u32::MAX);
        let block = Block { size_and_shift: size << 8 >> 8 | u64::from(shift) << 56, site, time };
        let (estimate, multiplier) = (block.estimate(), block.multiplier().unwrap_or(1.0));
        self.is_sampled |= shift != 0;
        let own = &mut self.sites[site as usize];
        own.allocated.add(estimate);
        own.blocks += multiplier;
        own.variance_of_blocks += multiplier * (multiplier - 1.0);
        own.last_ticks = ticks;
        if !std::mem::replace(&mut own.is_active, true) {
            self.active.push(site);
        }
        self.revive(blocks, address, block, ticks);
    }

    #[inline]
    pub fn revive(&mut self, blocks: &mut Blocks, address: u64, block: Block, ticks: u64) {
        // It has been freed in a way that has no hook.
        if let Some(old) = blocks.by_address.insert(address, block) {
            self.retire(&mut blocks.bytes, old, ticks);
        }
        let (site, estimate) = (&mut self.sites[block.site as usize], block.estimate());
        site.remember_peak(self.peak_number);
        site.live.add(estimate);
        site.live_blocks += 1;
        blocks.bytes = blocks.bytes.wrapping_add(estimate.bytes);
        let before = self.bytes;
        self.bytes = before.wrapping_add(estimate.bytes);
        self.sizes.change(ticks, before, self.bytes);
        if self.bytes > self.peak_bytes {
            (self.peak_bytes, self.peak_ticks) = (self.bytes, ticks);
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
        let (site, estimate) = (&mut self.sites[block.site as usize], block.estimate());
        site.remember_peak(self.peak_number);
        site.live.subtract(estimate);
        site.live_blocks -= 1;
        *own_bytes = own_bytes.wrapping_sub(estimate.bytes);
        self.sizes.change(ticks, self.bytes, 0);
        self.bytes = self.bytes.wrapping_sub(estimate.bytes);
    }

    /// Keeps the block's site from being forgotten, or ceases to.
    pub fn pin(&mut self, block: Block, is_pinned: bool) {
        let count = &mut self.sites[block.site as usize].live_blocks;
        *count = if is_pinned { *count + 1 } else { *count - 1 };
    }

    /// The blocks of a process that has ended are leaks, and no part of a later peak.
    pub fn abandon(&mut self, mut blocks: Blocks, ticks: u64) {
        for block in blocks.by_address.into_values() {
            self.retire(&mut blocks.bytes, block, ticks);
            self.sites[block.site as usize].leaked.add(block.estimate());
            let unit = (block.time / LEAK_TIMES).next_power_of_two();
            let (sum, latest) =
                self.leaks.entry((block.site, block.time / unit * unit)).or_default();
            sum.add(block.estimate());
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

impl Site {
    fn event(&self, kind: Intercepted, amount: Amount, ticks: u64) -> Option<Event> {
        let origin = self.origin.as_ref().filter(|_| amount.weight > 0)?.clone();
        Some(Event { kind, origin, lock: None, amount, ticks })
    }
}

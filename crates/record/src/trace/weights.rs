//! Gives the ptrace sampler's samples their weights.
//!
//! A tick that finds a thread on a CPU stands for the time between ticks, whatever the thread did
//! before. (Its CPU time since its last sample would favour the code that runs late in a burst.)
//! Some ticks are missed, so groups of samples are then scaled to the CPU time that was really used.

use std::rc::Rc;

use arcprof_collect::Collector;
use arcprof_collect::batch::RawSample;
use rustc_hash::FxHashMap;

use super::phase::Phase;

/// Enough to even out chance, and few enough to follow changes in the program and in the load.
const GROUP_SIZE: usize = 32;
/// A group with fewer samples, and fewer periods of CPU time, joins others of its name or is not scaled up.
const SMALLEST_SCALED: u64 = 8;
/// If more ticks than that were missed, the rest cannot be trusted to speak for them.
const LARGEST_SCALE: f64 = 2.0;
/// Most ticks miss a thread's first moments, which are too short for the rest to be far off. After
/// its other stops, what they miss is mostly the kernel's work, for which the rest must not speak.
const LARGEST_FIRST_SCALE: f64 = 16.0;

/// Whose samples are scaled together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub name: Rc<str>,
    /// `None` for the threads of this name that have run too little to have a group of their own.
    pub tid: Option<u32>,
    pub phase: Phase,
}

#[derive(Default)]
struct Group {
    cpu_ns: u64,
    samples: Vec<RawSample>,
}

pub struct Weights {
    groups: FxHashMap<Owner, Group>,
    period_ns: u64,
}

impl Weights {
    pub fn new(period_ns: u64) -> Self {
        Self { groups: Default::default(), period_ns }
    }

    pub fn used(&mut self, owner: Owner, ns: u64) {
        self.groups.entry(owner).or_default().cpu_ns += ns;
    }

    pub fn add(&mut self, owner: Owner, sample: RawSample, collector: &mut Collector) {
        let phase = owner.phase;
        let group = self.groups.entry(owner).or_default();
        group.samples.push(sample);
        if group.samples.len() >= GROUP_SIZE {
            std::mem::take(group)
                .scaled(phase, self.period_ns)
                .for_each(|sample| collector.add_sample(sample));
        }
    }

    /// Hands over all samples, as must be done before each batch is taken.
    pub fn flush(&mut self, collector: &mut Collector) {
        let period_ns = self.period_ns;
        let is_small =
            |owner: &Owner, group: &mut Group| owner.tid.is_some() && group.is_small(period_ns);
        for (owner, small) in Vec::from_iter(self.groups.extract_if(is_small)) {
            let group = self.groups.entry(Owner { tid: None, ..owner }).or_default();
            group.cpu_ns += small.cpu_ns;
            group.samples.extend(small.samples);
        }
        let samples =
            self.groups.drain().flat_map(|(owner, group)| group.scaled(owner.phase, period_ns));
        samples.for_each(|sample| collector.add_sample(sample));
    }
}

impl Group {
    fn is_small(&self, period_ns: u64) -> bool {
        (self.samples.len() as u64).max(self.cpu_ns / period_ns) < SMALLEST_SCALED
    }

    fn scaled(self, phase: Phase, period_ns: u64) -> impl Iterator<Item = RawSample> {
        let weight: u64 = self.samples.iter().map(|sample| sample.amount.weight).sum();
        let largest = if phase == Phase::FIRST { LARGEST_FIRST_SCALE } else { LARGEST_SCALE };
        let scale = match self.is_small(period_ns) {
            // Late ticks are heavy, and few of them are too little to go by.
            true => {
                let most_ns = self.cpu_ns.max(self.samples.len() as u64 * period_ns);
                (most_ns as f64 / weight as f64).min(1.0)
            }
            false => largest.min(self.cpu_ns as f64 / weight as f64),
        };
        self.samples.into_iter().map(move |mut sample| {
            sample.amount.weight = (sample.amount.weight as f64 * scale) as u64;
            sample
        })
    }
}

//! What was measured: samples, their stacks and threads, and counted calls.

use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::Arc;

use super::{LabelsId, LocationId, MetricId, SampleId, StackId, ThreadId};

/// One kind of sample, such as `cpu-clock`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Metric {
    pub name: String,
    pub unit: Unit,
    /// Samples a second; 0 when sampling was not by time.
    pub frequency: u32,
    /// Without stacks a sample is a single frame, and total time can only be estimated.
    pub has_stacks: bool,
    /// Everything was counted, so the weights have no sampling error.
    pub is_exact: bool,
    pub merging: Merging,
    /// Wall-clock time has no samples but those of its two parts, running and waiting. It is
    /// never stored.
    pub parts: Option<[MetricId; 2]>,
}

impl Metric {
    /// With stacks and no rate. It adds up, and is exact only if it counts instructions.
    pub fn new(name: impl Into<String>, unit: Unit) -> Self {
        let (name, is_exact, merging) = (name.into(), unit == Unit::Instructions, Merging::Sum);
        Self { name, unit, frequency: 0, has_stacks: true, is_exact, merging, parts: None }
    }
}

/// What a metric's samples become when profiles are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Merging {
    Sum,
    /// They describe one instant, so the profile with the largest total gives them all.
    Peak,
}

/// What a sample's weight counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    CpuNanoseconds,
    /// Time for which a thread was blocked.
    WaitNanoseconds,
    /// Occurrences of the metric's event.
    Events,
    /// A sample is one instruction.
    Instructions,
    Bytes,
}

impl Unit {
    /// In the singular.
    pub fn noun(self) -> &'static str {
        match self {
            Self::CpuNanoseconds | Self::WaitNanoseconds => "second",
            Self::Events => "event",
            Self::Instructions => "instruction",
            Self::Bytes => "byte",
        }
    }

    /// What other formats call the unit of a weight; `None` for a plain count.
    pub fn standard_name(self) -> Option<&'static str> {
        if self.is_time() { Some("nanoseconds") } else { (self == Self::Bytes).then_some("bytes") }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::CpuNanoseconds | Self::WaitNanoseconds)
    }
}

/// A number of samples and what they stand for, in their metric's unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub samples: u64,
    pub weight: u64,
    /// Of the weight, where samples were taken with known and unlike chances, as the heap's are.
    pub variance: u64,
}

impl Amount {
    pub const fn new(samples: u64, weight: u64) -> Self {
        Self { samples, weight, variance: 0 }
    }

    /// The true weight is this near to the estimate 19 times in 20, as far as the variance tells.
    pub fn error(self) -> u64 {
        (1.96 * (self.variance as f64).sqrt()).ceil() as u64
    }

    /// Takes out one sample of this weight, as far as there is any left.
    pub fn take_one(&mut self, weight: u64) -> Self {
        let mut taken = Self::new(self.samples.min(1), self.weight.min(weight));
        if self.variance > 0 && taken.weight > 0 {
            let share = u128::from(self.variance) * u128::from(taken.weight);
            taken.variance = (share / u128::from(self.weight)) as u64;
        }
        self.samples -= taken.samples;
        self.weight -= taken.weight;
        self.variance -= taken.variance;
        taken
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
        self.variance = self.variance.saturating_add(other.variance);
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut sum = Self::default();
        amounts.for_each(|amount| sum += amount);
        sum
    }
}

/// A stack is its innermost location and the stack of its callers, which has a lower id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    pub callers: Option<StackId>,
    pub location: LocationId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// 0 when the source does not tell processes or threads apart.
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub process_name: String,
    /// Of its process; empty when unknown.
    pub command_line: Arc<str>,
}

impl Thread {
    /// The command line, without its first word if that only repeats the name of the process.
    pub fn arguments(&self) -> &str {
        let (program, rest) = self.command_line.split_once(' ').unwrap_or((&self.command_line, ""));
        let is_named = program.rsplit('/').take(1).any(|it| it.starts_with(&self.process_name));
        if is_named && !self.process_name.is_empty() { rest } else { &self.command_line }
    }
}

/// All the samples of one metric that found one thread in one stack, with the same labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub metric: MetricId,
    pub thread: ThreadId,
    pub stack: StackId,
    pub labels: Option<LabelsId>,
    pub amount: Amount,
}

/// When one of a [`Sample`]'s samples was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub microseconds: u64,
    pub sample: SampleId,
    pub weight: u64,
}

/// The exact number of calls from one call site to one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallArc {
    /// `None` for calls from outside the profiled code.
    pub site: Option<LocationId>,
    pub callee: LocationId,
    pub labels: Option<LabelsId>,
    pub calls: u64,
}

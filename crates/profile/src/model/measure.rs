//! What was measured: samples, their stacks and threads, and counted calls.

use std::iter::Sum;
use std::ops::AddAssign;

use super::{LocationId, MetricId, SampleId, StackId, ThreadId};

/// One kind of sample, such as `cpu-clock`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Metric {
    pub name: String,
    pub unit: Unit,
    /// Samples a second; 0 when sampling was not by time.
    pub frequency: u32,
    /// Without stacks a sample is a single frame, and total time can only be estimated.
    pub has_stacks: bool,
}

/// What a sample's weight counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    CpuNanoseconds,
    /// Time for which a thread was blocked.
    WaitNanoseconds,
    /// Occurrences of the metric's event.
    Events,
    /// Counted exactly: a sample is one instruction.
    Instructions,
}

impl Unit {
    pub fn is_time(self) -> bool {
        matches!(self, Self::CpuNanoseconds | Self::WaitNanoseconds)
    }
}

/// A number of samples and what they stand for, in their metric's unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub samples: u64,
    pub weight: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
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
}

/// All the samples of one metric that found one thread in one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub metric: MetricId,
    pub thread: ThreadId,
    pub stack: StackId,
    pub amount: Amount,
}

/// When one of a [`Sample`]'s samples was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub microseconds: u64,
    pub sample: SampleId,
}

/// The exact number of calls from one call site to one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallArc {
    /// `None` for calls from outside the profiled code.
    pub site: Option<LocationId>,
    pub callee: LocationId,
    pub calls: u64,
}

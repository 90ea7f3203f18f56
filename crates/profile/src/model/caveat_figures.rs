//! How caveats add up over the parts of a run, and over runs.

use std::collections::BTreeSet;

use super::Caveat;

impl Caveat {
    /// Those that add up. The rest of the caveat says what they are about.
    fn figures(&mut self) -> Vec<&mut u64> {
        match self {
            Self::StacksTooDeep { cut, samples, .. } => vec![cut, samples],
            Self::Multiplexed { counted_ns, wanted_ns, .. } => vec![counted_ns, wanted_ns],
            Self::SharedBuckets { shared, samples } => vec![shared, samples],
            Self::TimeNotShown { elsewhere_ns, runtime_ns, unsampled_ns } => {
                vec![elsewhere_ns, runtime_ns, unsampled_ns]
            }
            Self::HitsLost { calls: figure, .. }
            | Self::InterceptsLost { events: figure }
            | Self::TimeInNoSlice { cpu_ns: figure }
            | Self::SamplesWithoutTimes { samples: figure, .. }
            | Self::PerfThrottled { times: figure }
            | Self::UnknownRecords { records: figure, .. }
            | Self::HardwareTrace { blocks: figure }
            | Self::UnknownEvents { samples: figure }
            | Self::GuestSamples { samples: figure }
            | Self::UnknownCallees { calls: figure, .. }
            | Self::RoundedCallers { calls: figure, .. } => vec![figure],
            _ => Vec::new(),
        }
    }

    /// What it shares with the caveats that it can be joined with.
    pub(crate) fn topic(&self) -> Self {
        let mut topic = self.clone();
        match &mut topic {
            Self::SamplerBehind { percentage } => *percentage = 0,
            Self::NoNames { paths, .. } => paths.clear(),
            other => other.figures().into_iter().for_each(|figure| *figure = 0),
        }
        topic
    }

    fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && self.topic() == other.topic()
    }

    /// The one caveat that says what both do, if there is one.
    pub fn joined_with(&self, other: &Self) -> Option<Self> {
        self.is_like(other).then(|| match (self, other) {
            (Self::SamplerBehind { .. }, _) => self.min(other).clone(),
            (Self::NoNames { paths, reason }, Self::NoNames { paths: more, .. }) => {
                let paths = BTreeSet::from_iter(paths.iter().chain(more)).into_iter().cloned();
                Self::NoNames { paths: paths.collect(), reason: reason.clone() }
            }
            _ => self.combined(other, u64::saturating_add),
        })
    }

    /// What is new in it since a run had the `earlier` caveats. One without figures still holds.
    pub fn since(&self, earlier: &[Self]) -> Option<Self> {
        let before = earlier.iter().find(|it| it.is_like(self));
        let mut new =
            before.map_or_else(|| self.clone(), |it| self.combined(it, u64::saturating_sub));
        let is_over = new.figures().first().is_some_and(|figure| **figure == 0);
        (!is_over).then_some(new)
    }

    fn combined(&self, other: &Self, combine: fn(u64, u64) -> u64) -> Self {
        let (mut result, mut other) = (self.clone(), other.clone());
        for (own, theirs) in result.figures().into_iter().zip(other.figures()) {
            *own = combine(*own, *theirs);
        }
        result
    }
}

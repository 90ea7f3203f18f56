//! How caveats add up over the parts of a run, and over runs.

use std::collections::BTreeSet;

use super::Caveat;

impl Caveat {
    /// Those that add up. The rest of the caveat says what they are about.
    fn figures(&mut self) -> Vec<&mut u64> {
        match self {
            Self::StacksTooDeep { cut, samples, .. } => vec![cut, samples],
            Self::Multiplexed { counted_ns, wanted_ns, .. } => vec![counted_ns, wanted_ns],
            Self::HitsLost { calls, .. } => vec![calls],
            Self::InterceptsLost { events } => vec![events],
            Self::TimeInNoSlice { cpu_ns } => vec![cpu_ns],
            _ => Vec::new(),
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let without_figures = |caveat: &Self| {
            let mut caveat = caveat.clone();
            caveat.figures().into_iter().for_each(|figure| *figure = 0);
            caveat
        };
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && without_figures(self) == without_figures(other)
    }

    /// The one caveat that says what both do, if there is one.
    pub fn joined_with(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::SamplerBehind { .. }, Self::SamplerBehind { .. }) => {
                Some(self.min(other).clone())
            }
            (Self::NoNames { paths, reason }, Self::NoNames { paths: more, reason: same })
                if reason == same =>
            {
                let paths = BTreeSet::from_iter(paths.iter().chain(more)).into_iter().cloned();
                Some(Self::NoNames { paths: paths.collect(), reason: reason.clone() })
            }
            _ => self.is_like(other).then(|| self.combined(other, u64::saturating_add)),
        }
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

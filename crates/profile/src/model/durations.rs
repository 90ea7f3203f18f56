//! A histogram of durations, which adds up without further loss.

use std::collections::BTreeMap;

/// A bucket's durations agree in this many leading bits, so its middle is within 1/64 of each.
const PRECISION: u32 = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Durations {
    /// The calls by the least nanoseconds of their bucket.
    pub buckets: BTreeMap<u64, u64>,
    /// These two are exact.
    pub total_ns: u64,
    pub longest_ns: u64,
}

fn bucket_width(nanoseconds: u64) -> u64 {
    1 << (u64::BITS - nanoseconds.leading_zeros()).saturating_sub(PRECISION)
}

fn bucket_of(nanoseconds: u64) -> u64 {
    nanoseconds & !(bucket_width(nanoseconds) - 1)
}

impl Durations {
    /// The middle of its bucket.
    pub fn rounded(nanoseconds: u64) -> u64 {
        bucket_of(nanoseconds) + bucket_width(nanoseconds) / 2
    }

    pub fn add(&mut self, nanoseconds: u64) {
        *self.buckets.entry(bucket_of(nanoseconds)).or_default() += 1;
        self.total_ns = self.total_ns.saturating_add(nanoseconds);
        self.longest_ns = self.longest_ns.max(nanoseconds);
    }

    pub fn merge(&mut self, other: &Self) {
        for (&least, &calls) in &other.buckets {
            let sum = self.buckets.entry(least).or_default();
            *sum = sum.saturating_add(calls);
        }
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }

    pub fn calls(&self) -> u64 {
        self.buckets.values().fold(0, |sum, &calls| sum.saturating_add(calls))
    }

    /// The nanoseconds of the shortest call that is not in this share of them, from 0 to 1.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let mut wanted = ((share * self.calls() as f64) as u64).saturating_add(1).min(self.calls());
        let (&least, _) = self.buckets.iter().find(|&(_, &calls)| {
            wanted = wanted.saturating_sub(calls);
            wanted == 0
        })?;
        Some(Self::rounded(least).min(self.longest_ns))
    }

    /// The calls whose rounded durations pass. Unless all do, their figures are no longer exact.
    pub fn only(&self, passes: impl Fn(u64) -> bool) -> Self {
        let mut buckets = self.buckets.clone();
        buckets.retain(|&least, _| passes(Self::rounded(least)));
        let times = buckets.iter().map(|(&least, &calls)| {
            Self::rounded(least).min(self.longest_ns).saturating_mul(calls)
        });
        let longest_ns = match buckets.keys().next_back() {
            _ if buckets.len() == self.buckets.len() => return self.clone(),
            Some(&least) if least == bucket_of(self.longest_ns) => self.longest_ns,
            last => last.map_or(0, |&least| Self::rounded(least)),
        };
        Self { total_ns: times.fold(0, u64::saturating_add), buckets, longest_ns }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn merged_quantiles_are_within_two_percent(
            values in prop::collection::vec((any::<u64>(), 8..64u32, 0..3usize), 1..200),
            share in 0.0..=1.0f64,
        ) {
            let (mut parts, mut sorted) = (<[Durations; 3]>::default(), Vec::new());
            for (bits, shift, part) in values {
                parts[part].add(bits >> shift);
                sorted.push(bits >> shift);
            }
            sorted.sort_unstable();
            let mut sum = Durations::default();
            parts.iter().for_each(|part| sum.merge(part));
            let exact = sorted[((share * sorted.len() as f64) as usize).min(sorted.len() - 1)];
            prop_assert!(sum.quantile(share).unwrap().abs_diff(exact) <= exact / 50);
            prop_assert_eq!(sum.calls(), sorted.len() as u64);
            prop_assert_eq!((sum.total_ns, Some(&sum.longest_ns)), (sorted.iter().sum(), sorted.last()));
        }
    }
}

//! Which metrics may be added up, and what their sum is called.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::some_of;
use crate::*;

#[derive(Debug, thiserror::Error)]
#[error("{}", self.beside("the other"))]
pub struct UnlikeUnits {
    /// What only this profile measures, and what only the other does.
    found: Vec<Measure>,
    expected: Vec<Measure>,
}

impl UnlikeUnits {
    /// In words, with the name of the other profile.
    pub fn beside(&self, other: &str) -> String {
        let stacks_matter = self.found.iter().chain(&self.expected).any(|it| !it.has_stacks);
        let describe = |Measure { what, has_stacks }: &Measure| match (stacks_matter, has_stacks) {
            (false, _) => what.clone(),
            (true, true) => format!("{what} with stacks"),
            (true, false) => format!("{what} without stacks"),
        };
        let [found, expected] =
            [&self.found, &self.expected].map(|it| some_of(it.iter().map(describe).collect()));
        match (found.is_empty(), expected.is_empty()) {
            (true, _) => format!("it lacks {expected}, which {other} measures"),
            (_, true) => format!("it measures {found}, which {other} lacks"),
            _ => format!("it measures {found}, not {expected} as {other} does"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Measure {
    what: String,
    has_stacks: bool,
}

/// What each metric of a profile measures, at whatever rate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Units(Vec<Measure>);

impl Units {
    pub fn of(profile: &Profile) -> Self {
        let (metrics, mut uses) = (profile.metrics.rows(), BTreeMap::<String, usize>::new());
        metrics.iter().for_each(|metric| *uses.entry(Self::measured_by(metric)).or_default() += 1);
        let describe = |metric: &Metric| {
            let mut what = Self::measured_by(metric);
            if uses[&what] > 1 {
                what += &format!(" ({})", metric.name);
            }
            Measure { what, has_stacks: metric.has_stacks }
        };
        Self(metrics.iter().map(describe).collect())
    }

    /// Refuses a profile that lacks a metric or has one more: the sum would cover only some files.
    pub fn check(&self, other: &Self) -> Result<(), UnlikeUnits> {
        let (found, expected) = (other.without(self), self.without(other));
        if found.is_empty() && expected.is_empty() {
            return Ok(());
        }
        Err(UnlikeUnits { found, expected })
    }

    fn without(&self, other: &Self) -> Vec<Measure> {
        let theirs = BTreeSet::from_iter(&other.0);
        self.0.iter().filter(|it| !theirs.contains(it)).cloned().collect()
    }

    /// Refuses a metric whose weights cannot be compared with those of `expected`.
    pub fn check_metric(expected: &Metric, found: &Metric) -> Result<(), UnlikeUnits> {
        let only = |it| Self(vec![Measure { what: Self::measured_by(it), has_stacks: true }]);
        only(expected).check(&only(found))
    }

    fn measured_by(metric: &Metric) -> String {
        let name = &metric.name;
        match (metric.unit, metric.merging) {
            (_, merging) if Intercepted::of(metric).is_some_and(|it| it.merging() == merging) => {
                format!("`{name}`")
            }
            (_, Merging::Peak) => format!("the peak of {name}"),
            (Unit::Bytes, _) => format!("the bytes of {name}"),
            (Unit::CpuNanoseconds, _) => "CPU time".into(),
            (Unit::WaitNanoseconds, _) => "waiting time".into(),
            (Unit::Instructions, _) => "exact instructions".into(),
            (Unit::Events, _) => format!("a count of {name}"),
        }
    }

    /// Where each of these stands in `other`, which passed [`Self::check`].
    fn positions_in(&self, other: &Self) -> Table<MetricId, MetricId> {
        let positions =
            BTreeMap::from_iter(other.0.iter().enumerate().rev().map(|(at, it)| (it, at)));
        self.0.iter().map(|it| MetricId::from_index(positions[it])).collect()
    }
}

pub(super) struct MetricSum {
    /// In the order of the first profile.
    units: Units,
    /// The order for the result: the least of those seen.
    order: Units,
    /// Each with whether it has samples; the name and rate of one without any do not count.
    metrics: Table<MetricId, (Metric, bool)>,
    pub rates_differ: bool,
}

impl MetricSum {
    pub fn new(first: &Profile) -> Self {
        let (units, metrics) = (Units::of(first), first.metrics.map(|row| (row.clone(), false)));
        Self { order: units.clone(), units, metrics, rates_differ: false }
    }

    /// Returns the ids that the profile's metrics have in the sum.
    pub fn add(&mut self, profile: &Profile) -> Result<Table<MetricId, MetricId>, UnlikeUnits> {
        let units = Units::of(profile);
        self.units.check(&units)?;
        let ids = units.positions_in(&self.units);
        if units < self.order {
            self.order = units;
        }
        for (id, metric) in profile.metrics.iter() {
            let (sum, sum_is_sampled) = &mut self.metrics[ids[id]];
            let is_sampled = profile.samples_of(id).next().is_some();
            // An estimate of 0 is still an estimate.
            let is_exact = sum.is_exact && metric.is_exact;
            if is_sampled && !*sum_is_sampled {
                (*sum, *sum_is_sampled) = (metric.clone(), true);
            } else if is_sampled == *sum_is_sampled {
                sum.name = metric.name.as_str().min(&sum.name).to_owned();
                if sum.frequency != metric.frequency {
                    sum.frequency = 0;
                    self.rates_differ |= is_sampled;
                }
            }
            sum.is_exact = is_exact;
        }
        Ok(ids)
    }

    pub fn store(self, profile: &mut Profile) {
        let final_ids = self.units.positions_in(&self.order);
        profile.metrics =
            self.order.positions_in(&self.units).map(|&id| self.metrics[id].0.clone());
        profile.samples =
            profile.samples.map(|sample| Sample { metric: final_ids[sample.metric], ..*sample });
    }
}

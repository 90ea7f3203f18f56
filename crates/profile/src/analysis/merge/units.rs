//! Which metrics may be added up, and what their sum is called.

use crate::*;

#[derive(Debug, thiserror::Error)]
#[error("it measures {found}, not {expected}")]
pub struct UnlikeUnits {
    found: String,
    expected: String,
}

/// What each metric of a profile measures, at whatever rate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Units(Vec<String>);

impl Units {
    pub fn of(profile: &Profile) -> Self {
        let metrics = profile.metrics.rows();
        let describe = |metric: &Metric| {
            let mut what = Self::measured_by(metric);
            let alike = metrics.iter().filter(|other| Self::measured_by(other) == what).count();
            if alike > 1 {
                what += &format!(" ({})", metric.name);
            }
            format!("{what} {} stacks", if metric.has_stacks { "with" } else { "without" })
        };
        Self(metrics.iter().map(describe).collect())
    }

    /// Refuses a profile that lacks a metric or has one more: the sum would cover only some files.
    pub fn check(&self, other: &Self) -> Result<(), UnlikeUnits> {
        let within = |a: &Self, b: &Self| a.0.iter().all(|unit| b.0.contains(unit));
        if within(self, other) && within(other, self) {
            return Ok(());
        }
        Err(UnlikeUnits { found: other.0.join(" and "), expected: self.0.join(" and ") })
    }

    /// Refuses a metric whose weights cannot be compared with those of `expected`.
    pub fn check_metric(expected: &Metric, found: &Metric) -> Result<(), UnlikeUnits> {
        Self(vec![Self::measured_by(expected)]).check(&Self(vec![Self::measured_by(found)]))
    }

    fn measured_by(metric: &Metric) -> String {
        match metric.unit {
            _ if metric.merging == Merging::Peak => format!("the peak of {}", metric.name),
            _ if metric.is_of_locks() => format!("the time of {}", metric.name),
            Unit::Bytes => format!("the bytes of {}", metric.name),
            Unit::CpuNanoseconds => "CPU time".into(),
            Unit::WaitNanoseconds => "waiting time".into(),
            Unit::Instructions => "exact instructions".into(),
            Unit::Events => format!("a count of {}", metric.name),
        }
    }

    /// Where each of these stands in `other`, which passed [`Self::check`].
    fn positions_in(&self, other: &Self) -> Table<MetricId, MetricId> {
        let position = |unit| other.0.iter().position(|known| known == unit);
        self.0.iter().filter_map(position).map(MetricId::from_index).collect()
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
            if is_sampled && !*sum_is_sampled {
                (*sum, *sum_is_sampled) = (metric.clone(), true);
            } else if is_sampled == *sum_is_sampled {
                sum.is_exact &= metric.is_exact;
                sum.name = metric.name.as_str().min(&sum.name).to_owned();
                if sum.frequency != metric.frequency {
                    sum.frequency = 0;
                    self.rates_differ |= is_sampled;
                }
            }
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

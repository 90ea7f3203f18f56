//! What a report is about, and the units in which it is shown.

use arcprof_gmon::Sampling;
use arcprof_gmon::format::{Block, Dialect};
use arcprof_gmon::program::Program;
use arcprof_profile::{Amount, MetricId, ModuleId, Profile, Unit};

/// What a report is about.
pub struct Subject<'a> {
    pub profile: &'a Profile,
    pub metric: MetricId,
    /// The image, which adds its unused functions, its lines and its machine code.
    pub program: Option<&'a Program>,
    /// The image's module, unless nothing was measured in it.
    pub module: Option<ModuleId>,
    pub blocks: &'a [Block],
    /// `None` for a recording.
    pub dialect: Option<Dialect>,
    /// `None` for a recording, and for gmon files without a histogram.
    pub sampling: Option<Sampling>,
}

/// How amounts are shown.
pub struct Scale {
    /// Samples for each `unit`.
    pub rate: f64,
    pub unit: String,
    pub bytes_per_bucket: u64,
    /// The weight of one sample.
    period: f64,
}

impl Scale {
    pub fn of(subject: &Subject) -> Self {
        let metric = &subject.profile.metrics[subject.metric];
        let (rate, unit, period) = match metric.unit {
            // ssp claims 100 Hz, and its users read their counts that way.
            _ if subject.dialect == Some(Dialect::Ssp) => (100.0, "seconds", 1.0),
            Unit::CpuNanoseconds | Unit::WaitNanoseconds => {
                let rate = if metric.frequency > 0 { metric.frequency.into() } else { 1000.0 };
                (rate, "seconds", 1e9 / rate)
            }
            Unit::Instructions => (1.0, "instructions", 1.0),
            Unit::Bytes => (1.0, "bytes", 1.0),
            Unit::Events => {
                (subject.sampling.map_or(1, |it| it.rate).into(), metric.name.as_str(), 1.0)
            }
        };
        let bytes_per_bucket = subject.sampling.map_or(1, |it| it.bytes_per_bucket.round() as u64);
        Self { rate, unit: unit.into(), bytes_per_bucket, period }
    }

    /// Equal counts must tie, although their weights were rounded to nanoseconds.
    pub fn samples(&self, amount: Amount) -> f64 {
        let (by_weight, samples) = (amount.weight as f64 / self.period, amount.samples as f64);
        if (by_weight - samples).abs() * self.period <= samples / 2.0 && self.period > 1.0 {
            samples
        } else {
            by_weight
        }
    }
}

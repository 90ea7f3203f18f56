//! Wall-clock time: the sum of running and waiting, which reports also show apart.

use std::io::{self, Write};

use super::table::BOLD;
use super::text::duration;
use crate::analysis::Flat;
use crate::*;

const NAME: &str = "wall";

/// The two metrics of a recording that sampled waiting threads too.
#[derive(Clone, Copy)]
pub struct Wall {
    pub running: MetricId,
    pub waiting: MetricId,
}

impl Wall {
    /// If the profile has both metrics, adds their sum as its first, which is the default.
    pub fn add_to(profile: &mut Profile) {
        let Some(parts) = Self::parts(profile) else { return };
        let sum = Metric { name: NAME.into(), ..profile.metrics[parts.waiting].clone() };
        let others = std::mem::take(&mut profile.metrics);
        let sum = profile.metrics.push(sum);
        let moved = others.map(|metric| profile.metrics.push(metric.clone()));

        let samples = std::mem::take(&mut profile.samples);
        for &sample in samples.rows() {
            profile.samples.push(Sample { metric: moved[sample.metric], ..sample });
        }
        for &sample in samples.rows() {
            if [parts.running, parts.waiting].contains(&sample.metric) {
                profile.samples.push(Sample { metric: sum, ..sample });
            }
        }
    }

    /// The parts of `metric`, if it is the sum.
    pub fn of(profile: &Profile, metric: MetricId) -> Option<Self> {
        Self::parts(profile).filter(|_| is_sum(&profile.metrics[metric]))
    }

    fn parts(profile: &Profile) -> Option<Self> {
        let with_unit = |unit| {
            let mut metrics = profile.metrics.iter();
            Some(metrics.find(|(_, metric)| metric.unit == unit && !is_sum(metric))?.0)
        };
        Some(Self {
            running: with_unit(Unit::CpuNanoseconds)?,
            waiting: with_unit(Unit::WaitNanoseconds)?,
        })
    }

    /// Says which part the table that follows is about.
    pub fn write_heading(
        self,
        out: &mut dyn Write,
        profile: &Profile,
        part: &Flat,
    ) -> io::Result<()> {
        let (gap, title) =
            if part.metric == self.running { ("", "Running") } else { ("\n", "Waiting") };
        let (time, event) = (duration(part.all.weight), &profile.metrics[part.metric].name);
        writeln!(
            out,
            "{gap}{BOLD}{title}: {time}{BOLD:#} (--event {})",
            super::text::printable(event)
        )
    }
}

pub(super) fn is_sum(metric: &Metric) -> bool {
    metric.unit == Unit::WaitNanoseconds && metric.name == NAME
}

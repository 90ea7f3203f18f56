//! Turns pprof's sample types into metrics.

use anyhow::{Result, ensure};
use arcprof_profile::*;

use super::{CALLS, OWN_SUFFIX, SAMPLES, Source, damaged, note};

pub struct Columns {
    /// The file's default comes first.
    pub metrics: Vec<MetricColumn>,
    pub calls: Option<usize>,
}

pub struct MetricColumn {
    pub metric: MetricId,
    value: usize,
    /// The weight that 1 stands for in that column.
    scale: u64,
    samples: Samples,
}

/// Where the number of samples comes from.
enum Samples {
    Column(usize),
    /// One for every so much weight.
    Period(u64),
    OneEach,
}

impl MetricColumn {
    /// No value may be negative.
    pub fn amount(&self, values: &[i64]) -> Amount {
        let weight = (values[self.value] as u64).saturating_mul(self.scale);
        let samples = match self.samples {
            Samples::Column(column) => values[column] as u64,
            Samples::Period(period) => weight.saturating_add(period / 2) / period,
            Samples::OneEach => u64::from(weight > 0),
        };
        Amount::new(samples, weight)
    }
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    match unit.strip_suffix("seconds").or(unit.strip_suffix("second")).or(unit.strip_suffix('s'))? {
        "nano" | "n" => Some(1),
        "micro" | "u" => Some(1_000),
        "milli" | "m" => Some(1_000_000),
        "" => Some(1_000_000_000),
        _ => None,
    }
}

impl Source<'_> {
    pub(super) fn columns(&self, builder: &mut ProfileBuilder) -> Result<Columns> {
        let types = &self.message.sample_types;
        ensure!(!types.is_empty(), damaged("it has no sample types"));
        let names = types.iter().map(|it| self.text(it.name)).collect::<Result<Vec<_>>>()?;
        // Another tool's `calls` need not be exact, nor stand on stacks of two frames.
        let calls = names
            .iter()
            .position(|&name| name == CALLS)
            .filter(|&at| at > 0 && !self.notes.is_empty());
        let counts_next = |at: usize| {
            names.get(at + 1).is_some_and(|&next| {
                Some(at + 1) != calls
                    && (names[at] == SAMPLES || names[at] == format!("{next}_{SAMPLES}"))
            })
        };
        let mut values: Vec<_> =
            (0..names.len()).filter(|&at| Some(at) != calls && !counts_next(at)).collect();
        let default = self.text(self.message.default_sample_type)?;
        let first = values.iter().position(|&at| names[at] == default).unwrap_or(values.len() - 1);
        values[..=first].rotate_right(1);

        let mut metrics: Vec<MetricColumn> = Vec::new();
        for value in values {
            let counts = value.checked_sub(1).filter(|&before| counts_next(before));
            let column = self.column(builder, value, counts)?;
            let is_new = column.metric.index() == metrics.len();
            ensure!(is_new, damaged("two sample types are the same"));
            metrics.push(column);
        }
        Ok(Columns { metrics, calls })
    }

    fn column(
        &self,
        builder: &mut ProfileBuilder,
        value: usize,
        counts: Option<usize>,
    ) -> Result<MetricColumn> {
        let sample_type = self.message.sample_types[value];
        let period_type = self.message.period_type.unwrap_or_default();
        let (mut name, period_name) = (self.text(sample_type.name)?, self.text(period_type.name)?);
        let mut scale = nanoseconds_in(self.text(sample_type.unit)?);
        let period_ns = nanoseconds_in(self.text(period_type.unit)?)
            .map(|scale| self.message.period.saturating_mul(scale))
            .filter(|&period| period > 0);
        // Some tools store only the samples, and the time that each stands for.
        if name == SAMPLES && scale.is_none() && period_ns.is_some() {
            (name, scale) = (period_name, period_ns);
        }
        let period_ns = period_ns.filter(|_| name == period_name && scale.is_some());
        let is_exact = self.has_note(note::EXACT, name);
        let unit = match scale {
            Some(_) if name.contains("cpu") || name.contains("clock") => Unit::CpuNanoseconds,
            Some(_) => Unit::WaitNanoseconds,
            None if self.text(sample_type.unit)? == "bytes" => Unit::Bytes,
            None if is_exact && name == "instructions" => Unit::Instructions,
            None => Unit::Events,
        };
        let metric = builder.metric(Metric {
            name: name
                .strip_suffix(OWN_SUFFIX)
                .filter(|it| [SAMPLES, CALLS].contains(it))
                .unwrap_or(name)
                .into(),
            unit,
            frequency: period_ns.map_or(0, |period| (1e9 / period as f64).round() as u32),
            has_stacks: !self.has_note(note::NO_STACKS, name),
            is_exact,
            merging: if self.has_note(note::PEAK, name) { Merging::Peak } else { Merging::Sum },
            parts: None,
        });
        let samples = match (counts, period_ns) {
            (Some(column), _) => Samples::Column(column),
            (None, Some(period)) => Samples::Period(period),
            (None, None) if name == SAMPLES => Samples::Period(1),
            (None, None) => Samples::OneEach,
        };
        Ok(MetricColumn { metric, value, scale: scale.unwrap_or(1), samples })
    }
}

//! What a set of files says about the runs that wrote them, and how far to trust it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use arcprof_profile::formats::Coverage;
use arcprof_profile::{Amount, Caveat, Metric, Run, Unit};

use crate::format::{Dialect, GmonFile, Histogram, Processes};
use crate::matching::Placement;
use crate::program::Code;
use crate::totals::weight;

/// The highest rate and the widest bucket among the files.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub rate: u32,
    pub bytes_per_bucket: f64,
}

#[derive(Default)]
pub struct Ledger {
    /// Of the first file.
    pub dialect: Option<Dialect>,
    bytes_per_bucket: f64,
    /// With the first file that counts in it.
    unit: Option<(String, PathBuf)>,
    rates: BTreeSet<u32>,
    /// With their samples turned into nanoseconds.
    processes: Processes,
    /// The lowest and the highest load bias of each module that has one.
    biases: BTreeMap<String, (u64, u64)>,
    warnings: BTreeSet<Caveat>,
}

impl Ledger {
    pub fn of(path: &Path, file: &GmonFile, placement: Placement, code: Code) -> Result<Self> {
        let mut ledger = Self {
            dialect: Some(file.dialect),

            warnings: placement.warning.into_iter().chain(caveats(file)).collect(),
            ..Self::default()
        };
        for histogram in &file.histograms {
            ledger.add_unit((histogram.unit.clone(), path.to_owned()))?;
            ledger.rates.insert(histogram.rate);
        }
        let mut notes = file.notes;
        if let Some(histogram) = file.histograms.first() {
            ledger.bytes_per_bucket = histogram.bytes_per_bucket(file.shape);
            notes.samples = weight(notes.samples, histogram);
            notes.runtime_samples = weight(notes.runtime_samples, histogram);
        }
        ledger.processes.add(notes);
        if let bias @ 1.. = placement.shift.bias {
            ledger.biases.insert(code.module.name().into(), (bias, bias));
        }
        Ok(ledger)
    }

    fn add_unit(&mut self, (unit, path): (String, PathBuf)) -> Result<()> {
        match &self.unit {
            Some((ours, first)) if *ours != unit => bail!(
                "cannot add {}: it counts {unit}, but {} counts {ours}; report on them separately",
                path.display(),
                first.display()
            ),
            Some(_) => {}
            None => self.unit = Some((unit, path)),
        }
        Ok(())
    }

    pub fn join(&mut self, other: Self) -> Result<()> {
        other.unit.map_or(Ok(()), |unit| self.add_unit(unit))?;
        self.dialect = self.dialect.or(other.dialect);
        self.bytes_per_bucket = self.bytes_per_bucket.max(other.bytes_per_bucket);
        self.rates.extend(other.rates);
        self.processes.join(other.processes);
        for (module, (lowest, highest)) in other.biases {
            let ours = self.biases.entry(module).or_insert((lowest, highest));
            *ours = (ours.0.min(lowest), ours.1.max(highest));
        }
        self.warnings.extend(other.warnings);
        Ok(())
    }

    pub fn sampling(&self) -> Option<Sampling> {
        Some(Sampling { rate: *self.rates.last()?, bytes_per_bucket: self.bytes_per_bucket })
    }

    pub fn metric(&self) -> Metric {
        let frequency = self.rates.last().copied().unwrap_or(0);
        let (name, unit, frequency) = match self.unit.as_ref().map(|(unit, _)| unit.as_str()) {
            None | Some(Histogram::SECONDS) => ("cpu-clock", Unit::CpuNanoseconds, frequency),
            Some(Histogram::INSTRUCTIONS) if frequency == 1 => {
                ("instructions", Unit::Instructions, 0)
            }
            Some(event) => (event, Unit::Events, 0),
        };
        Metric { frequency, has_stacks: false, ..Metric::new(name, unit) }
    }

    pub fn describe(&self, run: &mut Run, sampled: Amount) {
        let all = self.processes.total();
        run.lost_calls = all.lost_calls;
        if all.cpu_ns > 0 && self.metric().unit.is_time() {
            run.cpu_ns = Some(all.cpu_ns);
            let coverage = Coverage {
                cpu_ns: all.cpu_ns,
                sampled_ns: all.samples,
                runtime_ns: all.runtime_samples,
                shown_ns: sampled.weight,
            };
            coverage.explain(run);
        }
        for (module, &(lowest, highest)) in &self.biases {
            run.warn(Caveat::LoadBias { module: module.clone(), lowest, highest });
        }
        if self.rates.len() > 1 {
            run.warn(Caveat::DifferentRates);
        }
        self.warnings.iter().for_each(|warning| run.warn(warning.clone()));
    }
}

fn caveats(file: &GmonFile) -> impl Iterator<Item = Caveat> {
    let is_full =
        |histogram: &Histogram| histogram.hits.iter().any(|hit| hit.count == u64::from(u16::MAX));
    let caveats = [
        (file.dialect == Dialect::LdProfile, Caveat::LdProfile),
        (file.dialect == Dialect::Ssp, Caveat::Ssp),
        (
            file.build_hash.is_none() && matches!(&file.histograms[..], [only] if is_full(only)),
            Caveat::FullBucket,
        ),
    ];
    caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat))
}

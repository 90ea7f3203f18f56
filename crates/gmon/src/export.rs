//! Writes one module of a profile as a GNU gmon file.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use arcprof_profile::*;
use arcprof_symbols::Binary;

use crate::format::{Dialect, GmonFile, Histogram, Hit, Notes, RawArc, Shape, build_hash};
use crate::program::shape_of;

const BUCKET_SIZE: u64 = 2;
const USUAL_RATE: u32 = 1000;
/// Past this many bytes of repeated histograms, only the hot stretches are repeated.
const REPEATS_LIMIT: u64 = 16 << 20;
const STRETCH_BUCKETS: u32 = 256;

/// [`file_of_module`] in GNU's format.
pub fn export(profile: &Profile, metric: MetricId, module: ModuleId) -> Result<Vec<u8>> {
    file_of_module(profile, metric, module)?.to_gnu()
}

/// The module's own samples and the calls into it, at link-time addresses.
pub fn file_of_module(profile: &Profile, metric: MetricId, module: ModuleId) -> Result<GmonFile> {
    let described = &profile.modules[module];
    // A profile does not say how wide its addresses were.
    let shape = Binary::open(&described.path).map_or(Shape::LITTLE_64, |binary| shape_of(&binary));
    let scale = Scale::of(&profile.metrics[metric]);
    let exporter = Exporter { profile, metric, module, scale };
    Ok(GmonFile {
        histograms: split_if_large(exporter.histogram()?),
        arcs: exporter.arcs(),
        build_hash: Some(build_hash(&described.build_id)),
        notes: exporter.notes(),
        ..GmonFile::new(Dialect::Gnu, shape, 1)
    })
}

/// What a count in the histogram stands for.
#[derive(Clone, Copy)]
struct Scale {
    unit: Unit,
    rate: u32,
}

impl Scale {
    fn of(metric: &Metric) -> Self {
        let rate = match metric.frequency {
            _ if !metric.unit.is_time() => 1,
            0 => USUAL_RATE,
            frequency => frequency,
        };
        Self { unit: metric.unit, rate }
    }

    fn name(self) -> &'static str {
        match self.unit {
            Unit::CpuNanoseconds | Unit::WaitNanoseconds => Histogram::SECONDS,
            Unit::Instructions => Histogram::INSTRUCTIONS,
            Unit::Events => "samples",
            Unit::Bytes => "bytes",
        }
    }

    /// Time goes by weight, since a sample may stand for several periods.
    fn count(self, amount: Amount) -> u64 {
        match self.unit.is_time() {
            true => (amount.weight as f64 * f64::from(self.rate) / 1e9).round() as u64,
            false => amount.samples,
        }
    }
}

struct Exporter<'a> {
    profile: &'a Profile,
    metric: MetricId,
    module: ModuleId,
    scale: Scale,
}

impl Exporter<'_> {
    fn address(&self, location: LocationId) -> Option<u64> {
        let is_ours = self.profile.function_at(location).module == Some(self.module);
        is_ours.then(|| self.profile.locations[location].address.0)
    }

    fn leaves(&self) -> impl Iterator<Item = (LocationId, Amount)> {
        let leaf = |sample: &Sample| (self.profile.stacks[sample.stack].location, sample.amount);
        self.profile.samples_of(self.metric).map(leaf)
    }

    fn range(&self) -> Result<Range<u64>> {
        let module = &self.profile.modules[self.module];
        ensure!(
            !arcprof_symbols::has_file_offsets(self.profile, self.module),
            "the profile has only file offsets for {}, and a gmon file needs addresses; name its binary with -x",
            module.name()
        );
        let text = (!module.text.is_empty()).then(|| [module.text.start.0, module.text.end.0 - 1]);
        let locations = self.profile.locations.iter().filter_map(|(id, _)| self.address(id));
        let addresses: Vec<u64> = locations.chain(text.into_iter().flatten()).collect();
        let (first, last) =
            addresses.iter().min().zip(addresses.iter().max()).with_context(|| {
                format!("the profile holds nothing of {}; choose another module", module.name())
            })?;
        ensure!(
            last - first < 1 << 30 && *last < u64::MAX - BUCKET_SIZE,
            "the code of {} spans over 1 GB, too much for a gmon file; choose another module",
            module.name()
        );
        Ok(first - first % BUCKET_SIZE..(last + 1).next_multiple_of(BUCKET_SIZE))
    }

    fn histogram(&self) -> Result<Histogram> {
        let range = self.range()?;
        let bucket_of = |address: u64| ((address - range.start) / BUCKET_SIZE) as u32;
        let mut amounts: BTreeMap<u32, Amount> = BTreeMap::new();
        for (location, amount) in self.leaves() {
            if let Some(address) = self.address(location) {
                *amounts.entry(bucket_of(address)).or_default() += amount;
            }
        }
        // Rounding the running total keeps every stretch of code within one count.
        let (mut total, mut written) = (Amount::default(), 0);
        let hits = amounts.into_iter().map(|(bucket, amount)| {
            total += amount;
            let due = self.scale.count(total);
            Hit { bucket, count: due - std::mem::replace(&mut written, due) }
        });
        let hits = hits.filter(|hit| hit.count > 0).collect();
        let (rate, unit) = (self.scale.rate, self.scale.name().into());
        Ok(Histogram { buckets: bucket_of(range.end), range, rate, unit, hits })
    }

    fn arcs(&self) -> Vec<RawArc> {
        let mut counts: BTreeMap<(u64, u64), u64> = BTreeMap::new();
        for arc in &self.profile.arcs {
            let Some(inside) = self.address(arc.callee) else { continue };
            let function = self.profile.function_at(arc.callee);
            let callee = if function.size > 0 { function.start.0 } else { inside };
            let caller = arc.site.and_then(|site| self.address(site)).map_or(0, |site| site + 1);
            let count = counts.entry((caller, callee)).or_default();
            *count = count.saturating_add(arc.calls);
        }
        counts
            .into_iter()
            .map(|((caller, callee), count)| RawArc { caller, callee, count })
            .collect()
    }

    fn notes(&self) -> Notes {
        let (profile, run) = (self.profile, &self.profile.run);
        let Some(cpu_ns) = run.cpu_ns.filter(|_| self.scale.unit == Unit::CpuNanoseconds) else {
            return Notes { lost_calls: run.lost_calls, ..Notes::default() };
        };
        let is_runtime = |location| {
            let module = profile.module_of(profile.function_at(location));
            module.is_some_and(|module| module.kind == ModuleKind::Runtime)
        };
        let in_runtime = self.leaves().filter(|(location, _)| is_runtime(*location));
        let samples = self.scale.count(self.leaves().map(|(_, amount)| amount).sum());
        Notes {
            // The same for each module of this profile, so that its CPU time counts once.
            process_token: build_hash(
                [cpu_ns, run.wall_ns, samples].map(u64::to_le_bytes).as_flattened(),
            ),
            cpu_ns,
            samples,
            lost_calls: run.lost_calls,
            runtime_samples: self.scale.count(in_runtime.map(|(_, amount)| amount).sum()),
        }
    }
}

/// gprof adds histograms over one range and keeps disjoint ones apart.
fn split_if_large(whole: Histogram) -> Vec<Histogram> {
    if (whole.records() - 1).saturating_mul(2 * u64::from(whole.buckets)) <= REPEATS_LIMIT {
        return vec![whole];
    }
    let hot = whole.hits.iter().filter(|hit| hit.count > u64::from(u16::MAX));
    let stretches = hot.map(|hit| hit.bucket / STRETCH_BUCKETS * STRETCH_BUCKETS);
    let edges = stretches.flat_map(|start| [start, (start + STRETCH_BUCKETS).min(whole.buckets)]);
    let mut edges: Vec<u32> = edges.chain([0, whole.buckets]).collect();
    edges.sort_unstable();
    edges.dedup();
    let part = |edges: &[u32]| {
        let address = |bucket: u32| whole.range.start + u64::from(bucket) * BUCKET_SIZE;
        let position = |edge: u32| whole.hits.partition_point(|hit| hit.bucket < edge);
        let hits = whole.hits[position(edges[0])..position(edges[1])].iter();
        Histogram {
            range: address(edges[0])..address(edges[1]),
            buckets: edges[1] - edges[0],
            rate: whole.rate,
            unit: whole.unit.clone(),
            hits: hits.map(|hit| Hit { bucket: hit.bucket - edges[0], ..*hit }).collect(),
        }
    };
    edges.windows(2).map(part).collect()
}

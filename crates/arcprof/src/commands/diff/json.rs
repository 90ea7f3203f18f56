//! A comparison as JSON. Fields may be added, but none is ever renamed or removed.

use std::io::{self, Write};

use arcprof_profile::Unit;
use arcprof_profile::analysis::{Change, Diff, Pair};
use arcprof_report::json::Summary;
use arcprof_report::{ProbeJson, probes_json};
use serde::Serialize;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    old: Summary<'a>,
    new: Summary<'a>,
    total: Compared,
    failed: bool,
    obstacles: &'a [String],
    functions: Vec<Function<'a>>,
    old_probes: Vec<ProbeJson<'a>>,
    new_probes: Vec<ProbeJson<'a>>,
}

/// In the summaries' unit.
#[derive(Serialize)]
struct Compared {
    old: f64,
    new: f64,
    change: f64,
    change_percent: Option<f64>,
    old_samples: u64,
    new_samples: u64,
    noise: f64,
    within_noise: bool,
}

#[derive(Serialize)]
struct Function<'a> {
    name: String,
    module: Option<std::borrow::Cow<'a, str>>,
    in_old: bool,
    in_new: bool,
    #[serde(rename = "self")]
    own: Compared,
    total: Compared,
    total_is_estimate: bool,
    old_calls: Option<u64>,
    new_calls: Option<u64>,
}

impl Compared {
    fn new(unit: Unit, change: Change) -> Self {
        let scale = if unit.is_time() { 1e9 } else { 1.0 };
        Self {
            old: change.old.weight as f64 / scale,
            new: change.new.weight as f64 / scale,
            change: change.growth() as f64 / scale,
            change_percent: Some(change.percent()).filter(|percent| percent.is_finite()),
            old_samples: change.old.samples,
            new_samples: change.new.samples,
            noise: change.noise / scale,
            within_noise: change.is_noise(),
        }
    }
}

pub fn write(
    out: &mut dyn Write,
    diff: &Diff,
    pairs: &[Pair],
    obstacles: &[String],
    failed: bool,
) -> io::Result<()> {
    let function = |&pair: &Pair| {
        let ((side, id), [old_calls, new_calls]) = (diff.latest(pair), diff.calls(pair));
        Function {
            name: diff.name(pair),
            module: side.flat.group(id).module(side.profile).map(|module| module.name()),
            in_old: pair[0].is_some(),
            in_new: pair[1].is_some(),
            own: Compared::new(diff.unit(), diff.own(pair)),
            total: Compared::new(diff.unit(), diff.total(pair)),
            total_is_estimate: diff.rows(pair).iter().any(|row| row.total_is_estimate),
            old_calls,
            new_calls,
        }
    };
    let [old, new] = diff.sides.each_ref().map(|side| Summary::new(side.profile, side.flat.metric));
    let (total, functions) =
        (Compared::new(diff.unit(), diff.overall()), pairs.iter().map(function).collect());
    let [old_probes, new_probes] = diff.sides.each_ref().map(|side| probes_json(side.profile));
    serde_json::to_writer(
        &mut *out,
        &Document {
            version: 1,
            old,
            new,
            total,
            failed,
            obstacles,
            functions,
            old_probes,
            new_probes,
        },
    )?;
    writeln!(out)
}

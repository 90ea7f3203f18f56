//! What the page is told. `web/profile.js` describes the same shapes.

use std::borrow::Cow;

use arcprof_formats::Subject;
use arcprof_profile::text::printable;
use arcprof_profile::*;
use serde::Serialize;

use crate::calls::{Counts, Estimate};
use crate::functions::{FunctionRow, functions};
use crate::labels::LabelSets;
use crate::listings::{Code, Listing};
use crate::probes::{Probes, probes};
use crate::samples::Measured;
use crate::threads::Tracks;

#[derive(Serialize)]
pub struct Page<'a> {
    events: Vec<Event>,
    first_event: usize,
    modules: Vec<(String, &'static str)>,
    files: Vec<Cow<'a, str>>,
    functions: Vec<FunctionRow>,
    threads: Tracks,
    labels: LabelSets,
    #[serde(flatten)]
    measured: Measured,
    /// Without inlined functions, then with them.
    counts: [Counts; 2],
    estimate: Option<Estimate>,
    listings: Vec<Listing>,
    probes: Probes,
    heap: Option<&'a Heap>,
}

#[derive(Serialize)]
struct Event {
    name: String,
    unit: &'static str,
    /// The metrics whose samples it has.
    metrics: [usize; 2],
    all: u64,
    is_exact: bool,
    has_errors: bool,
    /// The command line has chosen only some of its samples.
    has_calls_of_whole_run: bool,
    /// Each line, and whether it is a warning.
    summary: Vec<(String, bool)>,
}

impl<'a> Page<'a> {
    pub fn new(subject: &Subject<'a>, code: &mut Code) -> Self {
        let profile = subject.profile;
        let is_estimated = |id| !profile.metrics[id].has_stacks && !profile.arcs.is_empty();
        let estimated = is_estimated(subject.metric).then(|| subject.estimate()).flatten();
        // An estimate has functions of its own, so it shares its page with no other event.
        let mut metrics: Vec<_> = profile.metrics.ids().collect();
        metrics.retain(|&id| id == subject.metric || (estimated.is_none() && !is_estimated(id)));

        let listings = code.listings(profile, subject.metric, &metrics);
        let threads = Tracks::new(subject);
        let (measured, estimated_stacks) =
            Measured::new(profile, estimated.as_ref(), &listings, &threads);

        Self {
            events: metrics.iter().map(|&id| Event::new(&Subject::new(profile, id))).collect(),
            first_event: metrics.iter().take_while(|&&id| id != subject.metric).count(),
            modules: profile.modules.rows().iter().map(module).collect(),
            files: profile.files.rows().iter().map(|path| printable(path)).collect(),
            functions: functions(estimated.as_ref().unwrap_or(profile)),
            labels: LabelSets::new(profile),
            measured,
            counts: Counts::of_both_views(subject),
            estimate: estimated.is_some().then(|| Estimate::new(subject, estimated_stacks)),
            listings,
            probes: probes(profile, &threads),
            heap: profile.run.heap.as_ref().filter(|heap| !heap.sizes.is_empty()),
            threads,
        }
    }
}

impl Event {
    fn new(subject: &Subject) -> Self {
        let metric = subject.metric();
        let line = |line: arcprof_report::Line| (printable(&line.text).into(), line.is_warning());
        Self {
            name: printable(&metric.name).into(),
            unit: match metric.unit {
                _ if metric.parts.is_some() => "wall",
                Unit::CpuNanoseconds => "running",
                Unit::WaitNanoseconds => "waiting",
                unit => unit.noun(),
            },
            metrics: subject.profile.parts_of(subject.metric).map(Id::index),
            all: subject.all().weight,
            is_exact: metric.is_exact,
            has_errors: subject.profile.has_errors(subject.metric),
            has_calls_of_whole_run: subject.profile.run.has_calls_of_whole_run(),
            summary: subject.summary().into_iter().map(line).collect(),
        }
    }
}

fn module(module: &Module) -> (String, &'static str) {
    let kind = match module.kind {
        ModuleKind::Executable => "program",
        ModuleKind::Kernel => "kernel",
        _ => "library",
    };
    (printable(&module.name()).into(), kind)
}

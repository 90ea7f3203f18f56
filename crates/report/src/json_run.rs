//! The fields of a JSON summary that tell how its runs ended and what was in scope.

use std::collections::BTreeSet;

use serde::Serialize;

use arcprof_profile::{Ending, Run, Scope, signal_name};

#[derive(Serialize)]
pub struct RunFacts<'a> {
    endings: Vec<RunEnding>,
    failed_children: Vec<FailedChild<'a>>,
    scopes: Vec<RunScope<'a>>,
    unmeasured: &'a BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    heap: Option<HeapFacts<'a>>,
}

#[derive(Serialize)]
struct HeapFacts<'a> {
    is_sampled: bool,
    resident_bytes: Option<u64>,
    resident_outside_bytes: Option<u64>,
    step_seconds: f64,
    sizes: &'a [u64],
}

#[derive(Serialize)]
struct Cause {
    kind: &'static str,
    status: Option<u8>,
    signal: Option<String>,
}

#[derive(Serialize)]
struct RunEnding {
    #[serde(flatten)]
    cause: Cause,
    runs: Option<u64>,
}

#[derive(Serialize)]
struct FailedChild<'a> {
    name: &'a str,
    #[serde(flatten)]
    cause: Cause,
}

#[derive(Serialize)]
struct RunScope<'a> {
    subject: &'static str,
    functions: &'a BTreeSet<String>,
    modules: &'a BTreeSet<String>,
    range: Option<String>,
    delay_seconds: f64,
    duration_seconds: Option<f64>,
    filters: &'a BTreeSet<String>,
}

impl<'a> RunFacts<'a> {
    pub fn new(run: &'a Run) -> Self {
        let endings = run.endings.iter().map(|(&ending, &runs)| RunEnding {
            cause: Cause::new(ending),
            runs: (ending != Ending::Unknown).then_some(runs),
        });
        let children = run.failed_children.iter();
        Self {
            endings: endings.collect(),
            failed_children: children
                .map(|(name, ending)| FailedChild { name, cause: Cause::new(*ending) })
                .collect(),
            scopes: run.scopes.iter().map(RunScope::new).collect(),
            unmeasured: &run.unmeasured,
            heap: run.heap.as_ref().map(|heap| HeapFacts {
                is_sampled: heap.is_sampled,
                resident_bytes: heap.resident.map(|it| it.bytes),
                resident_outside_bytes: heap.resident.map(|it| it.outside_bytes()),
                step_seconds: seconds(heap.step_ns),
                sizes: &heap.sizes,
            }),
        }
    }
}

impl Cause {
    fn new(ending: Ending) -> Self {
        let (kind, status, signal) = match ending {
            Ending::Unknown => ("unknown", None, None),
            Ending::Exited(status) => ("exited", Some(status), None),
            Ending::Signaled(signal) => ("signaled", None, Some(signal_name(signal))),
            Ending::ProcessGone => ("process_gone", None, None),
            Ending::DurationOver => ("duration_over", None, None),
            Ending::Interrupted => ("interrupted", None, None),
            Ending::Unfinished => ("unfinished", None, None),
        };
        Self { kind, status, signal }
    }
}

impl<'a> RunScope<'a> {
    fn new(scope: &'a Scope) -> Self {
        Self {
            subject: scope.subject.name(),
            functions: &scope.functions,
            modules: &scope.modules,
            range: scope.range.map(|(low, high)| format!("{low:#x}-{high:#x}")),
            delay_seconds: seconds(scope.delay_ns),
            duration_seconds: scope.duration_ns.map(seconds),
            filters: &scope.filters,
        }
    }
}

pub(crate) fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

//! The report as JSON. Fields may be added, but none is ever renamed or removed.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use crate::Report;
use crate::json_probes::{ProbeJson, probes_json};
use crate::json_row::{Amounts, Identity};
use crate::json_run::{RunFacts, seconds};
use crate::json_tree::TreeJson;
use crate::summary::all_lines;
use crate::tree::{Shape, Stacks, TreeOptions};
use arcprof_profile::analysis::{Edge, Flat, Group, GroupId, Grouping, Trust};
use arcprof_profile::*;

/// What to add to the rows.
#[derive(Default)]
pub struct Extras {
    /// Add the call tree.
    pub tree: Option<Shape>,
    /// Add the callers and callees of these rows, and the paths that lead to them.
    pub callers_of: Option<Vec<GroupId>>,
    pub options: TreeOptions,
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    summary: Summary<'a>,
    functions: Vec<Row<'a>>,
    arcs: Vec<Call<'a>>,
    probes: Vec<ProbeJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<TreeJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Vec<Call<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callees: Option<Vec<Call<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller_paths: Option<TreeJson<'a>>,
}

#[derive(Serialize)]
pub struct Summary<'a> {
    command: Option<&'a str>,
    host: Option<&'a str>,
    started_unix_seconds: Option<f64>,
    event: &'a str,
    unit: String,
    is_exact: bool,
    samples: u64,
    sampled_seconds: Option<f64>,
    cpu_seconds: Option<f64>,
    wall_seconds: Option<f64>,
    idle_seconds: Option<f64>,
    runtime_samples: u64,
    lost_samples: u64,
    lost_calls: u64,
    cut_stacks: u64,
    modules_without_symbols: Vec<Cow<'a, str>>,
    events: Vec<Event<'a>>,
    /// The caveats that the figures above do not show.
    warnings: Vec<String>,
    caveats: Vec<Shortfall>,
    #[serde(flatten)]
    run: RunFacts<'a>,
}

#[derive(Serialize)]
struct Shortfall {
    kind: String,
    message: String,
}

#[derive(Serialize)]
struct Event<'a> {
    name: &'a str,
    unit: String,
    samples: u64,
    value: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<u64>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command_line: Option<&'a str>,
    #[serde(flatten)]
    amounts: Amounts,
    /// Of a sampled heap's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    self_error: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_error: Option<u64>,
    total_is_estimate: bool,
    calls: Option<u64>,
    recursive_calls: Option<u64>,
    cycle: Option<u32>,
    /// The two parts of wall-clock time.
    #[serde(skip_serializing_if = "Option::is_none")]
    running: Option<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<Part>,
}

#[derive(Serialize)]
struct Part {
    self_seconds: f64,
    total_seconds: f64,
}

#[derive(Serialize)]
struct Call<'a> {
    caller: Option<Cow<'a, str>>,
    callee: Cow<'a, str>,
    caller_module: Option<Cow<'a, str>>,
    callee_module: Option<Cow<'a, str>>,
    calls: Option<u64>,
    total_samples: u64,
    total_seconds: Option<f64>,
    total_value: u64,
    total_is_estimate: bool,
}

fn unit_name(unit: Unit) -> String {
    format!("{}s", unit.noun())
}

impl<'a> Summary<'a> {
    pub fn new(profile: &'a Profile, id: MetricId) -> Self {
        let (trust, run, metric) = (Trust::new(profile, id), &profile.run, &profile.metrics[id]);
        let event = |(id, metric): (MetricId, &'a Metric)| {
            let all @ Amount { samples, weight, .. } = profile.total_of(id);
            let error = profile.has_errors(id).then(|| all.error());
            Event {
                name: &metric.name,
                unit: unit_name(metric.unit),
                samples,
                value: weight,
                error,
            }
        };
        Self {
            command: Some(run.command.as_str()).filter(|command| !command.is_empty()),
            host: Some(run.host.as_str()).filter(|host| !host.is_empty()),
            started_unix_seconds: run.started_unix_ns.map(seconds),
            is_exact: metric.is_exact,
            event: &metric.name,
            unit: unit_name(metric.unit),
            samples: trust.sampled.samples,
            sampled_seconds: metric.unit.is_time().then(|| seconds(trust.sampled.weight)),
            cpu_seconds: run.cpu_ns.map(seconds),
            wall_seconds: (run.wall_ns > 0).then(|| seconds(run.wall_ns)),
            idle_seconds: run.idle.map(|it| seconds(it.idle_ns)),
            runtime_samples: trust.counting.samples,
            lost_samples: run.lost_samples,
            lost_calls: run.lost_calls,
            cut_stacks: trust.cut.samples,
            modules_without_symbols: trust
                .unnamed
                .iter()
                .map(|&(id, _)| profile.modules[id].name())
                .collect(),
            events: profile
                .metrics
                .iter()
                .filter(|(_, metric)| metric.parts.is_none())
                .map(event)
                .collect(),
            warnings: run.caveats.iter().map(Caveat::to_string).collect(),
            caveats: (all_lines(profile, id).into_iter())
                .filter_map(|line| Some(Shortfall { kind: line.caveat?, message: line.text }))
                .collect(),
            run: RunFacts::new(run),
        }
    }
}

impl<'a> Report<'a> {
    pub fn write_json(&self, out: &mut dyn Write, extras: &Extras) -> io::Result<()> {
        let edges = |wanted: &dyn Fn(&Edge) -> bool| -> Vec<Call> {
            self.flat.edges.iter().filter(|edge| wanted(edge)).map(|edge| self.call(edge)).collect()
        };
        let chosen = extras.callers_of.as_ref();
        let parts = self.wall_parts();
        let row = |id| self.row(id, parts.as_ref());
        let paths_to = chosen.filter(|_| self.has_paths());
        let stacks = (extras.tree.is_some() || paths_to.is_some())
            .then(|| Stacks::new(self, extras.options.folds_recursion));
        let trees = stacks.as_ref().map(|stacks| stacks.of(*self));
        let document = Document {
            version: 1,
            summary: Summary::new(self.profile, self.flat.metric),
            functions: self.sorted_rows().into_iter().map(row).collect(),
            arcs: edges(&|edge| edge.calls.is_some()),
            probes: probes_json(self.profile),
            tree: trees
                .zip(extras.tree)
                .map(|(it, shape)| TreeJson::whole(it, shape, extras.options)),
            caller_paths: trees
                .zip(paths_to)
                .map(|(it, ids)| TreeJson::paths(it, ids, extras.options)),
            callers: chosen.map(|ids| edges(&|edge| ids.contains(&edge.callee))),
            callees: chosen
                .map(|ids| edges(&|edge| edge.caller.is_some_and(|id| ids.contains(&id)))),
        };
        serde_json::to_writer(&mut *out, &document)?;
        writeln!(out)
    }

    fn row(&self, id: GroupId, parts: Option<&[Flat; 2]>) -> Row<'a> {
        let (group, row) = (self.flat.group(id), &self.flat.rows[id]);
        let thread = match group {
            Group::Thread(id) | Group::Process(id) => Some(&self.profile.threads[id]),
            _ => None,
        };
        let calls = row.calls.filter(|_| self.flat.groups.grouping != Grouping::Line);
        let part = |flat: &Flat| Part {
            self_seconds: seconds(flat.rows[id].own.weight),
            total_seconds: seconds(flat.rows[id].total.weight),
        };
        Row {
            identity: Identity::new(self, id),
            pid: thread.map(|it| it.pid),
            tid: thread.map(|it| it.tid).filter(|_| matches!(group, Group::Thread(_))),
            command_line: thread.map(|it| &*it.command_line).filter(|line| !line.is_empty()),
            amounts: Amounts::new(self, row.own, row.total),
            self_error: self.has_errors().then(|| row.own.error()),
            total_error: self.has_errors().then(|| row.total.error()),
            total_is_estimate: row.total_is_estimate || self.has_errors(),
            calls,
            recursive_calls: calls.map(|_| row.recursive_calls),
            cycle: row.cycle,
            running: parts.map(|[running, _]| part(running)),
            waiting: parts.map(|[_, waiting]| part(waiting)),
        }
    }

    fn call(&self, edge: &Edge) -> Call<'a> {
        Call {
            caller: edge.caller.map(|id| self.name(id)),
            callee: self.name(edge.callee),
            caller_module: edge.caller.and_then(|id| self.module(id)),
            callee_module: self.module(edge.callee),
            calls: edge.calls,
            total_samples: edge.total.samples,
            total_seconds: self.seconds(edge.total),
            total_value: edge.total.weight,
            total_is_estimate: self.flat.rows[edge.callee].total_is_estimate,
        }
    }
}

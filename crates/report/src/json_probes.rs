//! The figures of probes as JSON. Fields may be added, but none is ever renamed or removed.

use std::borrow::Cow;

use arcprof_profile::analysis::{ProbeSummary, probe_summaries};
use arcprof_profile::*;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::json_run::seconds;
use crate::probes::SLOWEST_LISTED;

#[derive(Serialize)]
pub struct ProbeJson<'a> {
    name: &'a str,
    #[serde(flatten)]
    figures: Figures,
    /// The least seconds of each bucket, and its calls.
    histogram: Vec<(f64, u64)>,
    groups: Vec<Group>,
    callers: Vec<Caller<'a>>,
    slowest: Vec<Call<'a>>,
}

#[derive(Serialize)]
struct Figures {
    calls: u64,
    timed: u64,
    unfinished: u64,
    lost: u64,
    total_seconds: Option<f64>,
    p50_seconds: Option<f64>,
    p90_seconds: Option<f64>,
    p99_seconds: Option<f64>,
    max_seconds: Option<f64>,
    overhead_seconds: Option<f64>,
    /// Whether the probes' own cost is over a tenth of the median.
    is_inflated: bool,
}

#[derive(Serialize)]
struct Group {
    values: Map<String, Value>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Caller<'a> {
    name: &'a str,
    module: Option<Cow<'a, str>>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Call<'a> {
    seconds: f64,
    start_seconds: f64,
    pid: u32,
    tid: u32,
    caller: Option<&'a str>,
    values: Map<String, Value>,
}

pub fn probes_json(profile: &Profile) -> Vec<ProbeJson<'_>> {
    probe_summaries(profile).into_iter().map(|summary| probe(profile, summary)).collect()
}

fn probe<'a>(profile: &'a Profile, summary: ProbeSummary<'a>) -> ProbeJson<'a> {
    let ProbeSummary { name, all, groups, callers, slowest } = summary;
    let group = |(labels, own)| Group { values: values(labels), figures: figures(&own) };
    let caller = |(function, own): (&'a Function, CallFigures)| Caller {
        name: &function.name,
        module: profile.module_of(function).map(Module::name),
        figures: figures(&own),
    };
    let call = |call: &SlowCall| Call {
        seconds: seconds(call.duration_ns),
        start_seconds: seconds(call.start_ns),
        pid: profile.threads[call.thread].pid,
        tid: profile.threads[call.thread].tid,
        caller: call.site.map(|site| &*profile.function_at(site).name),
        values: call.labels.map(|id| values(&profile.labels[id])).unwrap_or_default(),
    };
    ProbeJson {
        name,
        figures: figures(&all),
        histogram: all
            .durations
            .buckets
            .iter()
            .map(|(&least, &calls)| (seconds(least), calls))
            .collect(),
        groups: groups.into_iter().map(group).collect(),
        callers: callers.into_iter().map(caller).collect(),
        slowest: slowest.into_iter().take(SLOWEST_LISTED).map(call).collect(),
    }
}

fn figures(figures: &CallFigures) -> Figures {
    let (durations, timed) = (&figures.durations, figures.durations.calls());
    let if_timed = |nanoseconds| (timed > 0).then(|| seconds(nanoseconds));
    let quantile = |share| durations.quantile(share).map(seconds);
    Figures {
        calls: figures.calls(),
        timed,
        unfinished: figures.unfinished,
        lost: figures.lost,
        total_seconds: if_timed(durations.total_ns),
        p50_seconds: quantile(0.5),
        p90_seconds: quantile(0.9),
        p99_seconds: quantile(0.99),
        max_seconds: if_timed(durations.longest_ns),
        overhead_seconds: if_timed(figures.overhead_ns),
        is_inflated: durations.quantile(0.5).is_some_and(|median| figures.is_inflated(median)),
    }
}

fn values(labels: &Labels) -> Map<String, Value> {
    let value = |value: &LabelValue| match value {
        LabelValue::Text(text) if text == LabelValue::UNAVAILABLE => Value::Null,
        LabelValue::Text(text) => text.as_str().into(),
        LabelValue::Number(number, _) => (*number).into(),
    };
    labels.iter().map(|(key, own)| (key.clone(), value(own))).collect()
}

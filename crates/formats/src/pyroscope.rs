//! The request of Pyroscope's `push.v1.PusherService`: for each metric, a labelled pprof profile.

use std::collections::BTreeMap;

use arcprof_profile::*;
use arcprof_symbols::hexadecimal;
use prost::Message;

use crate::origin::{self, Attributes};
use crate::pprof::wire::{self, ValueType};
use crate::pprof::{self, CALLS, CPU};

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    profiles: Vec<RawProfile>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawProfile {
    #[prost(bytes = "vec", tag = "1")]
    pprof: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

/// `defaults` label each series, unless the profile's labels say otherwise.
pub fn encode(mut profile: Profile, defaults: &Attributes) -> Vec<u8> {
    let rows = profile.samples.rows().iter().map(|it| it.labels);
    let attributes =
        origin::attributes(&profile, rows.chain(profile.arcs.iter().map(|it| it.labels)), defaults);
    let shared = Attributes::from_iter(attributes.into_iter().map(|(key, it)| (name(&key), it)));
    profile.labels = profile.labels.map(|labels| {
        let labels = labels.iter().map(|(key, value)| (name(key), value.clone()));
        let is_shared = |(key, value): &(String, LabelValue)| {
            matches!(value, LabelValue::Text(text) if shared.get(key) == Some(text))
        };
        labels.filter(|label| !is_shared(label)).collect()
    });
    profile.metrics = profile.metrics.map(|it| Metric { name: name(&it.name), ..it.clone() });
    // Its arguments may be secret.
    profile.run.command.clear();

    let mut series = Vec::new();
    for metric in profile.metrics.ids() {
        let whole = pprof::message(&crate::Subject::new(&profile, metric));
        let (first, type_name) = (2 * metric.index(), pprof::type_name(&profile, metric));
        series.extend(match type_name.as_str() {
            CPU => series_of("process_cpu", whole, &[first, first + 1], &shared),
            other => series_of(other, whole, &[first + 1], &shared),
        });
    }
    if let Some(metric) = profile.metrics.ids().next().filter(|_| !profile.arcs.is_empty()) {
        let whole = pprof::message(&crate::Subject::new(&profile, metric));
        let last = whole.sample_types.len() - 1;
        series.extend(series_of(CALLS, wire::Profile { period: 1, ..whole }, &[last], &shared));
    }
    Request { series }.encode_to_vec()
}

/// With only these columns, of which the last is the weight. `None` if they are empty.
fn series_of(
    kind: &str,
    mut profile: wire::Profile,
    columns: &[usize],
    shared: &Attributes,
) -> Option<Series> {
    profile.samples.retain_mut(|sample| {
        sample.values = columns.iter().map(|&column| sample.values[column]).collect();
        sample.values.iter().any(|&value| value != 0)
    });
    profile.samples.first()?;
    let types: Vec<ValueType> = columns.iter().map(|&it| profile.sample_types[it]).collect();
    let weight = *types.last()?;
    (profile.period_type, profile.default_sample_type) = (Some(weight), weight.name);
    profile.sample_types = types;

    let mut labels: BTreeMap<_, _> = shared.clone();
    labels.insert("__name__".into(), kind.into());
    let labels = labels.into_iter().map(|(key, value)| Label { key, value });
    let mut series = Series { labels: labels.collect(), profiles: Vec::new() };
    let pprof = profile.encode_to_vec();
    let id = uuid(origin::id_of(&[&series.encode_to_vec(), &pprof]));
    series.profiles.push(RawProfile { pprof, id });
    Some(series)
}

/// Pyroscope refuses a whole request for one name that Prometheus would not take.
fn name(text: &str) -> String {
    let start = if text.starts_with(|first: char| first.is_ascii_digit()) { "_" } else { "" };
    format!("{start}{}", text.replace(|it: char| !it.is_ascii_alphanumeric(), "_"))
}

/// Of version 8, whose other bits are free.
fn uuid(mut bytes: [u8; 16]) -> String {
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x80, bytes[8] & 0x3f | 0x80);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hexadecimal(&bytes[part])).join("-")
}

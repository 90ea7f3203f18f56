//! Each container is a resource, and so is the rest. A resource has a profile for each metric, one
//! for the numbers of CPU samples, and one for counted calls.

use std::collections::BTreeMap;

use arcprof_profile::*;
use prost::Message;
use rustc_hash::FxHashMap;

use super::dictionary::Dictionary;
use super::wire::{self, Value};
use crate::Subject;
use crate::origin::{self, Attributes};
use crate::pprof::{CALLS, CPU, SAMPLES, period, type_name};

const SCOPE: &str = "arcprof";

/// `defaults` describe each resource, unless the profile's labels say otherwise.
pub fn encode(profile: &Profile, defaults: &Attributes) -> Vec<u8> {
    let mut containers = BTreeMap::<_, (Vec<&Sample>, Vec<&CallArc>)>::new();
    let container = |labels: Option<LabelsId>| {
        let label = profile.labels[labels?].iter().find(|(key, _)| key == CONTAINER_LABEL)?;
        Some(&label.1)
    };
    for sample in profile.samples.rows() {
        containers.entry(container(sample.labels)).or_default().0.push(sample);
    }
    for arc in &profile.arcs {
        containers.entry(container(arc.labels)).or_default().1.push(arc);
    }
    let (dictionary, attributes) = (Dictionary::new(profile), FxHashMap::default());
    let mut encoder = Encoder { profile, dictionary, attributes };
    let resources = containers.values().map(|(rows, arcs)| encoder.resource(rows, arcs, defaults));
    wire::Request { resources: resources.collect(), dictionary: Some(encoder.dictionary.finish()) }
        .encode_to_vec()
}

/// Whether a whole file is one that `encode` has made.
pub fn recognises(bytes: &[u8]) -> bool {
    wire::Request::decode(bytes).is_ok_and(|request| {
        let mut scopes = request.resources.iter().flat_map(|resource| &resource.scopes);
        request.dictionary.is_some_and(|it| it.links.len() == 1)
            && scopes.all(|it| it.scope.as_ref().is_some_and(|scope| scope.name == SCOPE))
    })
}

struct Encoder<'a> {
    profile: &'a Profile,
    dictionary: Dictionary<'a>,
    attributes: FxHashMap<(Option<ThreadId>, Option<LabelsId>), Vec<u32>>,
}

/// The values of a profile's samples, by their stacks and attributes.
type Values = BTreeMap<(u32, Vec<u32>), u64>;

impl Encoder<'_> {
    fn resource(
        &mut self,
        samples: &[&Sample],
        arcs: &[&CallArc],
        defaults: &Attributes,
    ) -> wire::ResourceProfiles {
        let profile = self.profile;
        let labels = samples.iter().map(|it| it.labels).chain(arcs.iter().map(|it| it.labels));
        let attributes = origin::attributes(profile, labels, defaults).into_iter();
        let attributes = attributes
            .map(|(key, text)| wire::KeyValue { key, value: Some(Value::Text(text).into()) });
        let resource = wire::Resource { attributes: attributes.collect() };

        let mut profiles = Vec::new();
        for metric in profile.metrics.ids() {
            profiles.extend(self.of_metric(metric, samples));
        }
        profiles.extend(self.of_calls(arcs));
        let described = resource.encode_to_vec();
        for one in &mut profiles {
            one.id = origin::id_of(&[&described, &one.encode_to_vec()]).into();
        }
        let scope = wire::Scope { name: SCOPE.into(), version: env!("CARGO_PKG_VERSION").into() };
        let scopes = vec![wire::ScopeProfiles { scope: Some(scope), profiles }];
        wire::ResourceProfiles { resource: Some(resource), scopes }
    }

    fn of_metric(&mut self, metric: MetricId, samples: &[&Sample]) -> Vec<wire::Profile> {
        let (profile, mut weights, mut counts) = (self.profile, Values::new(), Values::new());
        for sample in samples.iter().filter(|sample| sample.metric == metric) {
            let stack = self.dictionary.stack(profile.walk(sample.stack));
            let key = (stack, self.attributes(Some(sample.thread), sample.labels));
            add(&mut counts, key.clone(), sample.amount.samples);
            add(&mut weights, key, sample.amount.weight);
        }
        if weights.is_empty() {
            return Vec::new();
        }
        let name = type_name(profile, metric);
        let unit = profile.metrics[metric].unit.standard_name().unwrap_or("count");
        let weight = self.value_type(&name, unit);
        let mut columns = vec![(weight, weights)];
        // Pyroscope takes these for its usual CPU profile.
        if name == CPU && !counts.is_empty() {
            columns.push((self.value_type(SAMPLES, "count"), counts));
        }
        let (period, attributes) = (period(profile, metric), self.warnings(metric));
        let of_column = |(sample_type, values)| wire::Profile {
            period,
            period_type: Some(weight),
            attributes: attributes.clone(),
            ..self.of_values(sample_type, values)
        };
        columns.into_iter().map(of_column).collect()
    }

    /// A call's stack is the callee and its call site.
    fn of_calls(&mut self, arcs: &[&CallArc]) -> Option<wire::Profile> {
        let mut values = Values::new();
        for arc in arcs {
            let stack = self.dictionary.stack(std::iter::once(arc.callee).chain(arc.site));
            add(&mut values, (stack, self.attributes(None, arc.labels)), arc.calls);
        }
        values.first_key_value()?;
        let calls = self.value_type(CALLS, "count");
        Some(wire::Profile { period: 1, period_type: Some(calls), ..self.of_values(calls, values) })
    }

    fn of_values(&self, sample_type: wire::ValueType, values: Values) -> wire::Profile {
        let sample = |((stack, attributes), value)| {
            let values = vec![i64::try_from(value).unwrap_or(i64::MAX)];
            wire::Sample { stack, attributes, values }
        };
        wire::Profile {
            sample_type: Some(sample_type),
            samples: values.into_iter().map(sample).collect(),
            started_unix_ns: self.profile.run.started_unix_ns.unwrap_or(0),
            duration_ns: self.profile.run.wall_ns,
            ..wire::Profile::default()
        }
    }

    fn value_type(&mut self, name: &str, unit: &str) -> wire::ValueType {
        wire::ValueType { name: self.dictionary.text(name), unit: self.dictionary.text(unit) }
    }

    /// What a report would mark with `!`.
    fn warnings(&mut self, metric: MetricId) -> Vec<u32> {
        let lines = Subject::new(self.profile, metric).summary().into_iter();
        let texts = lines.filter(|line| line.is_warning()).map(|it| Value::Text(it.text).into());
        let array =
            Some(wire::Array { values: texts.collect() }).filter(|it| !it.values.is_empty());
        let attribute = |it| self.dictionary.attribute("arcprof.warnings", Value::Array(it), "");
        Vec::from_iter(array.map(attribute))
    }

    fn attributes(&mut self, thread: Option<ThreadId>, labels: Option<LabelsId>) -> Vec<u32> {
        let Self { profile, dictionary, attributes } = self;
        let find = || {
            let mut all = labels.map(|id| profile.labels[id].clone()).unwrap_or_default();
            all.extend(thread.into_iter().flat_map(|id| thread_labels(&profile.threads[id])));
            let all = Vec::from_iter(all);
            let of_one_key = all.chunk_by(|one, other| one.0 == other.0);
            of_one_key.map(|labels| attribute(labels, dictionary)).collect()
        };
        attributes.entry((thread, labels)).or_insert_with(find).clone()
    }
}

fn add(values: &mut Values, key: (u32, Vec<u32>), value: u64) {
    if value > 0 {
        let sum = values.entry(key).or_default();
        *sum = sum.saturating_add(value);
    }
}

/// Under the names of OpenTelemetry's conventions.
fn thread_labels(thread: &Thread) -> impl Iterator<Item = (String, LabelValue)> {
    let keys = ["process.pid", "thread.id", "thread.name", "process.executable.name"];
    let labels = keys.into_iter().zip(crate::pprof::thread_values(thread));
    labels.filter_map(|(key, value)| Some((key.into(), value?)))
}

/// A sample may have a key only once, so several values become an array.
fn attribute(labels: &[(String, LabelValue)], dictionary: &mut Dictionary) -> u32 {
    let value = |label: &LabelValue| match label {
        LabelValue::Text(text) => Value::Text(text.clone()),
        LabelValue::Number(number, _) => Value::Number(*number),
    };
    let (key, first) = &labels[0];
    let unit = if let LabelValue::Number(_, unit) = first { unit.as_str() } else { "" };
    let value = match labels {
        [_] => value(first),
        _ => {
            let values = labels.iter().map(|(_, label)| value(label).into()).collect();
            Value::Array(wire::Array { values })
        }
    };
    dictionary.attribute(key, value, unit)
}

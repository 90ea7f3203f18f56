//! Reads a pprof file, gzipped or not.

mod code;
mod columns;

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arcprof_profile::formats::budget::{Budget, Field};
use arcprof_profile::*;
use prost::Message;
use rustc_hash::FxHashMap;

use super::names::*;
use super::wire;
use crate::gzip::{self, over_budget};

const REMEDY: &str = "copy or export it again";

/// The format has no magic number, so the head must be a run of its fields.
pub fn recognises(mut head: &[u8]) -> bool {
    if gzip::recognises(head) {
        return true;
    }
    let mut fields = 0;
    while let [key, rest @ ..] = head {
        head = rest;
        let Ok(value) = prost::encoding::decode_varint(&mut head) else { break };
        match (key >> 3, key & 7) {
            (1..=6 | 11 | 13, 2) => head = head.get(value as usize..).unwrap_or_default(),
            (7..=10 | 12..=15, 0) => {}
            _ => return false,
        }
        fields += 1;
    }
    fields >= 3
}

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let budget = Budget::for_file(bytes.len());
    let expanded = gzip::recognises(bytes).then(|| gzip::expand(bytes, &budget)).transpose()?;
    ensure!(
        expanded.as_deref().is_none_or(recognises),
        "it is gzipped, but holds no pprof profile and no folded stacks; unpack it with gunzip"
    );
    let bytes = expanded.as_deref().unwrap_or(bytes);
    budget.spend(wire::PROFILE, bytes).map_err(over_budget)?;
    let message = wire::Profile::decode(bytes).map_err(|it| anyhow!(damaged(&it.to_string())))?;
    Source::new(&message, budget)?.profile()
}

/// A decoded file, whose references are still to be checked.
struct Source<'a> {
    message: &'a wire::Profile,
    strings: Vec<String>,
    notes: BTreeSet<(String, String)>,
    /// In the order of the file.
    caveats: Vec<Caveat>,
    budget: Budget,
}

fn damaged(what: &str) -> String {
    format!("it is a damaged pprof profile ({what}); {REMEDY}")
}

impl<'a> Source<'a> {
    fn new(message: &'a wire::Profile, budget: Budget) -> Result<Self> {
        let strings = message.strings.iter().map(|text| String::from_utf8_lossy(text).into());
        let mut source = Self {
            message,
            strings: strings.collect(),
            notes: BTreeSet::new(),
            caveats: Vec::new(),
            budget,
        };
        for &comment in &message.comments {
            let note =
                source.text(comment)?.strip_prefix(note::PREFIX).and_then(|it| it.split_once('='));
            let Some((key, value)) = note.map(|(key, value)| (key.to_owned(), value.to_owned()))
            else {
                continue;
            };
            let caveat = (key == note::WARNING).then(|| Caveat::from_stored(&value));
            if source.notes.insert((key, value)) {
                source.caveats.extend(caveat);
            }
        }
        Ok(source)
    }

    /// Each use is paid for, since a million rows may each want a copy of one long string.
    fn text(&self, index: u64) -> Result<&str> {
        let text = self.strings.get(index as usize);
        let text = text.with_context(|| damaged(&format!("string {index} is missing")))?;
        self.budget.spend(Field::Text, text.as_bytes()).map_err(over_budget)?;
        Ok(text)
    }

    fn has_note(&self, key: &str, value: &str) -> bool {
        self.notes.contains(&(key.to_owned(), value.to_owned()))
    }

    fn json_notes<T: serde::de::DeserializeOwned>(&self, key: &str) -> impl Iterator<Item = T> {
        let notes = self.notes.iter().filter(move |note| note.0 == key);
        notes.flat_map(|(_, json)| serde_json::from_str(json))
    }

    fn run(&self) -> Run {
        let values = |wanted| {
            self.notes.iter().filter(move |(key, _)| key == wanted).map(|(_, value)| value)
        };
        let sum = |key| values(key).flat_map(|value| value.parse()).fold(0, u64::saturating_add);
        let only = |key| match values(key).collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            _ => String::new(),
        };
        Run {
            command: only(note::COMMAND),
            host: only(note::HOST),
            started_unix_ns: Some(self.message.started_unix_ns).filter(|&time| time > 0),
            wall_ns: self.message.duration_ns,
            lost_samples: sum(note::LOST_SAMPLES),
            lost_calls: sum(note::LOST_CALLS),
            caveats: self.caveats.clone(),
            endings: self.json_notes(note::ENDING).collect(),
            failed_children: self.json_notes(note::FAILED_CHILD).collect(),
            scopes: self.json_notes(note::SCOPE).collect(),
            unmeasured: self.json_notes(note::UNMEASURED).collect(),
            ..Run::default()
        }
    }

    fn profile(&self) -> Result<Profile> {
        let mut builder = ProfileBuilder::default();
        *builder.run() = self.run();
        let columns = self.columns(&mut builder)?;
        let locations = self.locations(&mut builder)?;
        for sample in &self.message.samples {
            ensure!(
                sample.values.len() == self.message.sample_types.len(),
                damaged("a sample lacks values")
            );
            if sample.values.iter().any(|&value| value < 0) {
                bail!(
                    "it holds negative values, as a difference does; give its two profiles to `arcprof diff`"
                );
            }
            let frames = frames(&mut builder, sample, &locations)?;
            let (thread, labels) = self.labels(sample)?;
            let labels = builder.labels(labels);
            if let Some(calls @ 1..) = columns.calls.map(|column| sample.values[column] as u64) {
                builder.add_arc(CallArc {
                    site: frames.get(1).copied(),
                    callee: frames[0],
                    labels,
                    calls,
                });
            }
            let amounts = columns.metrics.iter().map(|it| (it.metric, it.amount(&sample.values)));
            let mut amounts = amounts.filter(|(_, amount)| *amount != Amount::default()).peekable();
            if amounts.peek().is_none() {
                continue;
            }
            let stack = frames.iter().rfold(None, |callers, &at| Some(builder.stack(callers, at)));
            let (stack, thread) = (stack.expect("there is a frame"), builder.thread(thread));
            for (metric, amount) in amounts {
                builder.add_sample(Sample { metric, thread, stack, labels, amount });
            }
        }
        Ok(builder.finish())
    }

    /// The thread that some of a sample's labels describe, and the others.
    fn labels(&self, sample: &wire::Sample) -> Result<(Thread, Labels)> {
        let (mut thread, mut labels) = (Thread::default(), Labels::new());
        for label in &sample.labels {
            let key = self.text(label.key)?;
            match (key, self.text(label.text)?, u32::try_from(label.number)) {
                (PID, "", Ok(pid @ 1..)) => thread.pid = pid,
                (TID, "", Ok(tid @ 1..)) => thread.tid = tid,
                (THREAD, name, _) if !name.is_empty() => thread.name = name.into(),
                (PROCESS, name, _) if !name.is_empty() => thread.process_name = name.into(),
                (_, text, _) => _ = labels.insert(self.own_label(key, text, label)?),
            }
        }
        Ok((thread, labels))
    }

    fn own_label(
        &self,
        key: &str,
        text: &str,
        label: &wire::Label,
    ) -> Result<(String, LabelValue)> {
        let is_ours = !self.notes.is_empty();
        let value = match (text, label.number, self.text(label.unit)?) {
            // We give every zero a unit.
            ("", 0, "") if is_ours => LabelValue::Text(String::new()),
            ("", 0, unit) if unit == key => LabelValue::Number(0, String::new()),
            ("", number, unit) => LabelValue::Number(number, unit.into()),
            (text, ..) => LabelValue::Text(text.into()),
        };
        let plain =
            key.strip_suffix(OWN_SUFFIX).filter(|it| is_ours && RESERVED_LABELS.contains(it));
        Ok((plain.unwrap_or(key).into(), value))
    }
}

/// Innermost first, and never empty.
fn frames(
    builder: &mut ProfileBuilder,
    sample: &wire::Sample,
    locations: &FxHashMap<u64, LocationId>,
) -> Result<Vec<LocationId>> {
    if sample.locations.is_empty() {
        return Ok(vec![builder.unknown_marker()]);
    }
    let find = |id| {
        locations.get(id).copied().with_context(|| damaged(&format!("location {id} is missing")))
    };
    sample.locations.iter().map(find).collect()
}

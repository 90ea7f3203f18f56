//! speedscope's JSON: a sampled profile for each thread.

use std::io::{self, Write};

use arcprof_profile::*;
use serde::Serialize;
use serde_json::json;

use crate::numbering::Numbering;
use crate::{Subject, timeline};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sampled {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    samples: Vec<Vec<usize>>,
    weights: Vec<u64>,
}

#[derive(Serialize)]
struct Document {
    #[serde(rename = "$schema")]
    schema: &'static str,
    exporter: &'static str,
    name: String,
    shared: serde_json::Value,
    profiles: Vec<Sampled>,
}

pub fn write(subject: &Subject, out: &mut dyn Write) -> io::Result<()> {
    let mut frames = Numbering::default();
    let mut threads = timeline::by_thread(subject);
    if threads.is_empty() {
        // speedscope refuses a file without profiles.
        threads.extend(subject.profile.threads.iter().take(1).map(|(id, _)| (id, Vec::new())));
    }
    let profiles = threads.iter().map(|(id, ticks)| thread(subject, *id, ticks, &mut frames));
    let profiles = profiles.collect();
    let frame = |&id: &FunctionId| {
        let function = &subject.profile.functions[id];
        match subject.file(function.declared) {
            Some(file) => {
                json!({"name": function.name, "file": file, "line": function.declared.line})
            }
            None => json!({"name": function.name}),
        }
    };
    let document = Document {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("arcprof@", env!("CARGO_PKG_VERSION")),
        name: subject.title(),
        shared: json!({"frames": frames.values.iter().map(frame).collect::<Vec<_>>()}),
        profiles,
    };
    Ok(serde_json::to_writer(out, &document)?)
}

fn thread(
    subject: &Subject,
    thread: ThreadId,
    ticks: &[timeline::Tick],
    frames: &mut Numbering<FunctionId>,
) -> Sampled {
    let (mut samples, mut weights) = (Vec::new(), Vec::new());
    for run in ticks.chunk_by(|a, b| a.stack == b.stack) {
        let locations: Vec<_> = subject.profile.walk(run[0].stack).collect();
        let functions = locations.into_iter().rev().flat_map(|location| subject.frames(location));
        samples.push(functions.map(|function| frames.number(function)).collect());
        weights.push(run.iter().map(|tick| tick.amount).sum::<Amount>().weight);
    }
    Sampled {
        r#type: "sampled",
        name: subject.thread_name(thread) + timeline::caveat(ticks),
        unit: subject.metric().unit.standard_name().unwrap_or("none"),
        start_value: 0,
        end_value: weights.iter().fold(0, |sum, &weight| sum.saturating_add(weight)),
        samples,
        weights,
    }
}

//! The fields of a tracepoint's records, as the labels of its samples.

use arcprof_linux::perf::Fields;
use arcprof_linux::tracepoint::{EventFormat, FieldValue};
use arcprof_profile::{Caveat, LabelValue, Labels, Run};
use rustc_hash::FxHashSet;

/// Addresses and times would make every sample a row of its own.
const MOST_VALUES: usize = 10_000;

pub struct FieldLabels {
    event: String,
    format: EventFormat,
    /// For each field.
    seen: Vec<FxHashSet<LabelValue>>,
}

impl FieldLabels {
    pub fn new(event: &str, format: EventFormat) -> Self {
        Self { event: event.into(), seen: vec![Default::default(); format.fields.len()], format }
    }

    pub fn of(&mut self, record: Fields, run: &mut Run) -> Labels {
        let fields = self.format.fields.iter().zip(&mut self.seen);
        let labels = fields.map(|(field, seen)| {
            let mut value = match field.value(record) {
                Some(FieldValue::Number(number)) => LabelValue::Number(number, String::new()),
                Some(FieldValue::Text(text)) => LabelValue::Text(text),
                None => LabelValue::Text(LabelValue::UNAVAILABLE.into()),
            };
            if seen.len() < MOST_VALUES {
                seen.insert(value.clone());
            } else if !seen.contains(&value) {
                value = LabelValue::Text(LabelValue::OTHER.into());
                let (event, field) = (self.event.clone(), field.name.clone());
                run.warn(Caveat::FieldValuesCut { event, field, kept: MOST_VALUES as u64 });
            }
            (field.name.clone(), value)
        });
        labels.collect()
    }
}

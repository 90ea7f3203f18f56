//! The labels by which the page chooses samples and probed calls.

use std::collections::BTreeMap;

use arcprof_profile::text::printable;
use arcprof_profile::*;
use serde::Serialize;

#[derive(Serialize)]
pub struct LabelSets {
    /// Key, value, and the nanoseconds if it is the duration of a probed call.
    pairs: Vec<(String, String, Option<u64>)>,
    /// Indices of pairs. The first set is empty.
    sets: Vec<Vec<usize>>,
}

impl LabelSets {
    pub fn new(profile: &Profile) -> Self {
        let (mut pairs, mut numbers) = (Vec::new(), BTreeMap::new());
        let mut sets = vec![Vec::new()];
        // What a filter has dropped may be why it was given, so its values stay out of the file.
        let mut is_used = profile.labels.map(|_| false);
        let of_samples = profile.samples.rows().iter().map(|it| it.labels);
        let of_calls = profile.timed_calls.iter().map(|it| it.labels);
        of_samples.chain(of_calls).flatten().for_each(|id| is_used[id] = true);
        for (id, labels) in profile.labels.iter() {
            let set = labels.iter().filter(|_| is_used[id]).map(|pair| {
                *numbers.entry(pair).or_insert_with(|| {
                    let duration = call_durations(&[pair.clone()].into()).next();
                    let [key, value] =
                        [&pair.0, &pair.1.to_string()].map(|text| printable(text).into_owned());
                    pairs.push((key, value, duration));
                    pairs.len() - 1
                })
            });
            sets.push(set.collect());
        }
        Self { pairs, sets }
    }

    pub fn index_of(labels: Option<LabelsId>) -> usize {
        labels.map_or(0, |id| id.index() + 1)
    }
}

//! The flame graph of a change.

use std::io::{self, Write};

use arcprof_profile::analysis::{Change, Diff, function_in_estimate};
use arcprof_profile::text::quantity;
use arcprof_profile::*;

use super::drawing::{Drawing, ESTIMATED, GREY, Look};
use crate::Subject;
use crate::trie::Trie;

/// A frame's own width is the larger of its two, so that both new and vanished code show.
pub fn write_differential(diff: &Diff, title: &str, out: &mut dyn Write) -> io::Result<()> {
    // A label is the position of a pair, or `None` for the small calls of estimated stacks.
    let mut trie = Trie::<Option<usize>>::default();
    let mut notes = vec!["Red grew, blue shrank, grey is within sampling noise. Widths are the larger of old and new.".to_owned()];
    let amounts = [0, 1].map(|side| {
        let subject = Subject::new(diff.sides[side].profile, diff.sides[side].flat.metric);
        let estimate = subject.estimate();
        let profile = estimate.as_ref().unwrap_or(subject.profile);
        notes.extend(estimate.as_ref().map(|_| ESTIMATED.to_owned()));
        let warnings = subject.summary().into_iter().filter(|line| line.is_warning());
        notes.extend(
            warnings.map(|line| format!("{}: Warning: {}", ["Old", "New"][side], line.text)),
        );

        let mut pair_of = profile.functions.map(|_| None);
        for (position, pair) in diff.pairs.iter().enumerate() {
            let group = pair[side].map(|id| diff.sides[side].flat.group(id));
            if let Some(id) = group.and_then(|group| function_in_estimate(subject.profile, group)) {
                pair_of[id] = Some(position);
            }
        }
        trie.forget_stacks();
        let labels = |at: LocationId| [pair_of[profile.locations[at].frame.function]];
        let place =
            |sample: &Sample| (trie.insert(profile, None, sample.stack, labels), sample.amount);
        profile.samples_of(subject.metric).map(place).collect::<Vec<_>>()
    });
    notes.dedup();

    let [old, new] = amounts.map(|amounts| trie.own(&amounts));
    let larger = |(old, new): (&Amount, &Amount)| if old.weight > new.weight { *old } else { *new };
    let widths = trie.totals(&old.iter().zip(&new).map(larger).collect::<Vec<_>>());
    let (old, new) = (trie.totals(&old), trie.totals(&new));
    let look = |node: Option<usize>| match node {
        None => look(diff.unit(), "all".into(), diff.overall()),
        Some(node) => {
            let name =
                trie.nodes()[node].1.map_or("[small calls]".into(), |at| diff.name(diff.pairs[at]));
            look(diff.unit(), name, diff.change(old[node], new[node]))
        }
    };
    let parents = trie.nodes().iter().map(|node| node.0).collect();
    let widths = widths.iter().map(|amount| amount.weight).collect();
    Drawing { title: title.into(), notes, parents, widths, look: &look }.write(out)
}

fn look(unit: Unit, name: String, change: Change) -> Look {
    let [old, new] = [change.old, change.new].map(|amount| quantity(unit, amount.weight as f64));
    let strength = change.growth().abs() as f64 / change.old.weight.max(change.new.weight) as f64;
    let (verdict, fill) = match change.growth() {
        0 => ("no change".into(), GREY.into()),
        _ if change.is_noise() => ("within noise".into(), GREY.into()),
        growth => (
            if change.old.weight == 0 {
                "new".into()
            } else {
                format!("{:+.1}%", change.percent())
            },
            format!("hsl({},90%,{:.0}%)", if growth > 0 { 4 } else { 212 }, 88.0 - 24.0 * strength),
        ),
    };
    Look { name, fill, figures: format!("{old} → {new}, {verdict}") }
}

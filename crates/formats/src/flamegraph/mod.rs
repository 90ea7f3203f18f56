//! Flame graphs as SVG: of one profile, and of the change between two.

mod differential;
mod drawing;

use std::hash::BuildHasher;
use std::io::{self, Write};

use arcprof_profile::*;
use rustc_hash::FxBuildHasher;

pub use differential::write_differential;
use drawing::{Drawing, ESTIMATED, GREY, Look};

use crate::Subject;
use crate::trie::Label;

pub fn write(subject: &Subject, out: &mut dyn Write) -> io::Result<()> {
    let estimate = subject.estimate();
    let drawn = Subject { profile: estimate.as_ref().unwrap_or(subject.profile), ..*subject };
    let (trie, own) = drawn.stacks();
    let totals = trie.totals(&own);
    let all = subject.all();
    let figures = |amount: Amount| match estimate {
        Some(_) => format!("~{}, estimated", subject.share(amount.weight, all.weight)),
        None => format!(
            "{}, {}",
            subject.share(amount.weight, all.weight),
            text::counted(amount.samples, "sample")
        ),
    };
    let look = |node: Option<usize>| {
        let (name, fill) = match node.map(|node| trie.nodes()[node].1) {
            None => ("all".into(), GREY.into()),
            Some(Label::Thread(thread)) => (drawn.thread_name(thread), GREY.into()),
            Some(Label::Function(id)) => function_look(drawn.profile, &drawn.profile.functions[id]),
        };
        Look { name, fill, figures: figures(node.map_or(all, |node| totals[node])) }
    };
    let mut notes = subject.summary_text();
    notes.extend(estimate.as_ref().map(|_| ESTIMATED.into()));
    let parents = trie.nodes().iter().map(|node| node.0).collect();
    let widths = totals.iter().map(|total| total.weight).collect();
    Drawing { title: subject.title(), notes, parents, widths, look: &look }.write(out)
}

/// A hue for each kind of module, varied by name so that neighbours differ.
fn function_look(profile: &Profile, function: &Function) -> (String, String) {
    let shift = FxBuildHasher.hash_one(&function.name) % 28;
    let hue = match (function.kind, profile.module_of(function).map(|module| module.kind)) {
        (FunctionKind::CutMarker | FunctionKind::Unnamed | FunctionKind::Unsampled, _) => {
            return (function.name.clone(), GREY.into());
        }
        (FunctionKind::Counting, _) => 270,
        (_, Some(ModuleKind::Kernel)) => 130,
        (_, Some(ModuleKind::Library)) => 28,
        _ => 6,
    };
    let (suffix, lightness) =
        if function.kind == FunctionKind::Inlined { (" [inlined]", 84) } else { ("", 70) };
    (function.name.clone() + suffix, format!("hsl({},85%,{lightness}%)", hue + shift))
}

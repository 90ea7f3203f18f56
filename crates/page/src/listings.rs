//! The annotated source and assembly of the hot functions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use arcprof_annotate::{Annotation, Annotator, Cost, Instruction, SourceLocation};
use arcprof_profile::analysis::Flat;
use arcprof_profile::text::{count, counted, file_name, printable};
use arcprof_profile::*;
use serde::Serialize;

/// How many functions are listed for their own time, and how many more for their total.
const BY_OWN: usize = 40;
const BY_TOTAL: usize = 20;
const INLINED: usize = 15;
/// No function is added once the listings have this many lines.
const MOST_LINES: usize = 25_000;
/// Code up to this many lines is shown whole, and longer code only around what was measured.
const SHOWN_WHOLE: usize = 250;
const CONTEXT: usize = 3;
const LONGEST_LINE: usize = 200;

#[derive(Serialize)]
pub struct Listing {
    function: usize,
    source: Annotated,
    assembly: Annotated,
}

#[derive(Serialize)]
struct Annotated {
    notes: Vec<String>,
    passages: Vec<Passage>,
}

/// Lines that follow each other.
#[derive(Serialize)]
struct Passage {
    heading: String,
    lines: Vec<Line>,
}

/// Line number or offset, own weight, total weight, text, remark.
#[derive(Serialize)]
struct Line(String, u64, u64, String, String);

pub struct Code {
    pub annotator: Annotator,
    pub with_source: bool,
}

impl Code {
    pub(super) fn listings(
        &mut self,
        profile: &Profile,
        flat: &Flat,
        inline: Option<&Flat>,
    ) -> Vec<Listing> {
        let mut listings = Vec::new();
        let mut lines = 0;
        for function in hot_functions(profile, flat, inline) {
            let mut annotation = self.annotator.annotate(profile, flat.metric, function);
            let notes: Vec<String> =
                annotation.warnings.iter().map(|note| printable(note).into()).collect();
            let mut source_notes = notes.clone();
            if !self.with_source {
                annotation.sources.clear();
                source_notes = vec!["The source was left out of this page.".into()];
            }
            let (source, assembly) = (source(&annotation), assembly(&annotation));
            lines +=
                source.iter().chain(&assembly).map(|passage| passage.lines.len()).sum::<usize>();
            listings.push(Listing {
                function: function.index(),
                source: Annotated { notes: source_notes, passages: source },
                assembly: Annotated { notes, passages: assembly },
            });
            if lines >= MOST_LINES {
                break;
            }
        }
        listings
    }
}

fn hot_functions(profile: &Profile, flat: &Flat, inline: Option<&Flat>) -> Vec<FunctionId> {
    let hottest = |flat: &Flat, wants_inlined: bool| -> Vec<(FunctionId, u64)> {
        let rows = flat.hottest(profile).into_iter();
        let rows =
            rows.filter_map(|id| Some((flat.group(id).function()?, flat.rows[id].total.weight)));
        let is_wanted = |function: &Function| {
            function.module.is_some() && (function.kind == FunctionKind::Inlined) == wants_inlined
        };
        rows.filter(|&(id, _)| is_wanted(&profile.functions[id])).collect()
    };
    let mut functions = hottest(flat, false);
    let by_own = functions.len().min(BY_OWN);
    functions[by_own..].sort_by_key(|&(_, total)| Reverse(total));
    functions.truncate(BY_OWN + BY_TOTAL);
    functions.extend(inline.into_iter().flat_map(|flat| hottest(flat, true)).take(INLINED));
    functions.into_iter().map(|(id, _)| id).collect()
}

fn is_measured(cost: &Cost) -> bool {
    cost.total.weight > 0 || !cost.calls.is_empty()
}

/// The runs of positions to show, of code that spans `first` to `last`.
fn excerpts(first: usize, last: usize, measured: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
    if last - first < SHOWN_WHOLE {
        return vec![(first..=last).collect()];
    }
    let around = |at: usize| at.saturating_sub(CONTEXT).max(first)..=(at + CONTEXT).min(last);
    let shown: Vec<_> = measured.flat_map(around).collect::<BTreeSet<_>>().into_iter().collect();
    shown.chunk_by(|a, b| a + 1 == *b).map(<[usize]>::to_vec).collect()
}

fn line(label: String, cost: Option<&Cost>, text: &str, place: String) -> Line {
    let (own, total) = cost.map_or((0, 0), |cost| (cost.own.weight, cost.total.weight));
    let calls = cost.map_or(&[][..], |cost| &cost.calls);
    let mut remarks: Vec<_> = calls
        .iter()
        .take(3)
        .map(|it| format!("{} to {}", counted(it.count, "call"), it.callee))
        .collect();
    remarks.extend(
        (calls.len() > 3).then(|| format!("{} more callees", count(calls.len() as u64 - 3))),
    );
    remarks.extend((!place.is_empty()).then_some(place));
    Line(label, own, total, shown(text), shown(&remarks.join(", ")))
}

fn shown(text: &str) -> String {
    let cut = text.char_indices().nth(LONGEST_LINE).map(|(end, _)| format!("{}…", &text[..end]));
    cut.as_deref().unwrap_or(text).split('\t').map(printable).collect::<Vec<_>>().join("\t")
}

/// The function's own lines, then those of each inlined function that has samples.
fn source(annotation: &Annotation) -> Vec<Passage> {
    let mut bodies: BTreeMap<SourceLocation, BTreeMap<usize, &Cost>> = BTreeMap::new();
    for line in &annotation.lines {
        let body = bodies.entry(SourceLocation { line: 0, ..line.place.clone() }).or_default();
        body.insert(line.place.line as usize, &line.cost);
    }
    bodies.retain(|body, costs| {
        body.inlined.is_none() || costs.values().any(|cost| cost.own.weight > 0)
    });
    let mut passages = Vec::new();
    for (body, mut costs) in bodies {
        let file = body.file.as_deref().map_or("(unknown file)", file_name);
        let mut heading = shown(
            &body
                .inlined
                .as_ref()
                .map_or(file.into(), |name| format!("{name}, inlined from {file}")),
        );
        let unknown = costs.remove(&0).filter(|cost| is_measured(cost));
        let measured =
            costs.iter().filter(|(_, cost)| is_measured(cost)).map(|(&number, _)| number);
        let has_text = body.file.as_ref().is_some_and(|file| annotation.sources.contains_key(file));
        let runs = match costs.keys().next().zip(costs.keys().next_back()) {
            Some((&first, &last)) if has_text => excerpts(first, last, measured),
            _ => vec![measured.collect()],
        };
        let numbered = |number: usize| {
            let text = annotation.text_at(&SourceLocation { line: number as u32, ..body.clone() });
            line(
                number.to_string(),
                costs.get(&number).copied(),
                &text.unwrap_or_default(),
                String::new(),
            )
        };
        let runs = runs.into_iter().map(|run| run.into_iter().map(numbered).collect::<Vec<_>>());
        let unknown =
            unknown.map(|cost| vec![line("?".into(), Some(cost), "(no line)", String::new())]);
        for lines in runs.chain(unknown).filter(|lines| !lines.is_empty()) {
            passages.push(Passage { heading: std::mem::take(&mut heading), lines });
        }
    }
    passages
}

fn assembly(annotation: &Annotation) -> Vec<Passage> {
    let mut passages = Vec::new();
    for part in annotation.instructions.chunk_by(|a, b| a.part == b.part) {
        let mut heading = shown(part[0].part.as_deref().unwrap_or_default());
        let measured = (0..part.len()).filter(|&at| is_measured(&part[at].cost));
        for run in excerpts(0, part.len() - 1, measured) {
            let lines = run.iter().map(|&at| {
                let is_new_line = at == run[0] || part[at].places != part[at - 1].places;
                instruction(&part[at], is_new_line)
            });
            passages
                .push(Passage { heading: std::mem::take(&mut heading), lines: lines.collect() });
        }
    }
    passages
}

fn instruction(instruction: &Instruction, with_place: bool) -> Line {
    let Instruction { offset, text, places, cost, .. } = instruction;
    let place = places.last().filter(|_| with_place).and_then(|place| {
        let inlined = place.inlined.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        Some(format!("{}:{}{inlined}", file_name(place.file.as_deref()?), place.line))
    });
    let label = format!("{}{:#x}", if *offset < 0 { '-' } else { '+' }, offset.unsigned_abs());
    line(label, Some(cost), text.as_deref().unwrap_or_default(), place.unwrap_or_default())
}

//! The annotated source and assembly of the hot functions.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use arcprof_annotate::{Annotation, Annotator, Cost, Instruction, SourceLocation, locations_in};
use arcprof_profile::text::{count, counted, file_name, printable};
use arcprof_profile::*;
use arcprof_report::shorten;
use serde::Serialize;

use crate::hot::hot_functions;

/// No function is added once the listings have this many lines.
const MOST_LINES: usize = 40_000;
/// Code up to this many lines is shown whole, and longer code only around what was measured.
const SHOWN_WHOLE: usize = 250;
const CONTEXT: usize = 3;
const LONGEST_LINE: usize = 200;
const LONGEST_NAME: usize = 60;

#[derive(Serialize)]
pub struct Listing {
    function: usize,
    source: Annotated,
    assembly: Annotated,
    #[serde(skip)]
    pub locations: Vec<LocationId>,
}

impl Listing {
    /// The number by which the tree and the lines refer to a location; never 0.
    pub fn place_of(location: LocationId) -> usize {
        location.index() + 1
    }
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

/// Line number or offset, text, remark, and what it is weighed by.
#[derive(Serialize)]
struct Line(String, String, String, Places);

/// The places in the line itself, and those in what was inlined there. The page adds up their
/// samples, since those depend on the slice.
#[derive(Clone, Default, Serialize)]
struct Places(Vec<usize>, Vec<usize>);

pub struct Code {
    pub annotator: Annotator,
    pub with_source: bool,
}

impl Code {
    pub(super) fn listings(
        &mut self,
        profile: &Profile,
        first: MetricId,
        metrics: &[MetricId],
    ) -> Vec<Listing> {
        let measured = with_each_stack_once(profile, first);
        let mut listings = Vec::new();
        let mut lines = 0;
        for function in hot_functions(profile, first, metrics) {
            let listing = self.listing(&measured, first, function);
            let passages = listing.source.passages.iter().chain(&listing.assembly.passages);
            lines += passages.map(|passage| passage.lines.len()).sum::<usize>();
            listings.push(listing);
            if lines >= MOST_LINES {
                break;
            }
        }
        listings
    }

    fn listing(&mut self, profile: &Profile, metric: MetricId, function: FunctionId) -> Listing {
        let mut annotation = self.annotator.annotate(profile, metric, function);
        let notes: Vec<String> =
            annotation.warnings.iter().map(|note| printable(note).into()).collect();
        let mut source_notes = notes.clone();
        if !self.with_source {
            annotation.sources.clear();
            source_notes = vec!["The source was left out of this page.".into()];
        }
        let locations = locations_in(profile, &profile.functions[function]);
        let places = places_by_instruction(profile, &annotation, &locations);
        Listing {
            function: function.index(),
            source: Annotated { notes: source_notes, passages: source(&annotation, &places) },
            assembly: Annotated { notes, passages: assembly(&annotation, &places) },
            locations,
        }
    }
}

/// One sample of `metric` for each stack that any event has. The annotator need only tell which
/// lines were measured, since the page weighs them.
fn with_each_stack_once(profile: &Profile, metric: MetricId) -> Profile {
    let ([metric, _], amount) = (profile.parts_of(metric), Amount::new(1, 1));
    let mut is_new = profile.stacks.map(|_| true);
    let firsts = profile.samples.rows().iter().filter(|it| std::mem::take(&mut is_new[it.stack]));
    let samples = firsts.map(|sample| Sample { metric, amount, ..*sample }).collect();
    Profile { samples, timeline: Vec::new(), ..profile.clone() }
}

/// By the address of the instruction that holds them.
type InstructionPlaces = BTreeMap<ModuleAddress, Vec<usize>>;

fn places_by_instruction(
    profile: &Profile,
    annotation: &Annotation,
    locations: &[LocationId],
) -> InstructionPlaces {
    let sizes: BTreeMap<_, _> =
        annotation.instructions.iter().map(|it| (it.address, it.size.max(1))).collect();
    let mut places = InstructionPlaces::new();
    for &id in locations {
        let address = profile.locations[id].address;
        let before = sizes.range(..=address).next_back();
        if let Some((&start, _)) = before.filter(|&(at, &size)| address.0 - at.0 < size.into()) {
            places.entry(start).or_default().push(Listing::place_of(id));
        }
    }
    places
}

fn places_by_line(
    annotation: &Annotation,
    places: &InstructionPlaces,
) -> BTreeMap<SourceLocation, Places> {
    let unknown = SourceLocation { inlined: None, file: None, line: 0 };
    let mut lines: BTreeMap<SourceLocation, Places> = BTreeMap::new();
    for instruction in &annotation.instructions {
        let Some(places) = places.get(&instruction.address) else { continue };
        let (innermost, outer) = instruction.places.split_last().unwrap_or((&unknown, &[]));
        lines.entry(innermost.clone()).or_default().0.extend(places);
        outer.iter().for_each(|line| lines.entry(line.clone()).or_default().1.extend(places));
    }
    lines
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

fn line(label: String, cost: Option<&Cost>, text: &str, origin: String, places: Places) -> Line {
    let calls = cost.map_or(&[][..], |cost| &cost.calls);
    let mut remarks: Vec<_> = calls
        .iter()
        .take(3)
        .map(|it| format!("{} to {}", counted(it.count, "call"), short(&it.callee)))
        .collect();
    remarks.extend(
        (calls.len() > 3).then(|| format!("{} more callees", count(calls.len() as u64 - 3))),
    );
    remarks.extend((!origin.is_empty()).then_some(origin));
    Line(label, shown(text), shown(&remarks.join(", ")), places)
}

fn short(name: &str) -> Cow<'_, str> {
    shorten(name, LONGEST_NAME)
}

fn shown(text: &str) -> String {
    let cut = text.char_indices().nth(LONGEST_LINE).map(|(end, _)| format!("{}…", &text[..end]));
    cut.as_deref().unwrap_or(text).split('\t').map(printable).collect::<Vec<_>>().join("\t")
}

/// The function's own lines, then those of each inlined function that has samples.
fn source(annotation: &Annotation, places: &InstructionPlaces) -> Vec<Passage> {
    let places = places_by_line(annotation, places);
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
                .map_or(file.into(), |name| format!("{}, inlined from {file}", short(name))),
        );
        let unknown = costs.remove(&0).filter(|cost| is_measured(cost));
        let measured =
            costs.iter().filter(|(_, cost)| is_measured(cost)).map(|(&number, _)| number);
        let has_text = body.file.as_ref().is_some_and(|file| annotation.sources.contains_key(file));
        let runs = match costs.keys().next().zip(costs.keys().next_back()) {
            Some((&first, &last)) if has_text => excerpts(first, last, measured),
            _ => vec![measured.collect()],
        };
        let place = |number: usize| SourceLocation { line: number as u32, ..body.clone() };
        let places_at = |number| places.get(&place(number)).cloned().unwrap_or_default();
        let numbered = |number: usize| {
            let text = annotation.text_at(&place(number)).unwrap_or_default();
            let cost = costs.get(&number).copied();
            line(number.to_string(), cost, &text, String::new(), places_at(number))
        };
        let runs = runs.into_iter().map(|run| run.into_iter().map(numbered).collect::<Vec<_>>());
        let unknown = unknown.map(|cost| {
            vec![line("?".into(), Some(cost), "(no line)", String::new(), places_at(0))]
        });
        for lines in runs.chain(unknown).filter(|lines| !lines.is_empty()) {
            passages.push(Passage { heading: std::mem::take(&mut heading), lines });
        }
    }
    passages
}

fn assembly(annotation: &Annotation, places: &InstructionPlaces) -> Vec<Passage> {
    let mut passages = Vec::new();
    for part in annotation.instructions.chunk_by(|a, b| a.part == b.part) {
        let mut heading = shown(&short(part[0].part.as_deref().unwrap_or_default()));
        let measured = (0..part.len()).filter(|&at| is_measured(&part[at].cost));
        for run in excerpts(0, part.len() - 1, measured) {
            let lines = run.iter().map(|&at| {
                let is_new_line = at == run[0] || part[at].places != part[at - 1].places;
                let own = places.get(&part[at].address).cloned().unwrap_or_default();
                instruction(&part[at], is_new_line, own)
            });
            passages
                .push(Passage { heading: std::mem::take(&mut heading), lines: lines.collect() });
        }
    }
    passages
}

fn instruction(instruction: &Instruction, with_place: bool, own: Vec<usize>) -> Line {
    let Instruction { offset, text, places, cost, .. } = instruction;
    let place = places.last().filter(|_| with_place).and_then(|place| {
        let inlined =
            place.inlined.as_ref().map(|name| format!(" in {}", short(name))).unwrap_or_default();
        Some(format!("{}:{}{inlined}", file_name(place.file.as_deref()?), place.line))
    });
    let label = format!("{}{:#x}", if *offset < 0 { '-' } else { '+' }, offset.unsigned_abs());
    line(
        label,
        Some(cost),
        text.as_deref().unwrap_or_default(),
        place.unwrap_or_default(),
        Places(own, Vec::new()),
    )
}

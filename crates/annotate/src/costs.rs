//! Puts a profile's samples and calls on the instructions and lines of one function.

use std::collections::BTreeMap;
use std::sync::Arc;

use arcprof_profile::*;
use arcprof_symbols::is_same_build_id;
use rustc_hash::FxHashMap;

use crate::code::Listed;
use crate::disassemble::Role;
use crate::{Cost, Instruction, Line, SourceLocation};

/// The code that is annotated: a function, or the inlined copies of one.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub profile: &'a Profile,
    pub function: &'a Function,
}

impl<'a> Subject<'a> {
    pub fn is_inlined(self) -> bool {
        self.function.kind == FunctionKind::Inlined
    }

    /// Files that were added up may each have a row for the same code.
    pub fn is(self, other: &Function) -> bool {
        let (function, module) = (self.function, |function| self.profile.module_of(function));
        let is_same_build = |(a, b): (&Module, &Module)| is_same_build_id(&a.build_id, &b.build_id);
        (function.start, function.kind, &function.name) == (other.start, other.kind, &other.name)
            && (!self.is_inlined() || function.declared == other.declared)
            && (function.module == other.module
                || module(function).zip(module(other)).is_some_and(is_same_build))
    }

    /// The locations in its code, each with the position of its frame there.
    pub fn locations(self) -> impl Iterator<Item = (LocationId, usize)> + use<'a> {
        let matches = self.profile.functions.map(|other| self.is(other));
        self.profile.locations.iter().filter_map(move |(id, location)| {
            Some((id, location.frames().position(|frame| matches[frame.function])?))
        })
    }

    /// The functions whose machine code holds it.
    pub fn hosts(self) -> Vec<&'a Function> {
        if !self.is_inlined() {
            return vec![self.function];
        }
        let mut hosts: Vec<_> =
            self.locations().map(|(id, _)| self.profile.function_at(id)).collect();
        hosts.sort_by_key(|host| host.start);
        hosts.dedup_by_key(|host| host.start);
        hosts
    }

    /// Keeps those of a host's instructions that were inlined from it.
    pub fn select(self, host: &Function, listing: &[Listed]) -> Vec<Listed> {
        if !self.is_inlined() {
            return listing.to_vec();
        }
        let part: Arc<str> = host.name.as_str().into();
        let select = |listed: &Listed| {
            let places = &listed.instruction.places;
            let depth =
                places.iter().position(|it| it.inlined.as_deref() == Some(&self.function.name))?;
            let mut places = places[depth..].to_vec();
            places[0].inlined = None;
            let instruction = Instruction {
                part: Some(part.clone()),
                places: places.into(),
                ..listed.instruction.clone()
            };
            Some(Listed { instruction, ..*listed })
        };
        listing.iter().filter_map(select).collect()
    }

    /// The lines that the profile itself has for a location.
    fn places(self, location: &Location, depth: usize) -> Arc<[SourceLocation]> {
        let place = |(index, frame): (usize, &Frame)| SourceLocation {
            inlined: (index > 0)
                .then(|| self.profile.functions[frame.function].name.as_str().into()),
            file: frame.source.file.map(|file| self.profile.files[file].as_str().into()),
            line: frame.source.line,
        };
        let has_lines = location.frames().any(|frame| frame.source.file.is_some());
        location.frames().skip(depth).enumerate().filter(|_| has_lines).map(place).collect()
    }
}

/// The locations that the annotation of `function` puts on its instructions.
pub fn locations_in(profile: &Profile, function: &Function) -> Vec<LocationId> {
    Subject { profile, function }.locations().map(|(id, _)| id).collect()
}

#[derive(Default)]
pub struct Costs {
    pub instructions: Vec<Instruction>,
    pub lines: Vec<Line>,
    pub own: Amount,
    pub total: Amount,
    pub calls: Option<u64>,
    /// A sample lies inside an instruction, where no program counter can point.
    pub is_misaligned: bool,
}

/// Every location of the subject gets an instruction: the one that holds it, or else a blank one.
pub fn attribute(subject: Subject, metric: MetricId, listing: Vec<Listed>) -> Costs {
    let profile = subject.profile;
    let (mut listing, positions) = place_locations(subject, listing);
    let mut lines = Lines::of(&listing);
    let mut costs = Costs::default();
    let inside = stacks_inside(profile, &positions);
    // The stack of an allocation or a wait for a lock ends inside a call.
    let is_interrupted = Intercepted::of(&profile.metrics[metric]).is_none();
    for sample in profile.samples_of(metric).filter(|sample| inside[sample.stack].is_some()) {
        let amount = sample.amount;
        costs.total += amount;
        let location = profile.stacks[sample.stack].location;
        if let Some(leaf) = positions[location] {
            costs.is_misaligned |= is_interrupted
                && listing[leaf].instruction.address != profile.locations[location].address;
            costs.own += amount;
            listing[leaf].instruction.cost.own += amount;
            lines.innermost(leaf).into_iter().for_each(|line| line.cost.own += amount);
        }
        // In a recursion one sample passes a place many times, and counts once.
        let frames = std::iter::successors(inside[sample.stack], |&stack| {
            inside[profile.stacks[stack].callers?]
        });
        let passed = distinct(frames.filter_map(|stack| positions[profile.stacks[stack].location]));
        passed.iter().for_each(|&position| listing[position].instruction.cost.total += amount);
        let passed =
            distinct(passed.iter().flat_map(|&position| &lines.of_instruction[position]).copied());
        passed.iter().for_each(|&line| lines.rows[line].cost.total += amount);
    }
    for arc in &profile.arcs {
        let callee = profile.function_at(arc.callee);
        if subject.is(callee) {
            costs.calls = Some(costs.calls.unwrap_or(0).saturating_add(arc.calls));
        }
        if let Some(position) = arc.site.and_then(|site| positions[site]) {
            let position = call_near(&listing, position, callee);
            listing[position].instruction.cost.add_calls(&callee.name, arc.calls);
            lines
                .innermost(position)
                .into_iter()
                .for_each(|line| line.cost.add_calls(&callee.name, arc.calls));
        }
    }
    let is_used = |cost: &Cost| *cost != Cost::default();
    listing.retain(|it| {
        is_used(&it.instruction.cost) || (it.instruction.size > 0 && it.role != Role::Padding)
    });
    costs.instructions = listing.into_iter().map(|listed| listed.instruction).collect();
    costs.lines = lines.rows;
    costs.lines.retain(|line| is_used(&line.cost) || line.place.line > 0);
    costs
}

fn distinct(items: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

/// For each stack, the innermost of it and its callers that is in the subject.
fn stacks_inside(
    profile: &Profile,
    positions: &Table<LocationId, Option<usize>>,
) -> Table<StackId, Option<StackId>> {
    let mut inside: Table<StackId, Option<StackId>> = Table::default();
    for (id, stack) in profile.stacks.iter() {
        inside.push(positions[stack.location].map(|_| id).or_else(|| inside[stack.callers?]));
    }
    inside
}

/// The listing with blanks added, and the position in it of each location.
fn place_locations(
    subject: Subject,
    mut listing: Vec<Listed>,
) -> (Vec<Listed>, Table<LocationId, Option<usize>>) {
    let profile = subject.profile;
    let mut by_address: BTreeMap<_, _> = listing
        .iter()
        .enumerate()
        .map(|(position, it)| (it.instruction.address, position))
        .collect();
    let mut locations: Vec<_> = subject.locations().collect();
    locations.sort_by_key(|&(id, _)| profile.locations[id].address);
    let mut positions = profile.locations.map(|_| None);
    for (id, depth) in locations {
        let (location, host) = (&profile.locations[id], profile.function_at(id));
        let address = location.address;
        let holder = by_address.range(..=address).next_back().filter(|&(start, &position)| {
            address.0 - start.0 < listing[position].instruction.size.max(1).into()
        });
        let position = holder.map_or(listing.len(), |(_, &position)| position);
        if position == listing.len() {
            by_address.insert(address, position);
            let instruction = Instruction {
                address,
                offset: address.0.wrapping_sub(host.start.0) as i64,
                size: 0,
                text: None,
                part: subject.is_inlined().then(|| host.name.as_str().into()),
                is_target: false,
                places: Arc::default(),
                cost: Cost::default(),
            };
            listing.push(Listed { instruction, role: Role::Other });
        }
        // The profile's lines stand, so that they agree with its reports whatever files are left.
        let places = subject.places(location, depth);
        if !places.is_empty() {
            listing[position].instruction.places = places;
        }
        positions[id] = Some(position);
    }
    (listing, positions)
}

/// A gmon file rounds a call site's address by up to 16 bytes, so the call may be a neighbour.
fn call_near(listing: &[Listed], position: usize, callee: &Function) -> usize {
    const REACH: usize = 16;
    let address = listing[position].instruction.address.0;
    if listing[position].role != Role::Other {
        return position;
    }
    let distance = |near: usize| listing[near].instruction.address.0.abs_diff(address);
    let names_callee = |near: usize| {
        listing[near].instruction.text.as_ref().is_some_and(|it| it.ends_with(&callee.name))
    };
    (position.saturating_sub(REACH)..listing.len().min(position + REACH))
        .filter(|&near| listing[near].role == Role::Call && distance(near) <= REACH as u64)
        .min_by_key(|&near| (!names_callee(near), distance(near)))
        .unwrap_or(position)
}

struct Lines {
    rows: Vec<Line>,
    /// The rows of each instruction, outermost first.
    of_instruction: Vec<Vec<usize>>,
}

impl Lines {
    fn of(listing: &[Listed]) -> Self {
        // Once any instruction has a line, those without share one, so that the lines add up.
        let has_lines = listing.iter().any(|listed| !listed.instruction.places.is_empty());
        let unknown = has_lines.then_some(SourceLocation { inlined: None, file: None, line: 0 });
        let chains = listing.iter().map(|listed| match &*listed.instruction.places {
            [] => unknown.as_slice(),
            places => places,
        });
        let mut places: Vec<&SourceLocation> = chains.clone().flatten().collect();
        places.dedup();
        places.sort_unstable();
        places.dedup();
        let numbers: FxHashMap<&SourceLocation, usize> = places.iter().copied().zip(0..).collect();
        let line = |place: &&SourceLocation| Line {
            place: (*place).clone(),
            cost: Cost::default(),
            inlines: Vec::new(),
        };
        let mut rows: Vec<Line> = places.iter().map(line).collect();
        for pair in chains.clone().flat_map(|chain| chain.windows(2)) {
            let inlines = &mut rows[numbers[&pair[0]]].inlines;
            let new = pair[1].inlined.clone().filter(|name| !inlines.contains(name));
            inlines.extend(new);
        }
        let of_instruction = chains.map(|chain| chain.iter().map(|place| numbers[place]).collect());
        Self { rows, of_instruction: of_instruction.collect() }
    }

    fn innermost(&mut self, instruction: usize) -> Option<&mut Line> {
        Some(&mut self.rows[*self.of_instruction[instruction].last()?])
    }
}

//! Callgrind's format, for KCachegrind and `callgrind_annotate`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use arcprof_profile::analysis::{Flat, Grouping, function_in_estimate};
use arcprof_profile::text::printable;
use arcprof_profile::*;

use crate::Subject;
use crate::numbering::Numbering;
use crate::subject::OUTSIDE;

#[derive(Clone, Copy, Default)]
struct Call {
    /// 0 when they were not counted.
    calls: u64,
    cost: Amount,
}

/// The calls from one function to another. The key `None` holds what has no known site.
type Sites = BTreeMap<Option<LocationId>, Call>;

#[derive(Default)]
struct Block {
    own: BTreeMap<LocationId, Amount>,
    callees: BTreeMap<FunctionId, Sites>,
}

/// A block for each function, and one under `None` for the code outside the profile.
type Blocks = BTreeMap<Option<FunctionId>, Block>;

pub fn write(subject: &Subject, out: &mut dyn Write) -> io::Result<()> {
    let blocks = blocks(subject);
    // An estimate has a function for each cycle too.
    let estimate = subject.estimate();
    let code = estimate.as_ref().unwrap_or(subject.profile);
    let events = Events { unit: subject.metric().unit, samples_first: subject.has_equal_samples() };
    let mut writer = Writer { subject, code, events, out, names: Default::default() };
    writer.header(&blocks)?;
    blocks.iter().try_for_each(|(&function, block)| writer.block(function, block))?;
    writeln!(writer.out, "\ntotals: {}", events.costs(subject.all()))
}

fn blocks(subject: &Subject) -> Blocks {
    let profile = subject.profile;
    let function = |at: LocationId| profile.locations[at].frame.function;
    let mut blocks = Blocks::new();
    for sample in profile.samples_of(subject.metric) {
        let at = profile.stacks[sample.stack].location;
        *blocks.entry(Some(function(at))).or_default().own.entry(at).or_default() += sample.amount;
    }
    let mut add = |caller, site, callee, calls, cost| {
        let sites = blocks.entry(caller).or_default().callees.entry(callee).or_default();
        let call = sites.entry(site).or_default();
        call.calls = call.calls.saturating_add(calls);
        call.cost += cost;
    };
    for arc in &profile.arcs {
        add(arc.site.map(function), arc.site, function(arc.callee), arc.calls, Amount::default());
    }
    if subject.metric().has_stacks {
        measured_calls(subject, |site, callee, cost| {
            add(site.map(function), site, callee, 0, cost)
        });
    } else {
        estimated_calls(subject, |caller, callee, cost| add(caller, None, callee, 0, cost));
    }
    blocks
        .values_mut()
        .flat_map(|block| block.callees.values_mut())
        .for_each(give_to_counted_sites);
    // The outermost frames need no caller, unless their calls were counted.
    if subject.metric().has_stacks {
        let outside = blocks.entry(None).or_default();
        outside.callees.retain(|_, sites| sites.values().any(|call| call.calls > 0));
    }
    blocks.retain(|_, block| !block.own.is_empty() || !block.callees.is_empty());
    blocks
}

/// Only the outermost call of a recursive function has a cost, since readers add up the calls
/// into a function to get its total.
fn measured_calls(subject: &Subject, mut add: impl FnMut(Option<LocationId>, FunctionId, Amount)) {
    let profile = subject.profile;
    let mut totals = profile.stacks.map(|_| Amount::default());
    profile.samples_of(subject.metric).for_each(|sample| totals[sample.stack] += sample.amount);
    let mut callees = profile.stacks.map(|_| Vec::new());
    let mut pending = Vec::new();
    for (id, stack) in profile.stacks.iter().rev() {
        match (totals[id], stack.callers) {
            (Amount { samples: 0, weight: 0, .. }, _) => {}
            (_, None) => pending.push((id, true)),
            (total, Some(callers)) => {
                totals[callers] += total;
                callees[callers].push(id);
            }
        }
    }
    let mut open = profile.functions.map(|_| 0u32);
    while let Some((id, is_entry)) = pending.pop() {
        let Stack { callers, location } = profile.stacks[id];
        let function = profile.locations[location].frame.function;
        if !is_entry {
            open[function] -= 1;
            continue;
        }
        let cost = if open[function] == 0 { totals[id] } else { Amount::default() };
        add(callers.map(|callers| profile.stacks[callers].location), function, cost);
        open[function] += 1;
        pending.push((id, false));
        pending.extend(callees[id].iter().map(|&callee| (callee, true)));
    }
}

fn estimated_calls(subject: &Subject, mut add: impl FnMut(Option<FunctionId>, FunctionId, Amount)) {
    let flat = Flat::new(subject.profile, subject.metric, Grouping::Function);
    let function = |id| function_in_estimate(subject.profile, flat.group(id));
    for edge in &flat.edges {
        if let Some(callee) = function(edge.callee) {
            add(edge.caller.and_then(function), callee, edge.total);
        }
    }
}

fn part(amount: Amount, calls: u64, all_calls: u64) -> Amount {
    let part = |value| {
        (u128::from(value) * u128::from(calls) / u128::from(all_calls.max(calls).max(1))) as u64
    };
    Amount::new(part(amount.samples), part(amount.weight))
}

/// Moves the cost of sites without a count to those with one, so that the counts stay exact.
fn give_to_counted_sites(sites: &mut Sites) {
    let mut calls = sites.values().fold(0, |sum: u64, call| sum.saturating_add(call.calls));
    if calls == 0 {
        return;
    }
    let mut left: Amount =
        sites.extract_if(.., |_, call| call.calls == 0).map(|(_, call)| call.cost).sum();
    for call in sites.values_mut() {
        let share = part(left, call.calls, calls);
        call.cost += share;
        left = Amount::new(left.samples - share.samples, left.weight - share.weight);
        calls = calls.saturating_sub(call.calls);
    }
}

/// What the numbers of a cost are. Readers sort by the first.
#[derive(Clone, Copy)]
struct Events {
    unit: Unit,
    samples_first: bool,
}

impl Events {
    fn names(self) -> &'static str {
        match self.unit {
            _ if self.samples_first => "Samples Nanoseconds",
            Unit::CpuNanoseconds | Unit::WaitNanoseconds => "Nanoseconds Samples",
            Unit::Events => "Events Samples",
            Unit::Bytes => "Bytes Samples",
            Unit::Instructions => "Instructions",
        }
    }

    fn costs(self, Amount { samples, weight, .. }: Amount) -> String {
        match self.unit {
            _ if self.samples_first => format!("{samples} {weight}"),
            Unit::Instructions => weight.to_string(),
            _ => format!("{weight} {samples}"),
        }
    }
}

struct Writer<'a> {
    subject: &'a Subject<'a>,
    code: &'a Profile,
    events: Events,
    out: &'a mut dyn Write,
    /// Those of modules, files and functions that have a number already.
    names: [Numbering<String>; 3],
}

impl Writer<'_> {
    fn header(&mut self, blocks: &Blocks) -> io::Result<()> {
        let subject = self.subject;
        writeln!(self.out, "# callgrind format\nversion: 1\ncreator: arcprof")?;
        writeln!(self.out, "cmd: {}", printable(&subject.title()))?;
        let mut notes = subject.summary_text();
        let sites = blocks.values().flat_map(|block| block.callees.values());
        if sites.flat_map(Sites::values).any(|call| call.calls == 0) {
            notes.push("Calls that were not counted are shown as 1 from each site.".into());
        }
        notes.iter().try_for_each(|note| writeln!(self.out, "desc: Note: {}", printable(note)))?;
        writeln!(self.out, "positions: instr line\nevents: {}", self.events.names())?;
        writeln!(self.out, "summary: {}", self.events.costs(subject.all()))
    }

    fn block(&mut self, function: Option<FunctionId>, block: &Block) -> io::Result<()> {
        let profile = self.code;
        writeln!(self.out)?;
        self.function(["ob", "fl", "fn"], function)?;
        let mut file = function.and_then(|id| profile.functions[id].declared.file);
        for (&at, &amount) in &block.own {
            let position = self.position(Some(at), &mut file)?;
            writeln!(self.out, "{position} {}", self.events.costs(amount))?;
        }
        for (&callee, sites) in &block.callees {
            for (&site, call) in sites {
                let position = self.position(site, &mut file)?;
                self.function(["cob", "cfi", "cfn"], Some(callee))?;
                let Function { start, declared, .. } = &profile.functions[callee];
                // `callgrind_annotate` would take the cost of 0 calls for the caller's own.
                writeln!(self.out, "calls={} {:#x} {}", call.calls.max(1), start.0, declared.line)?;
                writeln!(self.out, "{position} {}", self.events.costs(call.cost))?;
            }
        }
        Ok(())
    }

    /// The address and line of `at`. Changes the current `file` if the line lies in another.
    fn position(
        &mut self,
        at: Option<LocationId>,
        file: &mut Option<FileId>,
    ) -> io::Result<String> {
        let Some(at) = at else { return Ok("0 0".into()) };
        let Location { address, frame: Frame { source, .. }, .. } =
            self.subject.profile.locations[at];
        if let Some(path) = self.subject.file(source).filter(|_| source.file != *file) {
            *file = source.file;
            self.name("fi", 1, path)?;
        }
        Ok(format!("{:#x} {}", address.0, source.line))
    }

    fn function(&mut self, keys: [&str; 3], function: Option<FunctionId>) -> io::Result<()> {
        let profile = self.code;
        let function = function.map(|id| &profile.functions[id]);
        let module =
            function.and_then(|it| profile.module_of(it)).map(|it| it.path.to_string_lossy());
        self.name(keys[0], 0, module.as_deref().unwrap_or("???"))?;
        self.name(
            keys[1],
            1,
            function.and_then(|it| self.subject.file(it.declared)).unwrap_or("???"),
        )?;
        self.name(keys[2], 2, function.map_or(OUTSIDE, |it| &it.name))
    }

    /// A name follows its number only the first time. The number also guards a name like `(1)`.
    fn name(&mut self, key: &str, kind: usize, name: &str) -> io::Result<()> {
        let known = self.names[kind].values.len();
        match self.names[kind].number(name.into()) {
            number if number < known => writeln!(self.out, "{key}=({})", number + 1),
            number if name.trim().is_empty() => writeln!(self.out, "{key}=({}) ???", number + 1),
            number => writeln!(self.out, "{key}=({}) {}", number + 1, printable(name)),
        }
    }
}

//! Whether a file belongs to a program, and by how much its addresses are shifted.
//!
//! Only arcprof's own files name their build. For the rest the evidence is that start-up code
//! profiles up to `etext`, and that a callee's address is where its call to `mcount` returns.

use std::ops::Range;

use arcprof_profile::text::count;
use arcprof_profile::{ModuleKind, SymbolQuality};
use arcprof_symbols::table::Symbol;
use rustc_hash::FxHashMap;

use crate::format::{Dialect, GmonFile, build_hash};
use crate::program::Code;

const PAGE: u64 = 4096;
/// Nearly every function has called `mcount` within this many bytes of its entry.
const PROLOGUE: u64 = 64;
/// Bounds the search for a bias that no landmark gives away: 256 MB of code.
const MOST_PAGES: usize = 1 << 16;

/// Turns a file's addresses into link-time ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shift {
    pub bias: u64,
    mask: u64,
}

impl Shift {
    pub fn none(file: &GmonFile) -> Self {
        Self { bias: 0, mask: file.shape.largest_address() }
    }

    pub fn apply(self, address: u64) -> u64 {
        address.wrapping_sub(self.bias) & self.mask
    }

    /// A caller of 0 means outside the module, wherever that was loaded.
    pub fn apply_to_caller(self, address: u64) -> u64 {
        if address == 0 { 0 } else { self.apply(address) }
    }

    pub fn apply_range(self, range: &Range<u64>) -> Range<u64> {
        let start = self.apply(range.start);
        start..start.saturating_add(range.end - range.start)
    }
}

/// Why a file does not belong to a program.
pub type Objection = String;

pub fn fit(file: &GmonFile, code: Code) -> Result<Shift, Objection> {
    if let Some(shape) = code.facts.shape.filter(|shape| *shape != file.shape) {
        return Err(format!("the profile is {} and the binary is {shape}", file.shape));
    }
    if let (Some(stamped), Some(binary)) = (file.build_hash, code.binary) {
        let hash = build_hash(binary.build_id());
        if stamped != hash && (stamped != 0 || file.notes.process_token != 0) {
            return Err("it was recorded from a binary with another build id".into());
        }
        if stamped != 0 {
            return Ok(Shift::none(file));
        }
    }
    let unshifted = Trial::new(file, code, Shift::none(file));
    let Err(objection) = unshifted.check() else { return Ok(unshifted.shift) };
    let is_link_time = file.build_hash.is_some() || file.dialect == Dialect::LdProfile;
    if is_link_time || code.facts.is_fixed {
        Err(objection)
    } else {
        find_bias(file, code).ok_or(objection)
    }
}

/// Loaders move a module by whole pages, so few biases put the profiled range over its code.
pub fn find_bias(file: &GmonFile, code: Code) -> Option<Shift> {
    let callees = || file.arcs.iter().map(|arc| arc.callee);
    let span = file.span().or_else(|| Some(callees().min()?..callees().max()?))?;
    let trial = |start: u64| {
        let unshifted = Shift::none(file);
        let bias = span.start.wrapping_sub(start) & unshifted.mask;
        (bias != 0 && bias.is_multiple_of(PAGE))
            .then(|| Trial::new(file, code, Shift { bias, ..unshifted }))
    };
    let landmarks = code.facts.starts.iter().filter_map(|start| trial(start & !3));
    if let Some(exact) = landmarks.filter(Trial::ends_with_code).find(|trial| trial.check().is_ok())
    {
        return Some(exact.shift);
    }
    // A range that the program chose itself can only be placed if nowhere else would do.
    let first = code.facts.starts.iter().min()? / PAGE * PAGE + span.start % PAGE;
    let last = code.module.text.end.0.saturating_add(PAGE).checked_sub(span.end - span.start)?;
    let starts = (first..last).step_by(PAGE as usize).take(MOST_PAGES);
    let mut fits = starts.filter_map(trial).filter(Trial::is_convincing);
    fits.next().filter(|_| fits.next().is_none()).map(|trial| trial.shift)
}

struct Trial<'a> {
    file: &'a GmonFile,
    code: Code<'a>,
    shift: Shift,
    span: Option<Range<u64>>,
}

impl<'a> Trial<'a> {
    fn new(file: &'a GmonFile, code: Code<'a>, shift: Shift) -> Self {
        Self { file, code, shift, span: file.span().map(|span| shift.apply_range(&span)) }
    }

    fn check(&self) -> Result<(), Objection> {
        self.check_range()?;
        self.check_callees()?;
        self.check_samples()
    }

    /// The callees that should be this module's. Calls into other modules are recorded too.
    fn callees(&self) -> impl Iterator<Item = u64> {
        let callees = self.file.arcs.iter().map(|arc| self.shift.apply(arc.callee));
        callees.filter(|callee| match &self.span {
            Some(span) => span.contains(callee),
            None => self.code.holds(*callee),
        })
    }

    fn is_entry(&self, address: u64) -> bool {
        let address = self.code.without_mode_bit(address);
        self.code.function_at(address).is_some_and(|function| function.start.0 == address)
    }

    fn follows_call(&self, address: u64) -> bool {
        self.code.call_returning_to(self.code.without_mode_bit(address)).is_some()
    }

    /// Whether the machine code bears out every callee, and there are any.
    fn has_proven_callees(&self) -> bool {
        let is_proven = |callee| self.follows_call(callee) || self.is_entry(callee);
        self.callees().next().is_some() && self.callees().all(is_proven)
    }

    fn is_convincing(&self) -> bool {
        (self.has_proven_callees() || self.ends_with_code()) && self.check().is_ok()
    }

    /// A program that chooses its own range takes all its code, or starts at a function.
    fn starts_with_code(&self, span: &Range<u64>) -> bool {
        let starts_near = |(part, function): (Range<u64>, &Symbol)| part.start == function.start.0;
        span.start <= self.code.module.text.start.0
            || self.code.module.symbols < SymbolQuality::Functions
            || self.code.table.parts_of(span.start..span.start.saturating_add(4)).any(starts_near)
    }

    fn ends_with_code(&self) -> bool {
        let facts = self.code.facts;
        facts.etext.iter().chain(&facts.ends).any(|&end| self.ends_at(end))
    }

    /// C libraries round the end up to 4 bytes, and other writers to a bucket or a page.
    fn ends_at(&self, end: u64) -> bool {
        let is_rounded = |span: &Range<u64>| {
            let ends = [8, 16, 32, 64, PAGE].map(|step| end.checked_next_multiple_of(step));
            span.end.abs_diff(end) < 4 || ends.contains(&Some(span.end))
        };
        self.span.as_ref().is_some_and(is_rounded)
    }

    fn check_range(&self) -> Result<(), Objection> {
        let Some(span) = &self.span else {
            let is_placed = self.file.arcs.is_empty() || self.callees().next().is_some();
            return is_placed.then_some(()).ok_or("none of its calls lies in the code".into());
        };
        let (facts, text) = (self.code.facts, &self.code.module.text);
        let (start, end) = (span.start, span.end);
        if end <= text.start.0 || start >= text.end.0 || !self.has_right_pages(span) {
            let (low, high) = (text.start.0, text.end.0);
            return Err(format!(
                "it covers {start:#x}..{end:#x}, but the code lies at {low:#x}..{high:#x}"
            ));
        }
        if !self.is_from_start_up(span) {
            let is_placed =
                self.starts_with_code(span) || self.ends_with_code() || self.has_proven_callees();
            return is_placed
                .then_some(())
                .ok_or_else(|| format!("it starts at {start:#x}, where no function does"));
        }
        let ours = facts.etext.or(facts.ends.first().copied()).unwrap_or(text.end.0);
        self.has_right_end(span).then_some(()).ok_or_else(|| {
            format!("the profiled code ended at {end:#x}, but this code ends at {ours:#x}")
        })
    }

    /// LD_PROFILE covers the pages of the code, which may be as large as 64 KB.
    fn has_right_pages(&self, span: &Range<u64>) -> bool {
        let text = &self.code.module.text;
        let is_near =
            |high: u64, low: u64| high.checked_sub(low).is_some_and(|gap| gap < 16 * PAGE);
        self.file.dialect != Dialect::LdProfile
            || self.code.binary.is_none()
            || is_near(span.end, text.end.0) && is_near(text.start.0, span.start)
    }

    fn has_right_end(&self, span: &Range<u64>) -> bool {
        let Code { module, binary, facts, .. } = self.code;
        match (facts.etext, binary) {
            _ if self.file.build_hash.is_some() => binary.is_none() || self.ends_with_code(),
            (Some(etext), _) => self.ends_at(etext),
            _ if module.kind != ModuleKind::Executable => true,
            // It was not linked with -pg, which the callees will show if it matters.
            _ if module.symbols >= SymbolQuality::Functions && !self.file.arcs.is_empty() => true,
            (None, Some(_)) => self.ends_with_code(),
            (None, None) => span.end <= module.text.end.0,
        }
    }

    /// Whether the range looks like start-up code's choice, and not like the program's own.
    fn is_from_start_up(&self, span: &Range<u64>) -> bool {
        let file = self.file;
        let is_usual = |histogram: &crate::format::Histogram| {
            self.shift.apply_range(&histogram.range) == *span
                && match file.dialect {
                    Dialect::Gnu => {
                        file.build_hash.is_some() || histogram.is_sized_by_glibc(file.shape)
                    }
                    // Cygwin's profiler, which writes no arcs, takes the whole section.
                    Dialect::Bsd44 => {
                        span.start != self.code.module.text.start.0 || !file.arcs.is_empty()
                    }
                    _ => false,
                }
        };
        self.code.facts.starts.iter().any(|start| start & !3 == span.start & !3)
            && file.histograms.iter().all(is_usual)
    }

    fn check_callees(&self) -> Result<(), Objection> {
        let can_read_calls = self.code.can_read_calls();
        let is_at_entry = self.file.dialect == Dialect::LdProfile;
        // Only a symbol could confirm an entry, and a stripped binary lacks most.
        let could_be_unnamed = self.code.module.symbols < SymbolQuality::Functions
            && (is_at_entry || self.file.build_hash.is_some() || !can_read_calls);
        let mut stray = None;
        for callee in self.callees().filter(|&callee| is_at_entry || !self.follows_call(callee)) {
            match self.code.function_at(callee) {
                Some(_) if self.is_entry(callee) => {}
                Some(function) => stray = stray.or(Some((callee, function))),
                None if could_be_unnamed && self.code.holds(callee) => {}
                None => {
                    return Err(format!("a call went to {callee:#x}, where no function starts"));
                }
            }
        }
        let Some((callee, function)) = stray else { return Ok(()) };
        let is_plausible = match (is_at_entry, can_read_calls) {
            (true, _) => false,
            (_, true) => self.has_one_callee_offset(),
            (_, false) => self.has_callees_in_prologues(),
        };
        is_plausible.then_some(()).ok_or_else(|| {
            let name = arcprof_symbols::demangle(&function.name);
            format!("a call was counted at {callee:#x}, in {name}, where no call is counted")
        })
    }

    /// Emulators and converters note a fixed distance from the entry, not a return address.
    fn has_one_callee_offset(&self) -> bool {
        let offset =
            |callee| Some(u64::wrapping_sub(callee, self.code.function_at(callee)?.start.0));
        let mut offsets = self.callees().map(offset);
        let first = offsets.next().flatten();
        first.is_some_and(|offset| offset <= 16) && offsets.all(|offset| offset == first)
    }

    /// Judged by each function's first callee address, since inlined functions count calls too.
    fn has_callees_in_prologues(&self) -> bool {
        let mut nearest = FxHashMap::default();
        for callee in self.callees() {
            if let Some(function) = self.code.function_at(callee) {
                let offset = nearest.entry(function.start).or_insert(u64::MAX);
                *offset = callee.wrapping_sub(function.start.0).min(*offset);
            }
        }
        let early = nearest.values().filter(|&&offset| offset <= PROLOGUE).count();
        early * 4 >= nearest.len() * 3
    }

    fn check_samples(&self) -> Result<(), Objection> {
        let text = &self.code.module.text;
        let (mut outside, mut all) = (0u64, 0u64);
        for (range, samples) in
            self.file.own_histograms().flat_map(|histogram| histogram.hit_ranges(self.file.shape))
        {
            let range = self.shift.apply_range(&range);
            all = all.saturating_add(samples);
            if range.end <= text.start.0 || range.start >= text.end.0 {
                outside = outside.saturating_add(samples);
            }
        }
        (outside <= all / 2).then_some(()).ok_or_else(|| {
            format!("{} of its {} samples lie outside the code", count(outside), count(all))
        })
    }
}

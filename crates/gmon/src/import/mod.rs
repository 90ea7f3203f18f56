//! Turns gmon files into one profile.

mod ledger;

use anyhow::{Context, Result};
use arcprof_profile::reports::text::{counted, percent};
use arcprof_profile::*;
use arcprof_symbols::Locator;
use rustc_hash::FxHashMap;

use crate::callers::Callers;
use crate::format::{Block, Dialect};
use crate::program::{Code, Program};
use crate::tally::{ArcKey, Bucket, Tally};
use crate::{Files, Programs};
use ledger::Ledger;

/// Whether locations get source lines and inlined functions, which take most of the time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lines {
    /// With arcs in order of address, so that the order of the files leaves no trace.
    Resolve,
    /// With arcs in the order of the files, by which gprof breaks ties.
    Skip,
}

/// A profile, and what gprof shows beyond it.
pub struct Import {
    pub profile: Profile,
    /// The programs that were given and then those that were found, with their basic-block counts.
    pub programs: Vec<(Program, Vec<Block>)>,
    pub dialect: Dialect,
    /// `None` if no file has a histogram.
    pub sampling: Option<Sampling>,
}

/// The highest rate and the widest bucket among the files.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub rate: u32,
    pub bytes_per_bucket: f64,
}

pub fn import(files: Files, mut programs: Programs, lines: Lines) -> Result<Import> {
    programs.discover(files.paths, files.search);
    let (ledger, tallies) = add_up(files, &programs)?;

    let mut builder = ProfileBuilder::default();
    let metric = builder.metric(ledger.metric());
    let thread = builder.thread(Thread::default());
    let mut importer = Importer { builder, metric, thread, lines, shared_samples: 0 };
    let import = |(program, tally): (Program, Option<Tally>)| match tally {
        Some(tally) => importer.add_module(program, tally),
        None => (program, Vec::new()),
    };
    let programs = programs.all.into_iter().zip(tallies).map(import).collect();

    let mut profile = importer.builder.finish();
    let sampled: Amount = profile.samples_of(metric).map(|sample| sample.amount).sum();
    if importer.shared_samples > sampled.samples / 50 {
        profile.run.warn(format!(
            "{} of the samples fell in buckets that span several functions, so their split is an estimate.",
            percent(importer.shared_samples, sampled.samples)
        ));
    }
    ledger.describe(&mut profile.run, sampled);
    let dialect = ledger.dialect.context("there are no gmon files")?;
    Ok(Import { profile, programs, dialect, sampling: ledger.sampling() })
}

type Sum = (Ledger, Vec<Option<Tally>>);

fn add_up(files: Files, programs: &Programs) -> Result<Sum> {
    let matcher = programs.matcher();
    files.fold(
        || (Ledger::default(), matcher.codes.iter().map(|_| None).collect()),
        |(ledger, tallies): &mut Sum, path, file| {
            let placement = matcher.place(path, &file)?;
            let code = matcher.codes[placement.program];
            tallies[placement.program].get_or_insert_default().add(&file, placement.shift, code);
            ledger.join(Ledger::of(path, &file, placement, code)?)
        },
        |(ledger, tallies), (other_ledger, others)| {
            for (tally, other) in tallies.iter_mut().zip(others) {
                match (tally, other) {
                    (Some(tally), Some(other)) => tally.join(other),
                    (tally, other) => *tally = tally.take().or(other),
                }
            }
            ledger.join(other_ledger)
        },
    )
}

struct Importer {
    builder: ProfileBuilder,
    metric: MetricId,
    thread: ThreadId,
    lines: Lines,
    /// The samples in buckets that several functions share.
    shared_samples: u64,
}

/// An arc with its call site, and its position among those of the files.
struct Calls {
    position: usize,
    site: Option<u64>,
    callee: u64,
    calls: u64,
}

impl Importer {
    fn add_module(&mut self, mut program: Program, mut tally: Tally) -> (Program, Vec<Block>) {
        let blocks =
            tally.blocks.iter().map(|(&address, &count)| Block { address, count }).collect();
        let calls = self.calls(program.code(), std::mem::take(&mut tally.arcs).rows);
        let samples = self.samples(program.code(), tally);

        let is_known = program.code().is_known();
        let unused = (self.lines == Lines::Skip).then(|| program.symbols.debug.take()).flatten();
        let builder = &mut self.builder;
        let nameless = (!is_known).then(|| builder.module(program.symbols.module.clone()));
        let mut namer = Namer { locator: Locator::new(program.symbols, builder), nameless };
        for (address, amount) in samples {
            let location = namer.locate(builder, address);
            let stack = builder.stack(None, location);
            builder.add_sample(Sample { metric: self.metric, thread: self.thread, stack, amount });
        }
        let mut arcs = namer.arcs(builder, calls);
        if self.lines == Lines::Skip {
            arcs.sort_by_key(|(position, _)| *position);
        }
        arcs.into_iter().for_each(|(_, arc)| builder.add_arc(arc));

        let mut symbols = namer.locator.symbols;
        symbols.debug = symbols.debug.take().or(unused);
        (Program { symbols, ..program }, blocks)
    }

    fn samples(&mut self, code: Code, tally: Tally) -> Vec<(u64, Amount)> {
        let mut all = Vec::with_capacity(tally.buckets.len());
        for Bucket { addresses, amounts, .. } in tally.buckets.into_values() {
            let function =
                |address: &u64| code.function_at(*address).map(|function| function.start);
            if addresses[1..].iter().any(|address| function(address) != function(&addresses[0])) {
                let samples = amounts.iter().copied().sum::<Amount>().samples;
                self.shared_samples = self.shared_samples.saturating_add(samples);
            }
            all.extend(addresses.into_iter().zip(amounts).filter(|(_, amount)| amount.samples > 0));
        }
        all.sort_unstable_by_key(|(address, _)| *address);
        all
    }

    /// In order of caller.
    fn calls(&mut self, code: Code, arcs: Vec<(ArcKey, u64)>) -> Vec<Calls> {
        let callers = Callers::new(code, &arcs);
        let mut sorted: Vec<_> = arcs.iter().copied().enumerate().collect();
        sorted.sort_unstable_by_key(|(_, (arc, _))| *arc);
        let (mut elsewhere, mut ambiguous) = (0u64, 0u64);
        let mut calls = Vec::with_capacity(sorted.len());
        for (position, (arc, count)) in sorted {
            if code.is_known() && !code.holds(arc.callee) {
                elsewhere = elsewhere.saturating_add(count);
                continue;
            }
            callers.sites(arc, count, |site| {
                ambiguous =
                    ambiguous.saturating_add(if site.is_ambiguous { site.calls } else { 0 });
                calls.push(Calls {
                    position,
                    site: site.address,
                    callee: arc.callee,
                    calls: site.calls,
                });
            });
        }
        let (run, name) = (self.builder.run(), code.module.name());
        if elsewhere > 0 {
            run.warn(format!(
                "{} from {name} went to libraries that a gmon file cannot name; `arcprof record` covers them.",
                counted(elsewhere, "call")
            ));
        }
        if ambiguous > 0 {
            run.warn(format!(
                "The caller of {} in {name} is an estimate: the file rounds neighbouring functions' calls to one address.",
                counted(ambiguous, "call")
            ));
        }
        if !code.is_known() {
            run.warn(format!(
                "No binary was found for {name}, so addresses stand for functions. Name it with -x."
            ));
        }
        calls
    }
}

struct Namer {
    locator: Locator,
    /// The module, if it has no symbols at all.
    nameless: Option<ModuleId>,
}

impl Namer {
    fn locate(&mut self, builder: &mut ProfileBuilder, address: u64) -> LocationId {
        let start = ModuleAddress(address);
        if self.nameless.is_none() {
            return self.locator.locate(builder, start);
        }
        // Nothing says where a function ends, so each address stands alone.
        let (name, kind) = (format!("[{address:#x}]"), FunctionKind::Unnamed);
        let function = Function { module: self.nameless, name, start, kind, ..Function::default() };
        builder.bare_location(function, start)
    }

    /// Names addresses in ascending order, since a large symbol table does not fit the cache.
    fn arcs(&mut self, builder: &mut ProfileBuilder, calls: Vec<Calls>) -> Vec<(usize, CallArc)> {
        let mut callees: Vec<u64> = calls.iter().map(|calls| calls.callee).collect();
        callees.sort_unstable();
        callees.dedup();
        let entry = |callee: u64| {
            let function = self.locator.symbols.table.find(ModuleAddress(callee));
            let address = function.map_or(callee, |function| function.start.0);
            (callee, self.locate(builder, address))
        };
        let entries: FxHashMap<u64, LocationId> = callees.into_iter().map(entry).collect();
        let arc = |Calls { position, site, callee, calls }| {
            let site = site.map(|site| self.locate(builder, site));
            (position, CallArc { site, callee: entries[&callee], calls })
        };
        calls.into_iter().map(arc).collect()
    }
}

//! Turns gmon files into one profile.

mod ledger;
mod namer;

use anyhow::{Context, Result};
use arcprof_profile::*;

use crate::callers::Callers;
use crate::format::{Block, Dialect};
use crate::program::{Code, Program};
use crate::totals::{ArcKey, BucketShare, Totals};
use crate::{Files, Programs};
use ledger::Ledger;
pub use ledger::Sampling;
pub use namer::Detail;
use namer::{BATCH, Namer};

/// A profile, and what gprof shows beyond it.
pub struct Import {
    pub profile: Profile,
    /// The programs that were given and then those that were found, with their basic-block counts.
    pub programs: Vec<(Program, Vec<Block>)>,
    pub dialect: Dialect,
    /// `None` if no file has a histogram.
    pub sampling: Option<Sampling>,
}

pub fn import(files: Files, mut programs: Programs, detail: Detail) -> Result<Import> {
    programs.discover(files.paths, files.search);
    let (ledger, all_totals) = add_up(files, &programs)?;

    let mut builder = ProfileBuilder::default();
    let metric = builder.metric(ledger.metric());
    let thread = builder.thread(Thread::default());
    let mut importer =
        Importer { builder, metric, thread, detail, shared_samples: 0, arcs: Vec::new() };
    let import = |(program, totals): (Program, Option<Totals>)| match totals {
        Some(totals) => importer.add_module(program, totals),
        None => (program, Vec::new()),
    };
    let programs = programs.all.into_iter().zip(all_totals).map(import).collect();

    let mut profile = importer.builder.finish();
    if detail != Detail::Lines {
        profile.arcs = importer.arcs;
    }
    let sampled = profile.total_of(metric);
    if importer.shared_samples > sampled.samples / 50 {
        profile.run.warn(Caveat::SharedBuckets {
            shared: importer.shared_samples,
            samples: sampled.samples,
        });
    }
    ledger.describe(&mut profile.run, sampled);
    let dialect = ledger.dialect.context("there are no gmon files")?;
    Ok(Import { profile, programs, dialect, sampling: ledger.sampling() })
}

type Sum = (Ledger, Vec<Option<Totals>>);

fn add_up(files: Files, programs: &Programs) -> Result<Sum> {
    let matcher = programs.matcher();
    files.fold(
        || (Ledger::default(), matcher.codes.iter().map(|_| None).collect()),
        |(ledger, all_totals): &mut Sum, path, file| {
            let placement = matcher.place(path, &file)?;
            let code = matcher.codes[placement.program];
            all_totals[placement.program].get_or_insert_default().add(&file, placement.shift, code);
            ledger.join(Ledger::of(path, &file, placement, code)?)
        },
        |(ledger, all_totals), (other_ledger, others)| {
            for (totals, other) in all_totals.iter_mut().zip(others) {
                match (totals, other) {
                    (Some(totals), Some(other)) => totals.join(other),
                    (totals, other) => *totals = totals.take().or(other),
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
    detail: Detail,
    /// The samples in buckets that several functions share.
    shared_samples: u64,
    /// Those of a profile for gprof, which adds up repeated arcs itself.
    arcs: Vec<CallArc>,
}

/// An arc with its call site.
struct Calls {
    site: Option<u64>,
    callee: u64,
    calls: u64,
}

impl Importer {
    fn add_module(&mut self, mut program: Program, mut totals: Totals) -> (Program, Vec<Block>) {
        let blocks =
            totals.blocks.iter().map(|(&address, &count)| Block { address, count }).collect();
        let calls = self.calls(program.code(), totals.take_arcs());
        let samples = self.samples(program.code(), totals);

        let (builder, is_known) = (&mut self.builder, program.code().is_known());
        // A module without a span of code would be taken to hold file offsets.
        if !is_known {
            let called = calls.iter().map(|calls| calls.callee);
            let met = samples.iter().map(|(address, _)| *address).chain(called);
            program.symbols.module.text = Module::span_of(met);
        }
        let unused = program.symbols.debug.take_if(|_| self.detail != Detail::Lines);
        let mut namer = Namer::new(program.symbols, is_known, self.detail, builder);
        if self.detail == Detail::Functions {
            let sampled = samples.iter().map(|(address, _)| *address);
            namer.locate_entries(builder, sampled.chain(calls.iter().map(|calls| calls.callee)));
        }
        for (address, amount) in samples {
            let location = namer.locate(builder, address);
            let stack = builder.stack(None, location);
            builder.add_sample(Sample {
                metric: self.metric,
                thread: self.thread,
                stack,
                labels: None,
                amount,
            });
        }
        if self.detail != Detail::Functions {
            namer.locate_entries(builder, calls.iter().map(|calls| calls.callee));
        }
        self.arcs.reserve(if self.detail == Detail::Lines { 0 } else { calls.len() });
        for batch in calls.chunks(BATCH) {
            namer.prefetch(batch.iter().flat_map(|calls| [calls.site.unwrap_or(0), calls.callee]));
            for &Calls { site, callee, calls } in batch {
                let site = site.map(|site| namer.locate(builder, site));
                let arc = CallArc {
                    site,
                    callee: namer.locate_entry(builder, callee),
                    labels: None,
                    calls,
                };
                match self.detail {
                    Detail::Lines => builder.add_arc(arc),
                    _ => self.arcs.push(arc),
                }
            }
        }

        let mut symbols = namer.into_symbols();
        symbols.debug = symbols.debug.take().or(unused);
        (Program { symbols, ..program }, blocks)
    }

    fn samples(&mut self, code: Code, totals: Totals) -> Vec<(u64, Amount)> {
        let mut all = Vec::new();
        for places in totals.buckets() {
            let function =
                |place: &BucketShare| code.table.position_of(ModuleAddress(place.address));
            if places[1..].iter().any(|place| function(place) != function(&places[0])) {
                let samples = places.iter().map(|place| place.amount).sum::<Amount>().samples;
                self.shared_samples = self.shared_samples.saturating_add(samples);
            }
            let hit = places.iter().filter(|place| place.amount.samples > 0);
            all.extend(hit.map(|place| (place.address, place.amount)));
        }
        all.sort_unstable_by_key(|(address, _)| *address);
        all
    }

    fn calls(&mut self, code: Code, mut arcs: Vec<(ArcKey, u64)>) -> Vec<Calls> {
        if self.detail == Detail::Lines {
            arcs.sort_unstable_by_key(|(arc, _)| *arc);
        }
        let callers = Callers::new(code, &arcs);
        let (mut elsewhere, mut ambiguous) = (0u64, 0u64);
        let mut calls = Vec::with_capacity(arcs.len());
        for (position, &(arc, count)) in arcs.iter().enumerate() {
            if position % BATCH == 0 {
                let batch = arcs[position..].iter().take(BATCH);
                batch.for_each(|(arc, _)| _ = code.table.prefetch(arc.caller));
            }
            if code.is_known() && !code.holds(arc.callee) {
                elsewhere = elsewhere.saturating_add(count);
                continue;
            }
            if self.detail == Detail::Functions
                && let site @ Some(_) = callers.in_sole_caller(arc)
            {
                calls.push(Calls { site, callee: arc.callee, calls: count });
                continue;
            }
            callers.sites(arc, count, |site| {
                ambiguous =
                    ambiguous.saturating_add(if site.is_ambiguous { site.calls } else { 0 });
                calls.push(Calls { site: site.address, callee: arc.callee, calls: site.calls });
            });
        }
        let (run, name) = (self.builder.run(), code.module.name());
        if elsewhere > 0 {
            run.warn(Caveat::UnknownCallees { module: name.to_string(), calls: elsewhere });
        }
        if ambiguous > 0 {
            run.warn(Caveat::RoundedCallers { module: name.to_string(), calls: ambiguous });
        }
        if !code.is_known() {
            run.warn(Caveat::NoNames {
                paths: vec![name.into()],
                reason: "no binary was found, so addresses stand for functions; name it with -x"
                    .into(),
            });
        }
        calls
    }
}

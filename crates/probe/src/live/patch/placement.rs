//! Tells the patcher which sites a file has, and keeps what has become of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use arcprof_instrument::fetch::{Fetch, Waits, Word};
use arcprof_instrument::ring::Hook;
use arcprof_instrument::{Patch, Plan, Probe, Probing, Timing};
use arcprof_isa::native::instruction::BREAKPOINT;
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;
use arcprof_patcher::{Probes, has_steady_ticks};
use arcprof_profile::Caveat;
use arcprof_profile::text::counted;
use arcprof_symbols::Binary;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::fetching::Fetcher;
use super::registers::{FIRST_FRAME_REGISTER, GENERAL, PC, RESULT_HALVES, SP};
use crate::arch::Arch;
use crate::live::catalog::Catalog;
use crate::live::options::{Form, Options, Target, Warn};
use crate::live::sites::{Action, LiveSite};
use crate::value::expr::Expr;

/// An action, and what its hooks record.
pub struct Hooked {
    pub action: Action,
    pub first: Fetch,
    pub at_return: Fetch,
}

/// It is shared with the patcher's threads. Neither lock is taken while the other is held, but for
/// `state` under `catalog`.
pub struct Placement {
    pub catalog: Mutex<Catalog>,
    state: Mutex<State>,
    warn: Warn,
    has_tracer: bool,
    is_attached: bool,
    stacks: bool,
    slower_than_ns: Option<u64>,
}

#[derive(Default)]
struct State {
    /// By the number of the action.
    hooked: FxHashMap<u32, Arc<Hooked>>,
    refused: BTreeMap<u32, (Action, &'static str)>,
    /// By image, a patch by which a process shows that it has them all.
    witnesses: FxHashMap<usize, Option<Patch>>,
    /// Whether any return has values that the recorder must read.
    returns_read_memory: bool,
    unpatched: BTreeSet<(String, String)>,
    /// Those of them that no tracer can have either.
    unserved: BTreeSet<(String, String)>,
    latest_cause: Option<String>,
    has_started: bool,
    failure: Option<Error>,
}

pub fn check_clock() -> Result<()> {
    ensure!(has_steady_ticks(), "this processor's time stamp counter changes its rate");
    Ok(())
}

/// What is recorded wherever a call may return after a tail call: all registers that hold results.
pub fn at_return_site(waits: Waits) -> Fetch {
    let vectors = RESULT_HALVES.map(|(number, is_upper)| Word::Vector { number, is_upper });
    let registers = GENERAL.filter(|&number| number != SP).map(Word::Register);
    Fetch {
        words: [Word::Here].into_iter().chain(registers).chain(vectors).collect(),
        reads: Vec::new(),
        waits,
    }
}

impl Placement {
    pub fn new(options: &Options, warn: Warn) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::new(options, warn.clone())?.into(),
            state: Mutex::default(),
            warn,
            has_tracer: options.form != Form::Recorded,
            is_attached: matches!(options.target, Target::Processes(_)),
            stacks: options.stacks,
            slower_than_ns: options.choice.slower_than_ns,
        })
    }

    pub fn hooked(&self, number: u32) -> Option<Arc<Hooked>> {
        self.state.lock().hooked.get(&number).cloned()
    }

    /// The numbers of all that are hooked are below this.
    pub fn numbers(&self) -> u32 {
        self.state.lock().hooked.keys().max().map_or(0, |last| last + 1)
    }

    /// Whether the action has a patch wherever its file has any.
    pub fn is_placed(&self, number: usize) -> bool {
        let state = self.state.lock();
        state.hooked.contains_key(&(number as u32)) && !state.refused.contains_key(&(number as u32))
    }

    pub fn probed_sites(&self) -> Vec<Arc<LiveSite>> {
        let catalog = self.catalog.lock();
        let placed =
            catalog.actions.iter().enumerate().filter(|&(number, _)| self.is_placed(number));
        placed.filter_map(|(_, action)| action.site().cloned()).collect()
    }

    /// Whether a process has the patches of the image that it has loaded with this bias.
    pub fn is_patched(&self, image: usize, bias: u64, memory: &Memory) -> bool {
        let Some(Some(witness)) = self.state.lock().witnesses.get(&image).copied() else {
            return false;
        };
        let bytes = &mut [0; 15][..witness.old().len()];
        let found = memory.read(witness.address.wrapping_add(bias), bytes);
        let mut units = found.chunks(BREAKPOINT.len()).zip(witness.old().chunks(BREAKPOINT.len()));
        units.any(|(found, old)| found != old && found != BREAKPOINT)
    }

    /// Why a process or a module last went without patches.
    pub fn latest_cause(&self) -> Option<String> {
        self.state.lock().latest_cause.clone()
    }

    /// The command is about to run its own code. It is killed if a specification will have no site.
    pub fn start(&self, tid: u32) {
        if !self.has_started() {
            let failure = self.catalog.lock().failure(false);
            let mut state = self.state.lock();
            state.has_started = failure.is_none();
            state.failure = failure.inspect(|_| Tracee(tid).send(libc::SIGKILL));
        }
    }

    pub fn has_started(&self) -> bool {
        let is_past_start = self.is_attached || self.state.lock().has_started;
        is_past_start || self.catalog.lock().is_complete()
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.state.lock().failure.take()
    }

    /// For `probe`: what was neither patched nor traced.
    pub fn unserved(&self) -> Vec<String> {
        let unserved = self.state.lock().unserved.clone();
        unserved.into_iter().map(|(what, cause)| format!("{what} is not probed: {cause}")).collect()
    }

    /// For a recording.
    pub fn caveats(&self) -> Vec<Caveat> {
        let state = self.state.lock();
        let sites =
            refusals(state.refused.values()).into_iter().map(|(what, cause)| (what, cause.into()));
        sites
            .chain(state.unpatched.clone())
            .map(|(what, cause)| Caveat::NotProbed { what, cause })
            .collect()
    }

    fn probe(&self, number: u32, action: &Action, binary: &Binary) -> Result<Probe, &'static str> {
        (number < Hook::MOST_PROBES).then_some(()).ok_or("there are too many sites")?;
        let address = action.address();
        let mut first = Fetcher::new(address, false);
        let (mut timing, mut semaphore) = (None, None);
        match action {
            Action::Start { .. } => first.waits = Waits::Always,
            Action::Note(notes) => {
                notes.values.iter().chain([&Expr::Register(SP)]).for_each(|it| first.add_word(it))
            }
            Action::Site(live) => {
                semaphore = live.site.semaphore;
                let is_mapped_in_time =
                    semaphore.is_none() || self.is_attached || binary.is_program();
                is_mapped_in_time
                    .then_some(())
                    .ok_or("its semaphore is mapped only after its code")?;
                timing = self.fetch_site(live, &mut first)?;
            }
        }
        Ok(Probe { number, address, fetch: first.finish()?, timing, semaphore })
    }

    fn fetch_site<'a>(
        &self,
        live: &'a LiveSite,
        first: &mut Fetcher<'a>,
    ) -> Result<Option<Timing>, &'static str> {
        live.site.shapes(false).for_each(|shape| first.add_shape(shape));
        let Some(returning) = &live.site.returning else {
            if self.stacks && self.slower_than_ns.is_none() {
                first.add_registers();
                first.waits = Waits::Always;
            }
            return Ok(None);
        };
        let mut last = Fetcher::new(live.site.address, true);
        live.site.shapes(true).for_each(|shape| last.add_shape(shape));
        if self.stacks {
            last.add_registers();
            last.waits = if self.slower_than_ns.is_some() { Waits::IfSlow } else { Waits::Always };
        }
        if live.has_moving_frame {
            let bounds = [0, 8].map(|offset| {
                Expr::Register(Arch::NATIVE.goroutine_register()).plus(offset).load(8)
            });
            bounds.iter().for_each(|bound| {
                [&mut *first, &mut last].into_iter().for_each(|it| it.add_word(bound))
            });
        }
        let at_return = last.finish()?;
        // The return may be seen in another module, which knows nothing of this one's place.
        if at_return.words.contains(&Word::Address(live.site.address)) {
            first.add_word(&Expr::Address(live.site.address));
        }
        let frame = match returning.frame.split_offset() {
            (&Expr::Register(register @ FIRST_FRAME_REGISTER..PC), offset) => {
                i32::try_from(offset).ok().map(|it| (register, it))
            }
            _ => None,
        };
        let frame =
            frame.ok_or("the address of its frame takes more than a register to compute")?;
        Ok(Some(Timing { entry: returning.entry, frame, at_return }))
    }
}

impl Probes for Placement {
    fn wanted_in(&self, binary: &Arc<Binary>) -> Probing {
        let (mut catalog, mut probing) = (self.catalog.lock(), Probing::default());
        probing.tolerates_gaps = !self.has_tracer;
        let Some(image) = catalog.open(binary) else { return probing };
        for index in catalog.images[image].actions.clone() {
            let (number, action) = (index as u32, catalog.actions[index].clone());
            let (probe, mut state) = (self.probe(number, &action, binary), self.state.lock());
            match probe {
                Ok(probe) => {
                    let at_return =
                        probe.timing.as_ref().map(|it| it.at_return.clone()).unwrap_or_default();
                    state.returns_read_memory |=
                        !at_return.reads.is_empty() || at_return.waits != Waits::Never;
                    state.hooked.insert(
                        number,
                        Hooked { action, first: probe.fetch.clone(), at_return }.into(),
                    );
                    probing.probes.push(probe);
                }
                Err(cause) => {
                    probing.breakpoints.extend(self.has_tracer.then(|| action.address()));
                    state.refused.insert(number, (action, cause));
                }
            }
        }
        probing
    }

    fn planned(&self, binary: &Arc<Binary>, plan: &Plan) -> bool {
        let mut catalog = self.catalog.lock();
        let Some(image) = catalog.open(binary) else { return false };
        let (own, mut state) = (catalog.images[image].actions.clone(), self.state.lock());
        let refused = plan
            .refused
            .iter()
            .map(|(&number, &cause)| (number, (catalog.actions[number as usize].clone(), cause)));
        state.refused.extend(refused);
        state.witnesses.insert(image, plan.witness());
        let refused =
            || state.refused.range(own.start as u32..own.end as u32).map(|(_, refusal)| refusal);
        for (what, cause) in refusals(refused()).into_iter().filter(|_| self.has_tracer) {
            (self.warn)(&format!("{what} is probed with ptrace: {cause}"));
        }
        refused().next().is_some()
    }

    fn at_return_site(&self) -> Fetch {
        at_return_site(if self.state.lock().returns_read_memory {
            Waits::Always
        } else {
            Waits::Never
        })
    }

    fn not_patched(&self, what: &str, cause: &str, may_be_traced: bool) {
        let mut state = self.state.lock();
        state.unserved.extend((!may_be_traced).then(|| (what.into(), cause.into())));
        state.latest_cause = Some(cause.into());
        state.unpatched.insert((what.into(), cause.into()));
    }

    fn have_tracer(&self) -> bool {
        self.has_tracer
    }

    fn slow_ns(&self) -> u64 {
        self.slower_than_ns.unwrap_or(0)
    }
}

/// The sites that have the same cause share a line.
fn refusals<'a>(
    refused: impl Iterator<Item = &'a (Action, &'static str)>,
) -> Vec<(String, &'static str)> {
    const LISTED: usize = 5;
    let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (action, cause) in refused {
        action.site().inspect(|live| by_cause.entry(*cause).or_default().push(live.site.title()));
    }
    let line = |(cause, titles): (_, Vec<String>)| {
        titles.iter().for_each(|title| log::debug!("{title:?} has no patch: {cause}"));
        let (listed, rest) =
            (titles[..titles.len().min(LISTED)].join(", "), titles.len().saturating_sub(LISTED));
        match (titles.len(), rest) {
            (1, _) => (listed, cause),
            (_, 0) => (format!("each of {listed}"), cause),
            _ => (format!("each of {listed} and {}", counted(rest as u64, "other site")), cause),
        }
    };
    by_cause.into_iter().map(line).collect()
}

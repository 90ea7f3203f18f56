//! Finds the places for the hooks of probes, and room for them.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::{Flow, FlowKind};
use crate::hooks::Planner;
use crate::native::code::{self, FRAME_AT_ENTRY};
use crate::pieces::{Piece, piece_at};
use crate::probes::*;
use crate::ranges::within;
use crate::ring::Hook;

const AT_STACK_POINTER: (u16, i32) = (FRAME_AT_ENTRY.0, 0);

/// Each function's pieces.
pub type Parts<'a> = FxHashMap<u64, Vec<&'a Piece>>;

pub fn parts_of_timed<'a>(probing: &Probing, pieces: &'a [Piece]) -> Parts<'a> {
    let entries = probing.probes.iter().filter_map(|probe| Some(probe.timing.as_ref()?.entry));
    let mut parts: Parts = entries.map(|entry| (entry, Vec::new())).collect();
    for piece in pieces.iter().filter(|_| !probing.probes.is_empty()) {
        if let Some(own) = piece.function.and_then(|function| parts.get_mut(&function)) {
            own.push(piece);
        }
    }
    parts
}

/// A probe that finds no room gets a breakpoint, which takes room from the others. So planning then
/// starts over, from what `start` makes of those breakpoints. Also gives the refusals, as in a plan.
pub fn place_probes<'a>(
    probing: &'a Probing,
    parts: &Parts,
    start: impl Fn(&[Range<u64>]) -> Planner<'a>,
) -> (Planner<'a>, BTreeMap<u32, &'static str>) {
    /// Each round takes as long as a whole plan, and may do no more than refuse the next probe of a row.
    const MOST_ROUNDS: usize = 32;
    let (mut refused, mut breakpoints, mut round) = (BTreeMap::new(), Vec::new(), 0);
    loop {
        let (mut planner, before) = (start(&breakpoints), refused.len());
        round += 1;
        for probe in &probing.probes {
            let placed = match refused.contains_key(&probe.number) {
                true => continue,
                false if round > MOST_ROUNDS => {
                    Err("too many probes lie side by side in its module")
                }
                false => planner.place(probe, parts, probing.tolerates_gaps),
            };
            if let Err(cause) = placed {
                refused.insert(probe.number, cause);
                breakpoints
                    .extend((!probing.tolerates_gaps).then_some(probe.address..probe.address + 1));
            }
        }
        if refused.len() == before {
            return (planner, refused);
        }
    }
}

impl<'a> Planner<'a> {
    /// An error is why the probe cannot be a patch. What was done for it is then of no use.
    fn place(
        &mut self,
        probe: &'a Probe,
        parts: &Parts,
        tolerates_gaps: bool,
    ) -> Result<(), &'static str> {
        let piece = piece_at(self.pieces, probe.address).ok_or("it is not in a section of code")?;
        let is_entry = piece.function == Some(probe.address) && self.is_function(piece);
        let address = if is_entry { code::hook_address(self.binary, piece) } else { probe.address };
        let address = self.windows.place_of_probe(address)?;
        let has_room = !code::is_signal_return(self.binary, probe.address)
            && ((is_entry && self.windows.displace_entry_plainly(address))
                || self.windows.displace_for_probe(address)
                || (is_entry && self.windows.displace_entry(address)));
        has_room.then_some(()).ok_or("there is no room for a patch there")?;
        let (hook, fetch) = (Hook::Reached(probe.number), Some(&probe.fetch));
        let Some(Timing { entry, frame, at_return }) = &probe.timing else {
            let stage = Stage::Reached;
            self.probes
                .add(address, ProbeHook { stage, hook, fetch, frame: None, notes_start: false });
            return Ok(());
        };
        self.pass_by_in_loops((*entry, &parts[entry]), probe.address, address)
            .then_some(())
            .ok_or("it loops back to its start, where there is no room for a patch")?;
        let notes_start = at_return.waits == crate::fetch::Waits::IfSlow;
        let (stage, frame) = (Stage::Beginning, Some(*frame));
        self.probes.add(address, ProbeHook { stage, hook, fetch, frame, notes_start });
        for exit in self.exits(*entry, &parts[entry])? {
            let (hook, fetch) = match exit.kind {
                FlowKind::Return => (Hook::Returning(probe.number), Some(at_return)),
                _ => (Hook::TailCall, None),
            };
            if self.windows.displace_for_probe(exit.address) {
                let (stage, frame) = (Stage::Leaving, Some(FRAME_AT_ENTRY));
                self.probes
                    .add(exit.address, ProbeHook { stage, hook, fetch, frame, notes_start: false });
            } else if tolerates_gaps {
                log::debug!(
                    "{:?}: no room to see the return at {:#x}",
                    self.binary.path(),
                    exit.address
                );
            } else {
                return Err("there is no room for a patch at one of its returns");
            }
        }
        Ok(())
    }

    /// Whether the function's own jumps to its probe, whose hook is at `hook`, now begin no call.
    fn pass_by_in_loops(&mut self, (entry, own): (u64, &[&Piece]), probe: u64, hook: u64) -> bool {
        let (survey, pieces) = (self.survey, self.pieces);
        let is_own = |from| piece_at(pieces, from).is_some_and(|it| it.function == Some(entry));
        let inner = if hook == probe { &[] } else { survey.branches_to(hook) };
        let mut loops = survey.branches_to(probe).iter().filter(|it| is_own(it.from)).chain(inner);
        let mut switches =
            own.iter().flat_map(|it| within(&survey.found.table_jumps, &it.addresses));
        let may_switch_there =
            survey.table_targets.contains(probe) && switches.any(|&jump| !self.has_frame(jump));
        !may_switch_there
            && loops.all(|&branch| {
                self.hooks.loops.insert(branch.from, hook);
                self.windows.has_body(hook) && self.windows.redirect(branch)
            })
    }

    /// The function's `ret`s, and the jumps by which it may leave.
    fn exits(&self, entry: u64, own: &[&Piece]) -> Result<Vec<Flow>, &'static str> {
        let (mut exits, mut seen) = (Vec::new(), FxHashSet::default());
        let mut pending: Vec<_> =
            own.iter().map(|piece| piece.addresses.start).chain([entry]).collect();
        while let Some(address) = pending.pop() {
            let piece = piece_at(self.pieces, address).filter(|it| seen.insert(it.addresses.start));
            let Some(piece) = piece else { continue };
            if self.survey.is_unreadable(piece) {
                return Err("it has data among its code");
            }
            let mut last = None;
            for instruction in code::flows(self.binary, &piece.addresses) {
                let (at, target) = (instruction.address, instruction.target);
                let is_own = |to| {
                    piece.addresses.contains(&to)
                        || piece_at(self.pieces, to).is_some_and(|it| it.function == Some(entry))
                };
                let leaves = match (instruction.kind, target) {
                    (FlowKind::Return, _) => true,
                    (FlowKind::IndirectJump, _) => {
                        self.survey.found.indirect_jumps.binary_search(&at).is_ok()
                            && !self.has_frame(at)
                    }
                    (FlowKind::Call, _) | (_, None) => false,
                    (_, Some(to)) if is_own(to) => false,
                    // Without its symbol, the unlikely part of a function shows by its frame.
                    (_, Some(to)) if self.has_frame(at) => {
                        pending.push(to);
                        false
                    }
                    _ => true,
                };
                exits.extend(leaves.then_some(instruction));
                last = Some(instruction);
            }
            if last.is_some_and(|it| it.continues() && it.kind != FlowKind::Call) {
                pending.push(piece.addresses.end);
            }
        }
        exits.sort_unstable_by_key(|exit| exit.address);
        Ok(exits)
    }

    /// A direct call stands for all the calls of its callee, so that few plans need to be made.
    pub fn watch_returns(&mut self, probing: &'a Probing) -> Vec<u64> {
        self.windows.only_add();
        let mut sites = Vec::new();
        for &site in &probing.return_sites {
            let before = self.windows.flow_before(site);
            let call = before.filter(|it| it.next == site && it.kind == FlowKind::Call);
            let Some(call) = call else { continue };
            let like = self.survey.found.calls.iter().filter(|it| Some(it.to) == call.target);
            let like = like.map(|it| (it.from, it.from + u64::from(it.length)));
            for (call, site) in [(call.address, site)].into_iter().chain(like) {
                sites.push(site);
                if !(self.windows.displace_for_probe(site) && self.windows.displace_for_probe(call))
                {
                    log::debug!("{:?}: no room to see the return to {site:#x}", self.binary.path());
                    continue;
                }
                let (frame, notes_start) = (Some(AT_STACK_POINTER), false);
                let (stage, hook, fetch) = (Stage::Leaving, Hook::Calling, None);
                self.probes.add(call, ProbeHook { stage, hook, fetch, frame, notes_start });
                let (stage, hook, fetch) =
                    (Stage::Returned, Hook::Returned, Some(&probing.at_return_site));
                self.probes.add(site, ProbeHook { stage, hook, fetch, frame, notes_start });
            }
        }
        sites.extend(&probing.return_sites);
        sites.sort_unstable();
        sites
    }
}

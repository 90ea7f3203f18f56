//! The plans of `record --calls`, probes, `--heap` and `--locks`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arcprof_agent::hook::{HeapMode, Watched};
use arcprof_instrument::arena::PAGE;
use arcprof_instrument::fetch::{Fetch, Word};
use arcprof_instrument::immovable::restartable_code;
use arcprof_instrument::pieces::{Evidence, Piece, check_span, pieces};
use arcprof_instrument::placement::LARGEST_PAGE;
use arcprof_instrument::{Installation, Plan, Probe, Probing, Purpose, Role, Setting, Timing};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};

use super::code::{Instruction, Memory, decode};

/// Each piece from its start, up to what is not code.
#[derive(Default)]
struct Original {
    instructions: BTreeMap<u64, Instruction>,
    /// Where control may come by other ways than a direct branch.
    entries: Vec<u64>,
    /// The calls that end their piece, and so do not return.
    last_calls: BTreeSet<u64>,
}

impl Original {
    fn read(binary: &Binary, pieces: &[Piece]) -> Self {
        let mut all = Self::default();
        for piece in pieces {
            let Range { start: mut at, end } = piece.addresses;
            all.entries.extend((piece.start != Evidence::None).then_some(at));
            let mut is_entry = false;
            while let Some(bytes) = binary.bytes_at(ModuleAddress(at), end.saturating_sub(at)) {
                let it = decode(binary, bytes, at);
                if bytes.is_empty() || it.is_odd {
                    break;
                }
                if !it.is_filler {
                    all.entries.extend(is_entry.then_some(at));
                    is_entry = !it.continues;
                }
                all.entries.extend((it.is_call && it.end < end).then_some(it.end));
                all.last_calls.extend((it.is_call && it.end >= end).then_some(end));
                all.instructions.insert(at, it);
                at = it.end;
            }
        }
        all
    }
}

pub fn check(binary: &Arc<Binary>, [flags, timed, probed, stopped, returned]: [u8; 5]) {
    let has = |bit: u8| flags >> bit & 1 == 1;
    let symbols = ModuleSymbols::without_lines(binary.clone(), None);
    let pieces = if check_span(binary).is_ok() { pieces(binary, &symbols) } else { Vec::new() };
    let original = Original::read(binary, &pieces);

    let functions = pieces.iter().filter(|it| it.function == Some(it.addresses.start));
    let starts = || original.instructions.keys().copied();
    let calls = original.instructions.values().filter(|it| it.is_call);
    let fetch = Fetch { words: vec![Word::Here, Word::Register(0)], ..Fetch::default() };
    let timing = |entry| Timing { entry, frame: (7, 8), at_return: fetch.clone() };
    let sites = every(timed, functions.filter_map(|it| it.function)).map(|it| (it, true));
    let sites = sites.chain(every(probed, starts()).map(|it| (it, false)));
    let probe = |((address, is_timed), number): ((u64, bool), u32)| {
        let timing = is_timed.then(|| timing(address));
        Probe { number, address, fetch: fetch.clone(), timing, semaphore: None }
    };
    let probing = Probing {
        probes: sites.zip(0..).map(probe).collect(),
        breakpoints: every(stopped, starts()).collect(),
        tolerates_gaps: has(0),
        return_sites: every(returned, calls.map(|it| it.end)).collect(),
        at_return_site: fetch.clone(),
    };
    let heap = has(1).then_some(if has(2) { HeapMode::Exact } else { HeapMode::Sampled });
    let purpose = Purpose {
        counts_calls: !has(3),
        is_probed: !probing.probes.is_empty() || !probing.return_sites.is_empty(),
        is_running: has(4),
        watched: Watched { heap, locks: has(5) },
    };

    let plan = Plan::new(binary, &DebugSearch::default(), purpose, &probing);
    if plan.is_empty() {
        return;
    }
    let start = (binary.text().end.0 + (1 << 20)).next_multiple_of(LARGEST_PAGE);
    let setting = Setting { arena: 0, private: 0, agent: 0 };
    let Some(installation) = plan.install(0, start, setting) else { return };
    let refused = probing.probes.iter().filter(|it| plan.refused.contains_key(&it.number));
    let refused = refused.map(|it| it.address).filter(|_| !probing.tolerates_gaps);
    let breakpoints = refused.chain(probing.breakpoints.iter().copied()).map(|it| it..it + 1);
    let untouchable = breakpoints.chain(restartable_code(binary, &pieces));

    let mut memory = patched(binary, &installation, purpose);
    for code in untouchable {
        assert_eq!(memory.written_in(code.clone()), None, "{code:x?} must stay as it is");
    }
    memory.write(start, &installation.code);
    let region = start..start + installation.code.len() as u64;
    let mut targets = original.instructions.values().filter_map(|it| it.target);
    if !targets.any(|target| region.contains(&target)) {
        Walk { plan: &plan, original: &original, memory, region }.follow_all();
    }
}

/// None if `step` is 0.
fn every(step: u8, all: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    all.skip(usize::from(step) / 2).step_by(step.max(1).into()).filter(move |_| step > 0)
}

fn patched<'a>(binary: &'a Binary, installation: &'a Installation, purpose: Purpose) -> Memory<'a> {
    let mut memory = Memory::of(binary, 0);
    assert!(installation.patches.is_sorted_by_key(|patch| (patch.phase, patch.address)));
    for patch in &installation.patches {
        let (first, last) = (patch.address, patch.addresses().end - 1);
        let is_code = [first, last].iter().all(|&it| binary.text().contains(&ModuleAddress(it)));
        assert!(is_code, "{patch:x?} lies outside the code");
        assert_eq!(binary.bytes_at(ModuleAddress(first), patch.length.into()), Some(patch.old()));
        assert!(!purpose.is_running || first / PAGE == last / PAGE, "{patch:x?} is in two pages");
        memory.write(first, patch.new_bytes());
    }
    memory
}

/// Takes every direct way through the patched code and its trampolines.
struct Walk<'a> {
    plan: &'a Plan,
    original: &'a Original,
    memory: Memory<'a>,
    region: Range<u64>,
}

impl Walk<'_> {
    fn follow_all(&self) {
        let mut seen = HashSet::new();
        // Each with whether a patch leads there.
        let mut pending = Vec::from_iter(self.original.entries.iter().map(|&it| (it, false)));
        while let Some((at, is_from_patch)) = pending.pop() {
            if !seen.insert((at, is_from_patch)) {
                continue;
            }
            if self.region.contains(&at) {
                let it = self.in_trampoline(at);
                // The routines are not planned.
                let target = it.target.filter(|_| !it.is_call);
                let next = target.into_iter().chain(it.continues.then_some(it.end));
                pending.extend(next.map(|it| (it, false)));
            } else if let Some((it, is_patched)) = self.in_module(at, is_from_patch) {
                pending.extend(it.target.map(|target| (target, is_patched)));
                let returns = !(it.is_call && self.original.last_calls.contains(&it.end));
                pending.extend((it.continues && returns).then_some((it.end, false)));
            }
        }
    }

    fn in_trampoline(&self, at: u64) -> Instruction {
        let (it, origin) =
            (self.memory.instruction_at(at), self.plan.origin(at - self.region.start));
        let is_copy =
            origin.role == Role::Moved && u64::from(origin.offset) == at - self.region.start;
        assert!(is_copy || !it.traps, "the trampoline of {:#x} has a trap", origin.address);
        if is_copy && it.operand.is_some() {
            assert_eq!(it.operand, self.original.instructions[&origin.address].operand);
        }
        it
    }

    /// With whether it is patched. `None` where no instruction is known.
    fn in_module(&self, at: u64, is_from_patch: bool) -> Option<(Instruction, bool)> {
        let (it, old) = (self.memory.instruction_at(at), self.original.instructions.get(&at));
        if let Some(patch) = self.memory.written_in(at..at.checked_add(1)?) {
            assert_eq!(patch.start, at, "control arrives in the middle of a patch");
            match self.plan.origin_of_hop(at) {
                Some(_) => assert!(is_from_patch, "control falls into the hop at {at:#x}"),
                None => assert!(old.is_some(), "the patch at {at:#x} is in an instruction"),
            }
            assert!(it.target.is_some(), "the patch at {at:#x} is no branch");
            return Some((it, true));
        }
        let Some(patch) = self.memory.written_in(at..old?.end) else { return Some((*old?, false)) };
        // Only the distance of a branch is changed in place.
        let form = |it: &Instruction| (it.end, it.continues, it.is_call, it.target.is_some());
        assert_eq!(form(&it), form(old?), "the instruction at {at:#x} is damaged");
        assert!(patch.end == it.end && it.target.is_some(), "{patch:x?} is no distance");
        Some((it, true))
    }
}

//! All that is to be done to one file, wherever and however often it is loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arcprof_agent::hook::Watched;
use arcprof_agent::memory::CodeHeader;
use arcprof_symbols::table::SymbolTable;
use arcprof_symbols::unwind::UnwindTable;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{Object, ObjectSymbol};

use crate::arena::FIRST_COUNTER;
use crate::assembler::{Assembler, Origin, Role};
use crate::hooks::{Counter, Hooks, Planner};
use crate::immovable::{has_text_relocations, restartable_code};
use crate::intercepts::{InterceptFacts, Intercepts};
use crate::native::assembler::lengthen;
#[cfg(target_arch = "x86_64")]
use crate::native::intercept_planning::Jumps;
use crate::native::patches::patches;
use crate::native::survey::Survey;
use crate::native::syscall_sites::{keep_watched, may_need_hooks};
use crate::native::trampolines::Writer;
use crate::native::windows::Windows;
use crate::patch::{DATA, Patch, Patches};
use crate::pieces::{check_span, piece_at, pieces, v8_builtins};
use crate::placement::{LARGEST_PAGE, reached_part};
use crate::probe_planning::{parts_of_timed, place_probes};
use crate::probes::{ProbeHooks, Probing};
use crate::routines::{self, Setting};

/// Counters are numbered across all files, so that a number alone tells what was counted.
static NEXT_COUNTER: AtomicU32 = AtomicU32::new(FIRST_COUNTER);

/// A stub for each call takes several times the size of the code, and time to make.
const MOST_CODE_WITH_CALL_STUBS: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Purpose {
    /// Otherwise it is only watched for new threads, programs and libraries.
    pub counts_calls: bool,
    /// Whether its process has probes, in whichever module.
    pub is_probed: bool,
    /// Whether its threads have begun to run it.
    pub is_running: bool,
    pub watched: Watched,
}

/// A plan for one address.
pub struct Installation {
    /// The contents of the region, without its header.
    pub code: Vec<u8>,
    /// By phase and address.
    pub patches: Vec<Patch>,
}

#[derive(Default)]
pub struct Plan {
    pub symbols: SymbolTable,
    /// The numbers of `counters`.
    pub numbers: Range<u32>,
    pub counters: Vec<Counter>,
    /// The functions that had no room for a patch.
    pub uncounted: Vec<u64>,
    /// The same for tail calls.
    pub unseen_jumps: Vec<u64>,
    /// Why nothing in it can be patched.
    pub obstacle: Option<&'static str>,
    pub watches_syscalls: bool,
    pub misses_syscalls: bool,
    pub misses_unmapping: bool,
    /// The probes that have no patch, by number, and why.
    pub refused: BTreeMap<u32, &'static str>,
    /// In order: the return addresses that are watched, or have no room for that.
    pub return_sites: Vec<u64>,
    pub intercepts: InterceptFacts,
    /// The offset of the agent's code.
    agent: Option<u32>,
    is_loader: bool,
    /// V8 runs a copy of them, so they are not counted.
    pub has_v8_builtins: bool,
    pub uses_gs: bool,
    uses_extension: bool,
    /// All of the module.
    pub span: Range<u64>,
    /// The part of it that the trampolines must be near.
    pub reached: Range<u64>,
    /// The bytes in padding that lead to trampolines, and the instructions that they stand for.
    pub hops: Vec<(u64, u64)>,
    /// The address that `code` and `patches` are written for.
    base: u64,
    code: Vec<u8>,
    outward: Vec<u32>,
    origins: Vec<Origin>,
    /// With whether they end in a distance to the region.
    patches: Vec<(Patch, bool)>,
    /// The instructions that patches overwrite in the middle, in order, and where their copies are.
    copies: Vec<(u64, Option<u32>)>,
}

impl Plan {
    pub fn new(
        binary: &Arc<Binary>,
        search: &DebugSearch,
        purpose: Purpose,
        probing: &Probing,
    ) -> Self {
        let nothing = Self { span: binary.span(), ..Self::default() };
        let unwind = UnwindTable::new(binary.clone(), DebugSearch::default());
        let intercepts = Intercepts::of(binary, search, purpose.watched);
        if is_only_watched(purpose, probing, &intercepts) && !may_need_hooks(binary, &unwind) {
            return nothing;
        }
        let plan = Self::try_new(binary, search, (purpose, probing, &intercepts), &unwind);
        plan.unwrap_or_else(|obstacle| Self {
            obstacle: Some(obstacle),
            refused: probing.probes.iter().map(|probe| (probe.number, obstacle)).collect(),
            misses_unmapping: true,
            ..nothing
        })
    }

    fn try_new(
        binary: &Arc<Binary>,
        search: &DebugSearch,
        (purpose, probing, intercepts): (Purpose, &Probing, &Intercepts),
        unwind: &UnwindTable,
    ) -> Result<Self, &'static str> {
        check_span(binary)?;
        if has_text_relocations(binary) {
            return Err("its code is changed when it is loaded; build it with -fPIC");
        }
        let needs_names = purpose.counts_calls || !probing.probes.is_empty();
        let symbols = ModuleSymbols::without_lines(binary.clone(), needs_names.then_some(search));
        let mut pieces = pieces(binary, &symbols);
        let builtins = v8_builtins(&symbols, &pieces);
        pieces.retain(|piece| {
            builtins.as_ref().is_none_or(|it| !it.contains(&piece.addresses.start))
        });
        let mut immovable = restartable_code(binary, &pieces);
        immovable.extend(builtins.clone());
        immovable.extend(probing.breakpoints.iter().map(|&address| address..address + 1));
        if is_only_watched(purpose, probing, intercepts) {
            keep_watched(binary, &mut pieces);
        }
        let has_call_stubs = purpose.counts_calls
            && binary.text().end.0 - binary.text().start.0 <= MOST_CODE_WITH_CALL_STUBS;
        let parts = parts_of_timed(probing, &pieces);
        let probed = probing.probes.iter().filter_map(|probe| piece_at(&pieces, probe.address));
        let probed = probed.chain(parts.values().flatten().copied()).map(|it| it.addresses.start);
        #[cfg(target_arch = "x86_64")]
        let jumps = Jumps::new(binary, &pieces, &symbols.table);
        #[cfg(target_arch = "x86_64")]
        let probed = probed.chain(jumps.hooked_pieces(intercepts));
        let lists_calls = has_call_stubs || !probing.return_sites.is_empty();
        let survey = Survey::of(binary, unwind, &pieces, probed.collect(), lists_calls);

        let (mut planner, refused) = place_probes(probing, &parts, |breakpoints| {
            let immovable = [&immovable[..], breakpoints].concat();
            let mut planner = Planner {
                binary,
                pieces: &pieces,
                survey: &survey,
                unwind,
                is_loader: imports_nothing(binary),
                windows: Windows::new(binary, &pieces, &survey, immovable, purpose.is_running),
                hooks: Hooks::default(),
                probes: ProbeHooks::default(),
            };
            if purpose.counts_calls {
                planner.count_entries();
            }
            planner.watch_syscalls(purpose.is_probed);
            #[cfg(target_arch = "x86_64")]
            planner.intercept(intercepts, &jumps);
            planner
        });
        if purpose.counts_calls {
            planner.count_tail_calls();
        }
        if has_call_stubs {
            planner.count_direct_calls();
        }
        let return_sites = planner.watch_returns(probing);
        let mut plan = Self::written(planner, purpose.is_probed)?;
        let placed = probing.probes.iter().filter(|probe| !refused.contains_key(&probe.number));
        for semaphore in BTreeSet::from_iter(placed.filter_map(|probe| probe.semaphore)) {
            plan.patches.push((Patch::new(binary, semaphore, DATA, &1u16.to_le_bytes()), false));
        }
        let has_v8_builtins = builtins.is_some();
        Ok(Self { symbols: symbols.table, refused, return_sites, has_v8_builtins, ..plan })
    }

    /// Writes the trampolines and the patches for what has been decided.
    fn written(planner: Planner, is_probed: bool) -> Result<Self, &'static str> {
        let Planner { binary, survey, is_loader, .. } = planner;
        let count = planner.hooks.counters.len() as u32;
        let first = NEXT_COUNTER.fetch_add(count, Ordering::Relaxed);
        let writer = Writer::write(&planner, first, is_probed);
        let Patches { mut list, hops, copies } = patches(binary, &planner.windows, &writer)
            .filter(|_| !writer.assembler.is_out_of_reach)
            .ok_or("it is too large for a jump to cross")?;
        list.sort_unstable_by_key(|(patch, _)| (patch.phase, patch.address));
        #[cfg(target_arch = "x86_64")]
        let agent = writer.intercepts.agent;
        let Assembler { base, code, outward, origins, .. } = writer.assembler;
        let hooks = planner.hooks;
        Ok(Self {
            numbers: first..first + count,
            counters: hooks.counters,
            uncounted: hooks.uncounted,
            unseen_jumps: hooks.unseen_jumps,
            watches_syscalls: !hooks.syscalls.is_empty(),
            misses_syscalls: hooks.misses_syscalls,
            misses_unmapping: hooks.misses_unmapping,
            intercepts: hooks.intercepts.facts,
            #[cfg(target_arch = "x86_64")]
            agent,
            is_loader,
            uses_gs: survey.takes_our_register(),
            uses_extension: survey.uses_extension(),
            span: binary.span(),
            reached: reached_part(binary),
            hops,
            base,
            code,
            outward,
            origins,
            patches: list,
            copies,
            ..Self::default()
        })
    }

    pub fn is_empty(&self) -> bool {
        self.patches.is_empty()
    }

    /// One that is long enough to tell whether the plan has been carried out.
    pub fn witness(&self) -> Option<Patch> {
        self.patches.iter().map(|&(patch, _)| patch).find(|patch| patch.length >= 4)
    }

    /// Of its trampolines and the list of its patches.
    pub fn region_size(&self) -> u64 {
        ((self.code.len() + self.patches.len() * Patch::STORED_SIZE) as u64)
            .next_multiple_of(LARGEST_PAGE)
    }

    /// With `bias` added to the module's addresses, and the trampolines at `region`. `None` if they
    /// are too far apart.
    pub fn install(&self, bias: u64, region: u64, setting: Setting) -> Option<Installation> {
        let shift = region.wrapping_sub(self.base.wrapping_add(bias)) as i64;
        let shifted = |field: &mut [u8], by: i64| lengthen(field.first_chunk_mut()?, by);
        let mut code = self.code.clone();
        let words = setting.words(self.uses_extension, self.is_loader).map(u64::to_le_bytes);
        code[routines::START as usize..][..size_of_val(&words)]
            .copy_from_slice(words.as_flattened());
        if let Some(field) =
            self.agent.map(|at| at as usize + std::mem::offset_of!(CodeHeader, process))
        {
            code[field..][..8].copy_from_slice(&setting.agent.to_le_bytes());
        }
        self.outward.iter().try_for_each(|&field| shifted(&mut code[field as usize..], -shift))?;
        let patches = self.patches.iter().map(|&(mut patch, leads_to_region)| {
            if leads_to_region {
                shifted(&mut patch.new[usize::from(patch.length) - 4..], shift)?;
            }
            patch.address = patch.address.wrapping_add(bias);
            Some(patch)
        });
        Some(Installation { code, patches: patches.collect::<Option<_>>()? })
    }

    /// What the code at this offset in the region stands for.
    pub fn origin(&self, offset: u64) -> Origin {
        let next = self.origins.partition_point(|origin| u64::from(origin.offset) <= offset);
        let unknown = Origin { offset: 0, role: Role::CountingAside, address: self.base };
        next.checked_sub(1).map_or(unknown, |index| self.origins[index])
    }

    pub fn origin_of_hop(&self, address: u64) -> Option<u64> {
        Some(self.hops[self.hops.binary_search_by_key(&address, |&(hop, _)| hop).ok()?].1)
    }

    /// Whether a thread that stands at `address` is in the middle of a window. If so, it may go on at
    /// the given offset in the region, or else must run a little further before the patch is made.
    pub fn copy_of(&self, address: u64) -> Option<Option<u32>> {
        let index = self.copies.binary_search_by_key(&address, |&(address, _)| address).ok()?;
        Some(self.copies[index].1)
    }
}

/// Whether only its system calls matter.
fn is_only_watched(purpose: Purpose, probing: &Probing, intercepts: &Intercepts) -> bool {
    let has_probes = !probing.probes.is_empty() || !probing.return_sites.is_empty();
    !purpose.counts_calls && !has_probes && intercepts.is_empty()
}

/// True of the dynamic loader, and of static programs, which may hold one.
fn imports_nothing(binary: &Binary) -> bool {
    let needs_definition = |symbol: object::Symbol| {
        symbol.is_undefined()
            && !symbol.is_weak()
            && symbol.name().is_ok_and(|name| !name.is_empty())
    };
    !binary.has_interpreter()
        && !binary.with_object(|it| it.dynamic_symbols().any(needs_definition))
}

//! Finds room for a module's copy, which must lie within a branch's reach of the original.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use arcprof_instrument::placement::{LARGEST_PAGE, places_between};
use arcprof_isa::aarch64::instruction::{Instruction as Operation, words};
use arcprof_linux::procfs::Region;
use arcprof_symbols::Binary;
use arcprof_tracer::LoadedModule;
use rustc_hash::FxHashSet;

use super::decoding::{Reader, direct_target, instructions};
use super::entry_branches::STUB_SIZE;
use super::exclusive::MOST_PATHS;
use super::layout::table_size;
use super::routines;
use crate::blocks::install::{Installed, Installer, Prepared};
use crate::blocks::translation::{Patch, Translation};
use crate::code_map::CodeMap;
use crate::scope::{Selection, joined};

/// What is left to the `brk` heap in any case. `malloc` goes on with `mmap` where it ends.
const LEAST_HEAP: u64 = 16 << 20;
const MOST_STACK: u64 = 8 << 30;
const STACK_GUARD: u64 = 1 << 20;

/// The code to copy: whole functions, so that a range does not cut an exclusive sequence in two.
pub fn roomy_map(scope: &Rc<Selection>) -> CodeMap {
    let edges = scope.ranges.iter().flat_map(|range| [range.start, range.end - 1]);
    CodeMap::new(Rc::new(scope.widened(&edges.collect::<Vec<_>>(), (0, 1))))
}

/// What a copy takes, with room for the blocks that only running reveals.
struct Needs {
    counters: u32,
    /// Without the stubs.
    bytes: u64,
    stub_bytes: u64,
    /// The original code, and all that it branches to.
    span: Range<u64>,
}

impl Needs {
    fn of(map: &CodeMap, leaders: u64, data_bytes: u64) -> Self {
        const BLOCK_BYTES: u64 = 100;
        const RELATIVE_BYTES: u64 = 24;
        let spare = (data_bytes / 4 + 256).min(1 << 15);
        let (mut blocks, mut span) = (leaders + spare, map.span.clone());
        let (mut bytes, mut stub_bytes) = (spare * BLOCK_BYTES, 0);
        for code in map.code() {
            let contents = &map.contents[(code.start - map.span.start) as usize..];
            for instruction in
                Reader::new(&contents[..(code.end - code.start) as usize], code.start)
            {
                match instruction.operation {
                    Operation::LoadExclusive => blocks += MOST_PATHS as u64,
                    Operation::Address { .. } | Operation::LoadLiteral { .. } => {
                        bytes += RELATIVE_BYTES
                    }
                    _ => {}
                }
                if let Some(target) = direct_target(&instruction) {
                    span = span.start.min(target)..span.end.max(target);
                }
                (bytes, stub_bytes) = (bytes + 4, stub_bytes + STUB_SIZE);
            }
        }
        bytes += table_size(map) + routines::SIZE as u64 + blocks * BLOCK_BYTES;
        Self { counters: blocks as u32, bytes, stub_bytes, span }
    }
}

impl Translation {
    /// As for a process that has nothing else in the way.
    pub fn rehearse(map: CodeMap, scope: Rc<Selection>, bias: u64) -> Result<(Self, Vec<Patch>)> {
        let leaders = map.leaders();
        let needs = Needs::of(&map, leaders.len() as u64, map.data_bytes());
        let start = (map.span.end + bias).next_multiple_of(LARGEST_PAGE);
        let arena = start..start + needs.bytes + needs.stub_bytes;
        let mut translation = Self::new(map, scope, bias, arena, 0..needs.counters, None);
        let patches = translation.begin(&leaders, true)?;
        Ok((translation, patches))
    }
}

impl Installer<'_> {
    /// Maps room for a translation of `map`, and gives what to write.
    pub fn copy(
        &self,
        module: &Rc<LoadedModule>,
        map: CodeMap,
        scope: Rc<Selection>,
        hook: Option<u64>,
        data_bytes: u64,
    ) -> Result<Prepared> {
        let leaders = map.leaders();
        let needs = Needs::of(&map, leaders.len() as u64, data_bytes);
        let counters = self.free_counters(needs.counters)?;
        let taken = self.taken_addresses(module)?;
        let [whole, reached] = [module.binary.span(), needs.span]
            .map(|it| it.start.wrapping_add(module.bias)..it.end.wrapping_add(module.bias));
        let place = |size: u64| {
            let size = size.next_multiple_of(LARGEST_PAGE);
            places_between(&taken, (&whole, &reached), size)
                .first()
                .map(|&start| start..start + size)
        };
        let roomy = place(needs.bytes + needs.stub_bytes);
        let with_stubs = roomy.is_some();
        // The need is an upper bound, of which most code takes about three quarters.
        let tight = || (10..=16).rev().find_map(|sixteenths| place(needs.bytes / 16 * sixteenths));
        let no_room = || {
            format!(
                "there is no room within 128 MB of {} for a copy of its code; choose a smaller scope with --function, check `ulimit -v`, or add --single-step",
                module.binary.path().display()
            )
        };
        let arena = roomy.or_else(tight).with_context(no_room)?;
        ensure!(self.injector.map_code(self.tracee, &arena)?, no_room());
        if !with_stubs {
            log::debug!("{} has no room for stubs, and gets traps", module.binary.path().display());
        }

        let mut translation =
            Translation::new(map, scope, module.bias, arena.clone(), counters, hook);
        translation.layout.directory = self.finder.directory;
        if is_guarded(&module.binary) {
            translation.layout.is_guarded = true;
            translation.layout.targets_of_others = targets_of_others(&translation.map);
        }
        let patches = translation.begin(&leaders, with_stubs).or_else(|cause| {
            log::debug!("the copy does not fit at {arena:x?}: {cause}");
            self.injector.unmap(self.tracee, &arena)?;
            anyhow::bail!(no_room())
        })?;
        let (module, translation) = (module.clone(), Rc::new(translation));
        Ok((Installed { module, translation, shadow: None, additions: Vec::new() }, patches))
    }

    /// The mappings in order, with the room that the stack and the heap may grow into.
    fn taken_addresses(&self, module: &LoadedModule) -> Result<Vec<Range<u64>>> {
        let mut taken = Vec::new();
        for Region { addresses, path, .. } in Region::with_permission(self.tracee.0, "") {
            let growth =
                if path.as_os_str() == "[stack]" { self.stack_limit() + STACK_GUARD } else { 0 };
            taken.push(addresses.start.saturating_sub(growth)..addresses.end);
        }
        if module.binary.is_program() {
            let heap = self.injector.call(self.tracee, libc::SYS_brk, &[0])?;
            taken.extend(heap.map(|heap| heap..heap + LEAST_HEAP));
        }
        Ok(joined(taken))
    }

    fn stack_limit(&self) -> u64 {
        let mut limit = libc::rlimit { rlim_cur: MOST_STACK, rlim_max: 0 };
        // SAFETY: it sets nothing, and writes only to `limit`, which outlives the call.
        unsafe {
            libc::prlimit(self.tracee.0 as _, libc::RLIMIT_STACK, std::ptr::null(), &mut limit)
        };
        limit.rlim_cur.min(MOST_STACK)
    }
}

/// Whether the processor has branch target identification, and the file asks for it.
fn is_guarded(binary: &Binary) -> bool {
    /// `GNU_PROPERTY_AARCH64_FEATURE_1_AND` and its size.
    const FEATURES: [u32; 2] = [0xc000_0000, 4];
    const BTI: u32 = 1;
    let asks = match binary.section(".note.gnu.property") {
        Some((_, note)) => {
            let words = Vec::from_iter(words(&note));
            words.windows(3).any(|it| it[..2] == FEATURES && it[2] & BTI != 0)
        }
        None => !binary.has_section(".text"),
    };
    asks && std::arch::is_aarch64_feature_detected!("bti")
}

fn targets_of_others(map: &CodeMap) -> FxHashSet<u64> {
    let Selection { binary, pieces, .. } = &*map.selection;
    let others = pieces.iter().filter(|piece| !map.selection.covers(&piece.addresses));
    let code = others.flat_map(|piece| instructions(binary, &piece.addresses));
    let uncopied = code.filter(|instruction| !map.is_code(instruction.ip()));
    uncopied.filter_map(|it| direct_target(&it)).filter(|&target| map.is_code(target)).collect()
}

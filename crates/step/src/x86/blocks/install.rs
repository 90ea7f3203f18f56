//! Puts a module's translation into the program.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use arcprof_profile::Run;
use arcprof_profile::reports::text::counted;
use arcprof_record::procfs::Memory;
use arcprof_record::ptrace::Tracee;
use object::{Object, ObjectSegment};

use super::doors::{Doors, roomy_map, shadow_distances};
use super::inject::Injector;
use super::slots::MOST_COUNTERS;
use super::translation::{Patch, Translation};
use crate::cpu::code_map::{CodeMap, has_text_relocations};
use crate::scope::Selection;
use crate::space::{AddressSpace, Loaded};

const PAGE: u64 = 4096;
/// A little less than a 32-bit distance reaches.
const REACH: u64 = (2 << 30) - (16 << 20);
const ARENA_STRIDE: usize = 32 << 20;

#[derive(Clone)]
pub struct Installed {
    pub module: Loaded,
    /// Shared with forks until one of them adds to it.
    pub translation: Rc<Translation>,
    pub shadow: Option<Range<u64>>,
    stepping_stones: Rc<[u64]>,
    /// What has been written since the installation. A fork may have missed the last of it.
    pub additions: Vec<Patch>,
}

pub struct Installer<'a> {
    pub tracee: Tracee,
    pub injector: Injector,
    pub space: &'a AddressSpace,
    pub others: &'a [Installed],
}

impl Installer<'_> {
    pub fn install(
        &self,
        module: &Loaded,
        selection: Rc<Selection>,
        run: &mut Run,
    ) -> Result<Installed> {
        let name = selection.binary.describe().name().into_owned();
        ensure!(
            !has_text_relocations(&selection.binary),
            "{name} has text relocations, so its code cannot be copied; build it with -fPIC, or add --single-step"
        );
        let map = roomy_map(&selection);
        if let bytes @ 1.. = map.data_bytes() {
            run.warn(format!(
                "{} of the scope in {name} read as data. Any code among them is counted only once \
                 counted code has led to it; --single-step has no such limit.",
                counted(bytes, "byte")
            ));
        }
        let leaders = map.leaders();
        let (counters, size) = Translation::needs(&map, leaders.len());
        let counters = self.free_counters(counters)?;
        let shadow = self.map_shadow(&map, module.bias)?;
        let arena =
            self.map_arena(&map, module.bias, size, shadow.as_ref().map(|(pages, _)| pages))?;

        let mut translation =
            Translation::new(map, selection, module.bias, arena, counters, self.space.hook());
        write(&self.space.memory, &translation.begin(&leaders)?)?;
        let doors = Doors::plan(&translation.map, &leaders, shadow.is_some());
        let patches =
            doors.patches(&translation, shadow.as_ref().map_or(0, |&(_, distance)| distance));
        write(&self.space.memory, &patches.context("the copy of the code is out of reach")?)?;
        Ok(Installed {
            module: module.clone(),
            shadow: shadow.map(|(pages, _)| pages),
            stepping_stones: doors.stepping_stones().into(),
            translation: Rc::new(translation),
            additions: Vec::new(),
        })
    }

    fn free_counters(&self, count: u32) -> Result<Range<u32>> {
        let taken = || self.others.iter().map(|other| &other.translation.counters);
        let is_free = |new: &Range<u32>| {
            new.end <= MOST_COUNTERS
                && taken().all(|old| old.end <= new.start || new.end <= old.start)
        };
        let starts = [0].into_iter().chain(taken().map(|counters| counters.end));
        starts.map(|start| start..start.saturating_add(count)).find(is_free).with_context(|| {
            format!("the scope has more than {MOST_COUNTERS} basic blocks; choose a smaller one")
        })
    }

    fn map_shadow(&self, map: &CodeMap, bias: u64) -> Result<Option<(Range<u64>, i64)>> {
        for distance in shadow_distances() {
            let Some(start) = (map.span.start + bias).checked_add_signed(distance) else {
                continue;
            };
            let end = start + (map.span.end - map.span.start);
            let pages = start / PAGE * PAGE..end.next_multiple_of(PAGE);
            if self.injector.map_code(self.tracee, &pages)? {
                return Ok(Some((pages, distance)));
            }
        }
        Ok(None)
    }

    /// The copy must reach all of the module, and the shadow must reach the copy. It goes far away,
    /// and below if it can, to leave room for the heap and the stack.
    fn map_arena(
        &self,
        map: &CodeMap,
        bias: u64,
        size: u64,
        shadow: Option<&Range<u64>>,
    ) -> Result<Range<u64>> {
        let binary = &map.selection.binary;
        let mut neighbours: Vec<Range<u64>> = binary.with_object(|object| {
            let segments =
                object.segments().map(|segment| (segment.address() + bias, segment.size()));
            segments.map(|(start, size)| start..start.saturating_add(size)).collect()
        });
        neighbours.extend(shadow.cloned());
        let lowest =
            neighbours.iter().map(|near| near.end.saturating_sub(REACH)).max().unwrap_or(0);
        let highest = neighbours
            .iter()
            .map(|near| near.start + REACH)
            .min()
            .unwrap_or(0)
            .saturating_sub(size);
        let starts = (lowest.div_ceil(PAGE).max(1 << 16) * PAGE..highest).step_by(ARENA_STRIDE);
        let (below, above): (Vec<_>, Vec<_>) =
            starts.partition(|&start| start < map.span.start + bias);
        for start in below.into_iter().chain(above.into_iter().rev()) {
            let arena = start..start + size.next_multiple_of(PAGE);
            if self.injector.map_code(self.tracee, &arena)? {
                return Ok(arena);
            }
        }
        bail!(
            "there is no room near {} for a copy of its code; check `ulimit -v`, or add --single-step",
            binary.path().display()
        )
    }
}

impl Installed {
    /// Whether `pc` is in code that we have added.
    pub fn holds(&self, pc: u64) -> bool {
        self.translation.arena.contains(&pc)
            || self.shadow.as_ref().is_some_and(|shadow| shadow.contains(&pc))
            || self.stepping_stones.binary_search(&self.module.place(pc).address).is_ok()
    }

    /// Makes sure that a block starts at this link-time address.
    pub fn prepare(&mut self, address: u64, memory: &Memory) -> Result<()> {
        if self.translation.head(address).is_none() {
            let patches = Rc::make_mut(&mut self.translation).extend(address)?;
            write(memory, &patches)?;
            self.additions.extend(patches);
        }
        Ok(())
    }
}

pub fn write(memory: &Memory, patches: &[Patch]) -> Result<()> {
    Ok(patches.iter().try_for_each(|(address, bytes)| memory.write(*address, bytes))?)
}

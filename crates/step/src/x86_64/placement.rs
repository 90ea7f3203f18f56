//! Finds room for a module's copy, and for its shadow.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use arcprof_instrument::placement::{is_in_reach, places_near};
use arcprof_tracer::LoadedModule;

use super::entry_jumps::{EntryJumps, shadow_distances};
use super::threads::SlotFinder;
use crate::blocks::install::{Installed, Installer, Prepared};
use crate::blocks::translation::{Patch, Translation};
use crate::code_map::CodeMap;
use crate::scope::Selection;

const PAGE: u64 = 4096;

impl SlotFinder {
    /// Whether a translation that was made for another process finds the slots of this one.
    pub fn serves(&self, _: &Translation) -> bool {
        true
    }
}

impl Translation {
    /// All that must be written for it. `shadow` is the distance of that, if there is one.
    fn lay_out(&mut self, leaders: &[u64], shadow: Option<i64>) -> Result<Vec<Patch>> {
        let mut patches = self.begin(leaders)?;
        let jumps = EntryJumps::plan(&self.map, leaders, shadow.is_some());
        let entries = jumps.patches(self, shadow.unwrap_or(0));
        patches.extend(entries.context("the copy of the code is out of reach; add --single-step")?);
        self.layout.islands = jumps.islands();
        Ok(patches)
    }

    /// As for a process that has nothing else in the way.
    pub fn rehearse(map: CodeMap, scope: Rc<Selection>, bias: u64) -> Result<(Self, Vec<Patch>)> {
        let leaders = map.leaders();
        let (counters, size) = Self::needs(&map, leaders.len(), map.data_bytes());
        let start = (map.span.end + bias).next_multiple_of(PAGE);
        let mut translation = Self::new(map, scope, bias, start..start + size, 0..counters, None);
        let patches = translation.lay_out(&leaders, shadow_distances().next())?;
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
        let (counters, size) = Translation::needs(&map, leaders.len(), data_bytes);
        let counters = self.free_counters(counters)?;
        let shadow = self.map_shadow(&map, module.bias)?;
        let arena =
            self.map_arena(&map, module.bias, size, shadow.as_ref().map(|(pages, _)| pages))?;

        let mut translation = Translation::new(map, scope, module.bias, arena, counters, hook);
        let patches =
            translation.lay_out(&leaders, shadow.as_ref().map(|&(_, distance)| distance))?;
        let installed = Installed {
            module: module.clone(),
            shadow: shadow.map(|(pages, _)| pages),
            translation: Rc::new(translation),
            additions: Vec::new(),
        };
        Ok((installed, patches))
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

    /// The copy must reach all of the module, and the shadow must reach the copy.
    fn map_arena(
        &self,
        map: &CodeMap,
        bias: u64,
        size: u64,
        shadow: Option<&Range<u64>>,
    ) -> Result<Range<u64>> {
        let binary = &map.selection.binary;
        let own = binary.span().start + bias..binary.span().end + bias;
        let span = shadow.iter().fold(own, |all, it| all.start.min(it.start)..all.end.max(it.end));
        let taken =
            || self.others.iter().flat_map(|it| it.shadow.iter().chain([&it.translation.arena]));
        let is_free =
            |&start: &u64| taken().all(|old| old.end <= start || start + size <= old.start);
        let after_others =
            taken().map(|pages| pages.end).filter(|&end| is_in_reach(&span, end, size));
        for start in places_near(&span, size).chain(after_others).filter(is_free) {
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

//! Turns a thread's block counters into counts of instructions and calls.

use std::rc::Rc;

use anyhow::Result;
use arcprof_tracer::{AddressSpace, LoadedModule};

use super::install::Installed;
use super::slots::{
    CountedArc, EXIT_COUNT, EXITS, INSIDE_BLOCK_SITE, LOST_CALLS, Pool, counter_offset,
};
use super::translation::{Point, Stage};
use super::{BlockCounter, Thread};
use crate::catalog::FileAddress;
use crate::counter::{Context, gap_at};
use crate::cpu::CACHE_KEYS;

impl Thread {
    /// Notes that the thread leaves its block at `point`, so that the rest was counted in vain.
    pub(super) fn leave_block(
        &mut self,
        installed: &Installed,
        point: Point,
        context: &mut Context,
    ) {
        if matches!(point.stage, Stage::Counted | Stage::Borrowed) {
            self.correct(installed, point, -1);
        }
        let Installed { module, translation, .. } = installed;
        for &address in translation.layout.uncounted_before(point) {
            if translation.scope.contains(address) {
                let place = FileAddress { file: context.catalog.file_of(module), address };
                context.tally.add_instruction(self.index, place, 1);
            }
        }
    }

    /// Notes that the rest of a block, from `point` on, ran more often than its counter says.
    pub(super) fn correct(&mut self, installed: &Installed, point: Point, times: i64) {
        let (counter, rest) = installed.translation.rest_of_block(point);
        let corrections = self.corrections.entry(counter).or_default();
        rest.for_each(|address| *corrections.entry(address).or_default() += times);
    }

    /// Comes before `collect_blocks`, since an arc may stand for entries into the middle of a block.
    fn collect_arc(
        &mut self,
        arc: &CountedArc,
        all: &[Installed],
        space: &AddressSpace,
        gone: &[Rc<LoadedModule>],
        Context { catalog, tally, .. }: &mut Context,
    ) {
        for installed in all {
            let Installed { module, translation, .. } = installed;
            let Some((point, _)) = translation.point_before(arc.callee) else { continue };
            if arc.site as i64 == INSIDE_BLOCK_SITE {
                self.correct(installed, point, arc.calls as i64);
            } else {
                let callee = FileAddress {
                    file: catalog.file_of(module),
                    address: translation.original(point),
                };
                tally.add_calls(catalog.site_before(space, gone, arc.site), callee, arc.calls);
            }
        }
    }

    fn collect_blocks(
        &mut self,
        installed: &Installed,
        pool: &Pool,
        Context { catalog, tally, .. }: &mut Context,
    ) -> Result<()> {
        let (translation, file) = (&installed.translation, catalog.file_of(&installed.module));
        let mut counts = block_counts(installed, self, pool)?;
        let first = translation.counters.start;
        let corrected = self.corrections.keys().filter(|it| translation.counters.contains(it));
        counts.extend(corrected.map(|counter| (counter - first, 0)));
        counts.sort_by_key(|&(index, _)| index);
        counts.dedup_by_key(|&mut (index, _)| index);
        for (index, count) in counts {
            let block = &translation.blocks[index as usize];
            let corrections = self.corrections.remove(&(first + index));
            let mut times = 0;
            for address in translation.instructions(block) {
                let correction = corrections.as_ref().and_then(|it| it.get(&address).copied());
                times = count.saturating_add_signed(correction.unwrap_or(0));
                if translation.scope.contains(address) {
                    tally.add_instruction(self.index, FileAddress { file, address }, times);
                }
            }
            if let Some((address, after)) = block.call {
                tally.add_calls(
                    Some(FileAddress { file, address: after - 1 }),
                    FileAddress { file, address },
                    times,
                );
            }
        }
        Ok(())
    }
}

/// The index and count of each block that has run.
fn block_counts(
    installed: &Installed,
    thread: &Thread,
    pool: &Pool,
) -> std::io::Result<Vec<(u32, u64)>> {
    let translation = &installed.translation;
    pool.used_words(
        thread.slot,
        counter_offset(translation.counters.start),
        translation.blocks.len() as u32,
    )
}

impl BlockCounter {
    /// Takes everything from a thread that will not run again.
    pub(super) fn collect_thread(&self, mut thread: Thread, context: &mut Context) -> Result<()> {
        let mut pool = self.pool.borrow_mut();
        for arc in pool.arcs(thread.slot)? {
            thread.collect_arc(&arc, &self.installed, &self.space, &[], context);
        }
        for installed in &self.installed {
            thread.collect_blocks(installed, &pool, context)?;
        }
        let Context { catalog, tally, .. } = context;
        if catalog.selector.is_everything() {
            let exits = pool.used_words(thread.slot, EXITS, EXIT_COUNT)?.into_iter();
            let was_module = |address| self.unloaded.iter().any(|text| text.contains(&address));
            let exits = exits.map(|(_, address)| address).filter(|&address| !was_module(address));
            exits
                .filter_map(|address| gap_at(&self.space, address))
                .for_each(|gap| tally.run.add_gap(gap));
        }
        tally.run.lost_calls += pool.word(thread.slot, LOST_CALLS)?;
        Ok(pool.give_back(thread.slot)?)
    }

    /// Takes from every thread what concerns a module that is gone, before another gets its place.
    pub(super) fn collect_module(
        &mut self,
        module: &Rc<LoadedModule>,
        gone: &[Rc<LoadedModule>],
        context: &mut Context,
    ) -> Result<()> {
        let pool = self.pool.borrow();
        let installed =
            self.installed.iter().find(|installed| Rc::ptr_eq(&installed.module, module));
        if !self.unloaded.contains(&module.text) {
            self.unloaded.push(module.text.clone());
        }
        for thread in self.threads.values_mut() {
            for arc in pool.arcs(thread.slot)? {
                if module.text.contains(&arc.site.wrapping_sub(1))
                    || installed.is_some_and(|it| it.holds(arc.callee))
                {
                    thread.collect_arc(&arc, &self.installed, &self.space, gone, context);
                    pool.clear_arc(thread.slot, &arc)?;
                }
            }
        }
        let Some(installed) = installed else { return Ok(()) };
        for thread in self.threads.values_mut() {
            thread.collect_blocks(installed, &pool, context)?;
            CACHE_KEYS.iter().try_for_each(|keys| pool.clear_part(thread.slot, keys))?;
            pool.clear_counters(thread.slot, &installed.translation.counters)?;
        }
        Ok(())
    }

    pub(super) fn instructions_so_far(&self, thread: &Thread) -> u64 {
        let of_module = |installed: &Installed| -> u64 {
            let counts = block_counts(installed, thread, &self.pool.borrow()).unwrap_or_default();
            let translation = &installed.translation;
            let length = |index: u32| {
                let all = translation.instructions(&translation.blocks[index as usize]);
                all.filter(|&address| translation.scope.contains(address)).count() as u64
            };
            counts.into_iter().map(|(index, count)| count * length(index)).sum()
        };
        self.installed.iter().map(of_module).sum()
    }
}

//! Turns a thread's block counters into counts of instructions and calls.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::install::Installed;
use super::slots::{CountedArc, LOST_CALLS, Pool};
use super::translation::{Point, Stage};
use super::{BlockCounter, Thread};
use crate::catalog::Place;
use crate::space::Loaded;
use crate::tally::Tally;

impl Thread {
    /// Notes that the thread leaves its block at `point`, so that the rest was counted in vain.
    pub(super) fn leave_block(&mut self, installed: &Installed, point: Point) {
        if matches!(point.stage, Stage::Counted | Stage::Borrowed) {
            let translation = &installed.translation;
            let (block, from) = (translation.block_of(point), translation.original(point));
            let counter = translation.counters.start + block as u32;
            let rest =
                translation.instructions(&translation.blocks[block]).filter(|&at| at >= from);
            rest.for_each(|address| *self.skipped.entry((counter, address)).or_default() += 1);
        }
    }

    fn collect_blocks(
        &mut self,
        installed: &Installed,
        pool: &Pool,
        tally: &mut Tally,
    ) -> Result<()> {
        let (translation, file) = (&installed.translation, installed.module.file);
        let counts = block_counts(installed, self, pool)?;
        for ((block, count), counter) in
            translation.blocks.iter().zip(counts).zip(translation.counters.start..)
        {
            if count == 0 {
                continue;
            }
            let mut times = 0;
            for address in translation.instructions(block) {
                times = count.saturating_sub(self.skipped.remove(&(counter, address)).unwrap_or(0));
                if translation.scope.contains(address) {
                    tally.add_instruction(self.index, Place { file, address }, times);
                }
            }
            if let Some((address, after)) = block.call {
                tally.add_calls(
                    Some(Place { file, address: after - 1 }),
                    Place { file, address },
                    times,
                );
            }
        }
        Ok(())
    }
}

/// For each counter and address, how often the block was counted and that instruction did not run.
pub type Skipped = FxHashMap<(u32, u64), u64>;

fn block_counts(installed: &Installed, thread: &Thread, pool: &Pool) -> std::io::Result<Vec<u64>> {
    let first = installed.translation.counters.start;
    pool.counters(thread.slot, &(first..first + installed.translation.blocks.len() as u32))
}

impl BlockCounter {
    /// Takes everything from a thread that will not run again.
    pub(super) fn collect_thread(&self, mut thread: Thread, tally: &mut Tally) -> Result<()> {
        let mut pool = self.pool.borrow_mut();
        for installed in &self.installed {
            thread.collect_blocks(installed, &pool, tally)?;
        }
        pool.arcs(thread.slot)?.iter().for_each(|arc| self.collect_arc(arc, tally));
        tally.run.lost_calls += pool.word(thread.slot, LOST_CALLS)?;
        Ok(pool.give_back(thread.slot)?)
    }

    /// Takes from every thread what concerns a module that is gone, before another gets its place.
    pub(super) fn collect_module(&mut self, module: &Loaded, tally: &mut Tally) -> Result<()> {
        let pool = self.pool.borrow();
        let installed = self.installed.iter().find(|installed| installed.module.is(module));
        for thread in self.threads.values() {
            for arc in pool.arcs(thread.slot)? {
                if module.text.contains(&arc.site.wrapping_sub(1))
                    || installed.is_some_and(|it| it.holds(arc.callee))
                {
                    self.collect_arc(&arc, tally);
                    pool.clear_arc(thread.slot, &arc)?;
                }
            }
        }
        let Some(installed) = installed else { return Ok(()) };
        for thread in self.threads.values_mut() {
            thread.collect_blocks(installed, &pool, tally)?;
            pool.clear_counters(thread.slot, &installed.translation.counters)?;
        }
        Ok(())
    }

    fn collect_arc(&self, arc: &CountedArc, tally: &mut Tally) {
        for Installed { module, translation, .. } in &self.installed {
            if let Some((head, _)) = translation.point_before(arc.callee) {
                let callee = Place { file: module.file, address: translation.original(head) };
                tally.add_calls(self.space.site_before(arc.site), callee, arc.calls);
            }
        }
    }

    pub(super) fn instructions_so_far(&self, thread: &Thread) -> u64 {
        let of_module = |installed: &Installed| -> u64 {
            let counts = block_counts(installed, thread, &self.pool.borrow()).unwrap_or_default();
            let blocks = installed.translation.blocks.iter().zip(counts);
            blocks.map(|(block, count)| count * u64::from(block.instructions)).sum()
        };
        self.installed.iter().map(of_module).sum()
    }
}

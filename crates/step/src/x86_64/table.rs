//! The table by which indirect transfers find the copy, and the rest of an arena's layout.

use std::ops::Range;

use anyhow::Result;
use arcprof_linux::procfs::Memory;

use super::outline::Outline;
use super::routines::{FUNCTION, INSIDE_BLOCK, MISS};
use crate::blocks::translation::{Patch, Point, Stage, Translation};
use crate::code_map::CodeMap;

/// How far before a function's first block lies the way in that counts a call.
pub const PROLOGUE_SIZE: u64 = 21;

#[derive(Clone, Default)]
pub struct Layout {
    /// The jumps in the original code that stand for another address than their own, in order.
    pub islands: Vec<u64>,
}

impl Layout {
    /// Each block is counted before it runs.
    pub fn uncounted_before(&self, _: Point) -> &[u64] {
        &[]
    }
}

impl CodeMap {
    #[inline]
    pub fn outline_at(&self, address: u64) -> Outline {
        let known = self.outlines.get(address.wrapping_sub(self.span.start) as usize);
        known.unwrap_or_else(|| Outline::of(&self.instruction_at(address)))
    }
}

impl Translation {
    /// The blocks and bytes to reserve, with room for the blocks that only running reveals.
    pub fn needs(map: &CodeMap, leaders: usize, data_bytes: u64) -> (u32, u64) {
        let bytes: u64 = map.selection.ranges.iter().map(|range| range.end - range.start).sum();
        let spare = (data_bytes + 4096).min(bytes).min(1 << 17);
        let code = 4096 + bytes + leaders as u64 * 192 + spare * 600;
        ((leaders as u64 + spare) as u32, table_size(map) + code)
    }

    /// Where the dispatcher looks `address` up.
    pub fn table_address(&self, address: u64) -> u64 {
        self.arena.start + (address - self.map.span.start) * 4
    }

    /// The table's entry for an instruction whose block starts with it, at `head`.
    fn head_entry(&self, start: u64, head: u64) -> u32 {
        (head - self.routines) as u32 | if self.scope.is_entry(start) { FUNCTION } else { 0 }
    }

    pub fn table_entry(&self, start: u64) -> Patch {
        let entry = self.head(start).map_or(MISS as u32, |head| self.head_entry(start, head));
        (self.table_address(start), entry.to_le_bytes().into())
    }

    /// Every instruction has an entry, so that a jump into a block needs no trap.
    pub fn whole_table(&self, stretches: &[Range<u64>]) -> Vec<Patch> {
        let miss = (MISS as u32).to_le_bytes();
        // The first points are in the order of the original.
        let mut points = self
            .points
            .iter()
            .filter(|it| matches!(it.stage, Stage::Head | Stage::Counted))
            .peekable();
        let table = |stretch: &Range<u64>| {
            let mut entries = vec![miss; (stretch.end - stretch.start) as usize];
            while let Some(&point) = points.next_if(|&&it| self.original(it) < stretch.end) {
                let original = self.original(point);
                let copy = self.arena.start + u64::from(point.at);
                let entry = match point.stage {
                    Stage::Head => self.head_entry(original, copy),
                    _ => (copy - self.routines) as u32 | INSIDE_BLOCK,
                };
                let index = original.wrapping_sub(stretch.start) as usize;
                if let Some(slot) = entries.get_mut(index).filter(|slot| **slot == miss) {
                    *slot = entry.to_le_bytes();
                }
            }
            (self.table_address(stretch.start), entries.into_flattened())
        };
        stretches.iter().map(table).collect()
    }

    pub fn miss(&self) -> u64 {
        self.routines + MISS
    }

    /// The copy of the instruction at this link-time address, if that is in the middle of a block.
    pub fn inside_block(&self, address: u64, memory: &Memory) -> Result<Option<u64>> {
        let entry = u32::from_le_bytes(memory.array(self.table_address(address))?);
        let copy = self.routines + u64::from(entry & !INSIDE_BLOCK);
        Ok((entry & INSIDE_BLOCK != 0).then_some(copy))
    }
}

pub fn table_size(map: &CodeMap) -> u64 {
    ((map.span.end - map.span.start) * 4).next_multiple_of(4096)
}

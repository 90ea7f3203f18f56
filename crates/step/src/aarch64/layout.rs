//! What an arena holds besides the blocks.

use anyhow::Result;
use arcprof_linux::procfs::Memory;
use rustc_hash::{FxHashMap, FxHashSet};

use super::routines::UNKNOWN;
use crate::blocks::translation::{Block, Point, Stage, Translation};
use crate::code_map::{Byte, CodeMap};

/// How far before a function's first block lies the way in that counts a call.
pub const PROLOGUE_SIZE: u64 = 12;

#[derive(Clone, Default)]
pub struct Layout {
    /// The branches in the original code that stand for another address than their own, in order.
    pub islands: Vec<u64>,
    /// Where the program has its directory of slots.
    pub directory: u64,
    /// Indirect branches into the module must come to a landing pad.
    pub is_guarded: bool,
    /// If it is guarded: where the code that is not copied branches to.
    pub targets_of_others: FxHashSet<u64>,
    /// By a point's offset, the instructions of an exclusive sequence that have run before it.
    pub uncounted: FxHashMap<u32, Vec<u64>>,
}

impl Layout {
    /// The instructions that have run when a thread is at `point`, and are to be counted later.
    pub fn uncounted_before(&self, point: Point) -> &[u64] {
        self.uncounted.get(&point.at).map_or(&[], Vec::as_slice)
    }
}

/// The span, from the start of its first word.
pub fn table_start(map: &CodeMap) -> u64 {
    map.span.start & !3
}

pub fn table_size(map: &CodeMap) -> u64 {
    (map.span.end - table_start(map)).next_multiple_of(4096)
}

impl Translation {
    pub fn table_address(&self, address: u64) -> u64 {
        self.arena.start + (address - table_start(&self.map))
    }

    pub fn table_entry(&self, address: u64) -> u32 {
        if self.map.at(address) == Byte::Unknown {
            return UNKNOWN;
        }
        let head = self.scope.is_entry(address).then(|| self.head(address)).flatten();
        head.map_or(0, |head| (head - 4 - self.routines) as u32)
    }

    /// The instructions of the ordinary block that starts at `start`, each with its copy.
    pub fn copies_in_block(&self, start: u64) -> impl Iterator<Item = (u64, u64)> {
        let first = |block: &Block| {
            self.arena.start + u64::from(self.points[block.points.start as usize].at)
        };
        let found =
            self.head(start).and_then(|head| self.blocks.binary_search_by_key(&head, first).ok());
        let points = found.map_or(0..0, |index| self.blocks[index].points.clone());
        let points = self.points[points.start as usize..points.end as usize].iter();
        let counted = points.filter(|point| point.stage == Stage::Counted);
        counted.map(|&point| (self.original(point), self.arena.start + u64::from(point.at)))
    }

    /// The copy of the instruction at this link-time address, if that is in the middle of a block.
    pub fn copy_inside_block(&self, address: u64) -> Option<u64> {
        self.head(address).is_none().then_some(())?;
        let earlier = (1..).map(|count| address.wrapping_sub(4 * count));
        let starts = earlier.take_while(|&start| self.map.is_code(start));
        let mut copies = starts.flat_map(|start| self.copies_in_block(start));
        copies.find(|&(original, _)| original == address).map(|(_, copy)| copy)
    }

    pub fn inside_block(&self, address: u64, _: &Memory) -> Result<Option<u64>> {
        Ok(self.copy_inside_block(address))
    }
}

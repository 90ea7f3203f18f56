//! The counting copy of one module's scope, and what each place in it stands for.
//!
//! The copy pushes the original's return addresses, so that unwinders, `longjmp` and anything else
//! that looks at the stack see nothing new.

use std::ops::Range;
use std::rc::Rc;

use super::heads::Heads;
use super::routines::{FUNCTION, INSIDE_BLOCK, MISS};
use crate::cpu::code_map::CodeMap;
use crate::scope::Selection;

/// How far before a function's first block lies the way in that counts a call.
pub const PROLOGUE_SIZE: u64 = 21;

/// Bytes to write into the program.
pub type Patch = (u64, Vec<u8>);

/// How far the original instruction has come when the copy is at some point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its block is next, and not counted yet.
    Head,
    /// It is next; it and the rest of its block have been counted.
    Counted,
    /// The same, but the program's `rax` is in `SAVED_RAX`.
    Borrowed,
    /// It is next, and nothing has been done about that: not even a call has been counted.
    Next,
    /// On the way between two instructions. There is no original state that matches.
    Between,
}

#[derive(Clone, Copy)]
pub struct Point {
    /// An offset in the copy.
    pub at: u32,
    /// An offset in the map's span.
    pub original: u32,
    pub stage: Stage,
}

#[derive(Clone)]
pub struct Block {
    pub points: Range<u32>,
    /// Its last instruction calls this function of the scope or jumps to it, and ends at that address.
    pub call: Option<(u64, u64)>,
}

/// Addresses in the original are link-time addresses; those in the copy are run-time addresses.
#[derive(Clone)]
pub struct Translation {
    /// What is copied, which may be a little more than what is counted.
    pub map: CodeMap,
    pub scope: Rc<Selection>,
    pub bias: u64,
    /// The table of translations, then the routines, then the blocks.
    pub arena: Range<u64>,
    pub routines: u64,
    pub(super) end: u64,
    /// One for each block.
    pub counters: Range<u32>,
    pub(super) hook: Option<u64>,
    pub blocks: Vec<Block>,
    pub(super) points: Vec<Point>,
    heads: Heads,
}

impl Translation {
    /// The blocks and bytes to reserve, with room for the blocks that only running reveals.
    pub fn needs(map: &CodeMap, leaders: usize, data_bytes: u64) -> (u32, u64) {
        let bytes: u64 = map.selection.ranges.iter().map(|range| range.end - range.start).sum();
        let spare = (data_bytes + 4096).min(bytes).min(1 << 17);
        let code = 4096 + bytes + leaders as u64 * 192 + spare * 600;
        ((leaders as u64 + spare) as u32, table_size(map) + code)
    }

    pub fn new(
        map: CodeMap,
        scope: Rc<Selection>,
        bias: u64,
        arena: Range<u64>,
        counters: Range<u32>,
        hook: Option<u64>,
    ) -> Self {
        let routines = arena.start + table_size(&map);
        Self {
            map,
            scope,
            bias,
            arena,
            routines,
            end: routines,
            counters,
            hook,
            blocks: Vec::new(),
            points: Vec::new(),
            heads: Heads::default(),
        }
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
    pub(super) fn whole_table(&self, stretches: &[Range<u64>]) -> Vec<Patch> {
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

    pub fn head(&self, address: u64) -> Option<u64> {
        let original = address.wrapping_sub(self.map.span.start).try_into().ok()?;
        Some(self.arena.start + u64::from(self.heads.get(original)?))
    }

    pub(super) fn set_head(&mut self, address: u64, head: u64) {
        self.heads.insert((address - self.map.span.start) as u32, (head - self.arena.start) as u32);
    }

    /// Where control goes that arrives at `address` in the original.
    pub fn entry_from_outside(&self, address: u64) -> Option<u64> {
        let head = self.head(address)?;
        Some(if self.scope.is_entry(address) { head - PROLOGUE_SIZE } else { head })
    }

    /// The last point at or before `pc`, and whether it is right there.
    pub fn point_before(&self, pc: u64) -> Option<(Point, bool)> {
        let at = self.arena.contains(&pc).then(|| (pc - self.arena.start) as u32)?;
        let index = self.points.partition_point(|point| point.at <= at).checked_sub(1)?;
        Some((self.points[index], self.points[index].at == at))
    }

    pub fn original(&self, point: Point) -> u64 {
        self.map.span.start + u64::from(point.original)
    }

    fn block_of(&self, point: Point) -> usize {
        self.blocks.partition_point(|block| self.points[block.points.start as usize].at <= point.at)
            - 1
    }

    /// The counter of the block that `point` is in, and its instructions from there on.
    pub fn rest_of_block(&self, point: Point) -> (u32, impl Iterator<Item = u64>) {
        let (block, from) = (self.block_of(point), self.original(point));
        let rest = self.instructions(&self.blocks[block]).filter(move |&at| at >= from);
        (self.counters.start + block as u32, rest)
    }

    pub fn instructions(&self, block: &Block) -> impl Iterator<Item = u64> {
        let points = &self.points[block.points.start as usize..block.points.end as usize];
        points
            .iter()
            .filter(|point| point.stage == Stage::Counted)
            .map(|&point| self.original(point))
    }
}

fn table_size(map: &CodeMap) -> u64 {
    ((map.span.end - map.span.start) * 4).next_multiple_of(4096)
}

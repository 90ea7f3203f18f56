//! The counting copy of one module's scope, and what each place in it stands for.
//!
//! The copy's calls leave the original's return addresses, so that unwinders, `longjmp` and anything
//! else that looks at the stack see nothing new.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::heads::Heads;
use crate::code_map::{Byte, CodeMap};
use crate::cpu::decoding::Instruction;
use crate::cpu::{Layout, PROLOGUE_SIZE, table_size};
use crate::scope::Selection;

/// Bytes to write into the program.
pub type Patch = (u64, Vec<u8>);

/// How far the original instruction has come when the copy is at some point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its block is next, and not counted yet.
    Head,
    /// It is next; it and the rest of its block have been counted.
    Counted,
    /// The same, but the added code has not given back the registers that it borrowed.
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
    pub end: u64,
    /// One for each block.
    pub counters: Range<u32>,
    pub hook: Option<u64>,
    pub blocks: Vec<Block>,
    pub points: Vec<Point>,
    heads: Heads,
    pub layout: Layout,
}

impl Translation {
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
            layout: Layout::default(),
        }
    }

    /// Learns that `address` is about to be executed. Gives the instructions that this reveals, and
    /// where blocks must be made.
    pub fn discover(&mut self, address: u64) -> (Vec<Instruction>, Vec<u64>) {
        let found = self.map.discover(address);
        let mut starts: Vec<_> = found.iter().map(|instruction| instruction.ip()).collect();
        starts.retain(|&start| self.map.at(start) == Byte::Leader);
        starts.push(address);
        starts.sort_unstable();
        starts.dedup();
        (found, starts)
    }

    /// Takes in code that was assembled for the end of the copy.
    pub fn append(&mut self, code: Vec<u8>, is_in_reach: bool) -> Result<Patch> {
        let start = self.end;
        self.end += code.len() as u64;
        let name = self.map.selection.binary.path().display();
        ensure!(is_in_reach, "{name} is too large to copy; add --single-step");
        ensure!(
            self.end <= self.arena.end && self.blocks.len() <= self.counters.len(),
            "{name} is entered at too many unforeseen places; choose a smaller scope"
        );
        Ok((start, code))
    }

    /// Notes what the copy at `at` stands for.
    pub fn mark(&mut self, at: u64, original: u64, stage: Stage) {
        let at = (at - self.arena.start) as u32;
        self.points.push(Point { at, original: (original - self.map.span.start) as u32, stage });
    }

    /// The counter of the block that is added next.
    pub fn next_counter(&self) -> u32 {
        self.counters.start + self.blocks.len() as u32
    }

    /// Whether a function that a jump enters is called from there, and not from its return address.
    pub fn names_site(&self, jump: u64) -> bool {
        self.scope.contains(jump) && !self.scope.is_in_stub(jump)
    }

    /// Whether a direct jump is a tail call.
    pub fn enters_function(&self, target: u64, from: u64) -> bool {
        let scope = &self.scope;
        scope.is_entry(target) && !(scope.contains(from) && scope.function_at(from) == Some(target))
    }

    pub fn head(&self, address: u64) -> Option<u64> {
        let original = address.wrapping_sub(self.map.span.start).try_into().ok()?;
        Some(self.arena.start + u64::from(self.heads.get(original)?))
    }

    pub fn set_head(&mut self, address: u64, head: u64) {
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

/// The blocks that are being copied together.
pub struct Batch<'a> {
    /// In order.
    pub starts: &'a [u64],
    /// There are no blocks yet, and each leader gets one.
    is_first: bool,
    /// The start of the block that will be copied next.
    pub following: Option<u64>,
}

impl<'a> Batch<'a> {
    pub fn new(translation: &Translation, starts: &'a [u64]) -> Self {
        Self { starts, is_first: translation.blocks.is_empty(), following: None }
    }

    pub fn has_block(&self, translation: &Translation, address: u64) -> bool {
        if self.is_first {
            return translation.map.at(address) == Byte::Leader;
        }
        self.starts.binary_search(&address).is_ok() || translation.head(address).is_some()
    }

    /// Whether the copy that comes next is that of `address`, with no prologue before it.
    pub fn runs_into(&self, translation: &Translation, address: u64) -> bool {
        self.following == Some(address) && !translation.scope.is_entry(address)
    }
}

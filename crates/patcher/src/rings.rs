//! Reads one thread's ring.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arcprof_instrument::ring::*;

use crate::arena::{Arena, words_as};
use crate::native::prefetch;

const HEADER_WORDS: usize = size_of::<Record>() / 8;
/// In bytes. The records lie in another processor's cache.
const PREFETCH_DISTANCE: usize = 1024;

#[derive(Clone, Copy)]
pub struct RingView<'a> {
    pub state: &'a ThreadState,
    words: &'a [AtomicU64],
}

impl<'a> RingView<'a> {
    pub fn of(arena: &'a Arena, thread: usize) -> Self {
        let (words, state) = arena.ring_of(thread);
        Self { state, words }
    }

    fn from(self, position: u64) -> &'a [AtomicU64] {
        &self.words[(position % RING_SIZE) as usize / 8..]
    }

    pub fn record(self, position: u64) -> &'a Record {
        words_as(self.from(position))
    }

    pub fn is_complete(self, position: u64) -> bool {
        self.record(position).tag.load(Acquire) == tag_at(position)
    }

    /// Copies what follows the record's header, and gives the position after that.
    pub fn read(self, position: u64, payload: &mut Vec<[u8; 8]>) -> u64 {
        let size = usize::from(self.record(position).size.load(Relaxed));
        let size = size.clamp(HEADER_WORDS, LARGEST_RECORD as usize / 8);
        let ahead = self.from(position).as_ptr().cast::<i8>().wrapping_add(PREFETCH_DISTANCE);
        [ahead, ahead.wrapping_add(64)].into_iter().for_each(prefetch);
        payload.clear();
        payload.extend(
            self.from(position)[HEADER_WORDS..size].iter().map(|it| it.load(Relaxed).to_le_bytes()),
        );
        position + 8 * size as u64
    }
}

/// How far a ring has been read.
#[derive(Default)]
pub struct Cursor {
    position: u64,
    head: u64,
    tail: u64,
    /// Records that were not complete when a signal handler added later ones.
    holes: Vec<Range<u64>>,
}

impl Cursor {
    /// Until the next time, only the records that have been begun by now are read.
    pub fn refresh(&mut self, ring: RingView) {
        self.head = ring.state.head.load(Acquire).min(self.position + RING_SIZE);
    }

    pub fn has_holes(&self) -> bool {
        !self.holes.is_empty()
    }

    /// The position of the record that comes next.
    #[inline]
    pub fn peek(&mut self, ring: RingView) -> Option<u64> {
        let is_ready = self.position < self.head && ring.is_complete(self.position);
        // A hole is filled before the thread adds anything else, so it is looked at afterwards.
        if self.has_holes()
            && let Some(hole) = self.holes.iter().rfind(|it| ring.is_complete(it.start))
        {
            return Some(hole.start);
        }
        if is_ready { Some(self.position) } else { self.skip_hole(ring) }
    }

    #[cold]
    fn skip_hole(&mut self, ring: RingView) -> Option<u64> {
        let next = (self.position..self.head).step_by(8).find(|&it| ring.is_complete(it))?;
        if !ring.is_complete(self.position) {
            self.holes.push(self.position..next);
            self.position = next;
        }
        self.peek(ring)
    }

    /// The records from `start` to `end` have been dealt with. Returns whether one is given up for
    /// lost, as when a signal handler has left by `longjmp`.
    #[inline]
    pub fn advance(&mut self, start: u64, end: u64) -> bool {
        if !self.has_holes() {
            self.position = end;
            return false;
        }
        match self.holes.iter_mut().find(|hole| hole.start == start) {
            Some(hole) => hole.start = end,
            None => self.position = end,
        }
        self.holes.retain(|hole| !hole.is_empty());
        let (before, position) = (self.holes.len(), self.position);
        self.holes.retain(|hole| position - hole.start < RING_SIZE / 2);
        self.holes.len() < before
    }

    /// Gives the thread the room of what has been read, a step at a time, with `free` called on each.
    /// A record that has been answered may still be in use, so the last step is kept.
    #[inline]
    pub fn give_room(&mut self, ring: RingView, free: impl Fn(u64, u64)) {
        const STEP: u64 = LARGEST_RECORD;
        while self.holes.first().map_or(self.position, |hole| hole.start) >= self.tail + 2 * STEP {
            free(self.tail, STEP);
            self.tail += STEP;
            ring.state.tail.store(self.tail, Release);
        }
    }

    /// Once for many records, since its cache line is beside the one that the thread writes.
    pub fn show_progress(&self, ring: RingView) {
        if ring.state.progress.load(Relaxed) != self.position {
            ring.state.progress.store(self.position, Relaxed);
        }
    }
}

//! What is known of one thread's ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use arcprof_agent::memory::{RING_WORDS, Room};
use arcprof_agent::record::{Header, kind};
use rustc_hash::FxHashMap;

use crate::event::{Actor, Origin};
use crate::heap::Block;

pub const RING: u64 = RING_WORDS as u64;

/// A stack, and its site for the thread with this generation.
type Slot = [u32; 3];

#[derive(Default)]
pub struct Ring {
    pub position: u64,
    pub released: u64,
    /// Until the next drain, only the records that were there at this one's start are read.
    pub head: u64,
    /// Its thread, and the number of that one's process.
    pub owner: Option<(Arc<Actor>, u64)>,
    pub generation: u32,
    pub slots: Vec<Slot>,
    /// By stack.
    pub sites: FxHashMap<u32, u32>,
    pub resizing: Option<(u64, Block)>,
}

#[inline]
pub fn word(room: &Room, position: u64) -> u64 {
    room.ring[(position % RING) as usize].get()
}

impl Ring {
    pub fn next_ticks(&self, room: &Room) -> Option<u64> {
        (self.position < self.head).then(|| word(room, self.position + 1))
    }

    /// Whether a record that has not been read may be of this process.
    pub fn holds_more_of(&self, room: &Room, (number, pid): (u64, u32)) -> bool {
        let (mut position, head) =
            (self.position, room.writer.head.load(Acquire).min(self.position + RING));
        let mut is_its = self.owner.as_ref().is_some_and(|owner| owner.1 == number);
        while position < head {
            let header = Header::of_word(word(room, position));
            if header.kind == kind::THREAD {
                is_its = word(room, position + 2) as u32 == pid;
            }
            if is_its {
                return true;
            }
            position += u64::from(header.words.max(1));
        }
        false
    }

    pub fn forget_sites(&mut self) {
        self.generation += 1;
        self.sites = FxHashMap::default();
    }
}

/// The ring must have an owner.
pub fn origin_in(ring: &Ring, slot: usize) -> Origin {
    let actor = ring.owner.as_ref().expect("only a known thread's records are entered").0.clone();
    Origin { actor, stack: ring.slots[slot][0] }
}

//! How a thread hands the hits of probes to the recorder: a ring of [`Record`]s, before its table.
//!
//! A record is reserved by moving `head`, and is complete once it has its tag. So a signal handler
//! may add records while one is being written.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crate::arena::{MOST_HOOKS, PAGE};

pub const RING_SIZE: u64 = 1 << 20;
/// A record never wraps around. It runs on into this much room after the ring.
pub const LARGEST_RECORD: u64 = 1 << 15;
pub const STATE_ROOM: u64 = (size_of::<ThreadState>() as u64).next_multiple_of(PAGE);
/// From the start of a thread's ring to its table.
pub const RING_DISTANCE: u64 = RING_SIZE + LARGEST_RECORD + STATE_ROOM;

pub const READABLE_PAGES: usize = 1024;
pub const CANDIDATES: usize = 32;
pub const STARTS: usize = 64;
/// Higher addresses are read only through the kernel.
pub const ADDRESS_BITS: u32 = if cfg!(target_arch = "aarch64") { 48 } else { 47 };
/// The other bits of a page's key hold the version of its process's mappings.
pub const PAGE_OF_KEY: u64 = (1 << ADDRESS_BITS) - PAGE;

/// It ends where the thread's table begins.
#[repr(C)]
pub struct ThreadState {
    /// The keys of the pages that may be read with no system call. The recorder fills it.
    pub readable: [AtomicU64; READABLE_PAGES],
    /// The keys of pages that the kernel has read for the thread.
    pub candidates: [AtomicU64; CANDIDATES],
    /// The keys of the return addresses that the recorder has been told of.
    pub told_returns: [AtomicU64; 256],
    /// Frames, and when their calls began.
    pub starts: [[AtomicU64; 2]; STARTS],
    /// Positions count bytes, and never wrap.
    pub tail: AtomicU64,
    /// It changes whenever the recorder has read some records.
    pub progress: AtomicU64,
    _rest_of_cache_line: [AtomicU64; 5],
    /// On aarch64: its thread pointer, or its id if that is 0.
    pub identity: AtomicU64,
    pub head: AtomicU64,
    /// Up to here there is room, and no need to ring.
    pub limit: AtomicU64,
    /// The ticks that the thread has spent waiting for the recorder or the kernel.
    pub stalled: AtomicU64,
    /// 1 more than the progress at which it last gave up waiting.
    pub stuck_at: AtomicU64,
    /// The page that it is reading, which no other thread may unmap meanwhile.
    pub hazard: AtomicU64,
    /// The thread's id in the upper half, and its process's, as the recorder knows them.
    pub task: AtomicU64,
    pub inner_tid: AtomicU32,
    /// How often it has gone on after dropping hits.
    pub gaps: AtomicU8,
    pub is_dropping: AtomicU8,
    #[cfg(target_arch = "x86_64")]
    pub agent: arcprof_agent::memory::Fast,
    /// Of the table in the arena.
    pub offset: AtomicU64,
}

/// The words of its fetch follow, and then its blocks: each an address, a length and the bytes.
#[repr(C)]
pub struct Record {
    /// Written last. A waiting thread goes on when the recorder changes it.
    pub tag: AtomicU32,
    pub hook: AtomicU32,
    /// In words, with this header.
    pub size: AtomicU16,
    pub is_waiting: AtomicU8,
    pub gaps: AtomicU8,
    pub layout: AtomicU32,
    pub task: AtomicU64,
    pub ticks: AtomicU64,
    pub stalled: AtomicU64,
    /// The stack pointer after the return; 0 if the hook is not about a call.
    pub frame: AtomicU64,
    pub return_address: AtomicU64,
    /// Digests of the registers that a function preserves, and of the words above the frame.
    pub caller_registers: AtomicU32,
    pub caller_words: AtomicU32,
}

pub fn tag_at(position: u64) -> u32 {
    !((position >> 3) as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// A timed function may leave by a jump, so its return must be seen in its caller.
    TailCall,
    /// Before a call whose return is watched: whatever had its frame is over.
    Calling,
    /// After that call.
    Returned,
    /// At the address of the probe with this number.
    Reached(u32),
    /// At a `ret` of its function.
    Returning(u32),
}

impl Hook {
    pub const MOST_PROBES: u32 = MOST_HOOKS / 2 - 2;

    pub fn number(self) -> u32 {
        match self {
            Self::TailCall => 0,
            Self::Calling => 1,
            Self::Returned => 2,
            Self::Reached(probe) => 4 + 2 * probe,
            Self::Returning(probe) => 5 + 2 * probe,
        }
    }

    pub fn of_number(number: u32) -> Self {
        match number {
            0 => Self::TailCall,
            1 => Self::Calling,
            2 | 3 => Self::Returned,
            _ if number.is_multiple_of(2) => Self::Reached(number / 2 - 2),
            _ => Self::Returning(number / 2 - 2),
        }
    }
}

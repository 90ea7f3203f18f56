//! The agent's memory. All of it starts as zeros.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// A word that needs no order.
#[repr(transparent)]
pub struct Word(pub AtomicU64);

impl Word {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Only for its one writer.
    #[inline]
    pub fn take(&self) -> u64 {
        let value = self.get();
        self.set(0);
        value
    }
}

/// Starts each copy of the code.
#[repr(C)]
pub struct CodeHeader {
    pub magic: [u8; 8],
    pub length: u64,
    /// The address of the [`Process`].
    pub process: u64,
    /// From this header to two of the patcher's routines.
    pub take_table: i64,
    pub ask: i64,
}

/// What trampolines use, just before the last word of a thread's state. Threads that have no table
/// share one of these, in which all but the last two words are 0.
#[repr(C)]
pub struct Fast {
    /// An allocation of this many bytes, or of more, goes to the agent.
    pub countdown: Word,
    /// The stack pointer and the return address of the outermost allocating call; 0 outside one.
    pub frame: Word,
    pub return_address: Word,
    /// Whether the agent wants to see that call return.
    pub is_armed: Word,
    /// The stack pointer of a wait that has been recorded.
    pub waiting: Word,
    /// Of that call, with the bonus.
    pub size: Word,
    /// The thread's id in the upper half, and its process's. It is cleared when the thread ends.
    pub task: Word,
}

impl Fast {
    /// From its start to the thread's table.
    pub const DISTANCE: u64 = size_of::<Self>() as u64 + 8;
}

pub const RING_WORDS: usize = 1 << 17;
/// A thread remembers that it has told of so many stacks. The next slot is that of an answer.
pub const STACK_SLOTS: usize = 1 << 15;
pub const MOST_RULES_IN_ANSWER: usize = 256;

/// A thread's part of the arena, which the next thread takes over as it is.
#[repr(C, align(4096))]
pub struct Room {
    pub ring: [Word; RING_WORDS],
    /// The digests of the stacks that the recorder knows, by slot.
    pub stacks: [Word; STACK_SLOTS],
    pub traces: [Trace; TRACES],
    pub reader: Reader,
    pub writer: Writer,
    /// Return addresses and their rules. The first 0 ends them.
    pub answer: [[Word; 2]; MOST_RULES_IN_ANSWER],
}

pub const TRACES: usize = 256;

/// What a walk of the stack depended on. Checking that is far faster than walking again, since no
/// read waits for the one before.
#[repr(C)]
pub struct Trace {
    /// Where it began; the return address is 0 unless the trace is whole.
    pub return_address: Word,
    pub sp: Word,
    /// 0 if it did not matter.
    pub fp: Word,
    pub salt: Word,
    pub digest: Word,
    pub length: Word,
    /// Addresses, and the words that were there.
    pub reads: [[Word; 2]; 61],
}

#[repr(C, align(128))]
pub struct Reader {
    /// Positions count words, and never wrap. A question is answered once this has passed it.
    pub tail: AtomicU64,
    /// A futex that changes with it.
    pub progress: AtomicU32,
    pub is_awaited: AtomicU32,
}

#[repr(C, align(128))]
pub struct Writer {
    pub head: AtomicU64,
    /// Up to here there is room, and no need to ring.
    pub limit: Word,
    /// 1 more than the tail at which the thread last gave up waiting.
    pub stuck_at: Word,
    /// The stack pointer of the hook that is at work, which a signal handler may have interrupted.
    pub busy_at: Word,
    pub random: Word,
    /// The logarithm of the mean bytes between samples; 0 while all are taken.
    pub shift: Word,
    /// The bytes to the next sample, beyond those of the countdown.
    pub later_bytes: Word,
    /// The ticks that must yet pass to pay for the samples so far, and when that was worked out.
    pub debt: Word,
    pub settled_at: Word,
    /// Of the open call: whether it is a sample, its shift, where it stores its block, and the
    /// recorded block that it resizes.
    pub is_sampled: Word,
    pub sample_shift: Word,
    pub block_at: Word,
    pub resized: Word,
}

pub const RULE_SLOTS: usize = 1 << 17;
pub const FILTER_SIZE: usize = 1 << 20;
/// The bits of a block's address below these do not choose its place in the filter.
pub const FILTER_SHIFT: u8 = 4;
pub const BUCKETS: usize = 1 << 15;

/// What the recorder tells a process.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub arena: u64,
    /// The addresses of the patcher's words of these names.
    pub owner: u64,
    pub doorbell: u64,
    pub lost: u64,
    pub layout: u64,
    /// From a thread's room to its table.
    pub room_distance: u64,
    /// The least mean time between a thread's samples; 0 to record all.
    pub sample_ticks: u64,
    /// How long a thread waits for a recorder that does not move.
    pub patience_ticks: u64,
}

/// Private memory, of which a fork gets a copy.
#[repr(C)]
pub struct Process {
    /// Room for the patcher to list it.
    pub listing: [u64; 4],
    pub settings: Settings,
    /// Raised whenever a module replaces another, which voids all that is known of addresses.
    pub epoch: Word,
    /// The process's own id, once the recorder has been found to know it by the same.
    pub plain_pid: Word,
    /// A check and a rule.
    pub rules: [[Word; 2]; RULE_SLOTS],
    /// How many sampled blocks are live at the addresses of each place. Trampolines read it.
    pub filter: [AtomicU8; FILTER_SIZE],
    /// Those blocks.
    pub buckets: [[AtomicU64; 8]; BUCKETS],
}

//! The memory that a patched process shares with its forks and with the recorder.
//!
//! It holds a [`Header`], the counts of dropped hits, the shared table, the log, and a ring and a
//! table for each running thread. A table has only keys and counts; the log says what each key
//! stands for.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::placement::LARGEST_PAGE;

/// The smallest that a kernel may have.
pub const PAGE: u64 = 4096;

pub const THREAD_ENTRIES: u64 = 1 << 16;
pub const SHARED_ENTRY_BITS: u32 = 20;
pub const TABLE_SIZE: u64 = THREAD_ENTRIES * size_of::<Entry>() as u64;
pub const MOST_TABLES: usize = 4096;
pub const REQUEST_SLOTS: usize = 1024;

/// A word for each hook of a probe, by its number.
pub const DROPPED: u64 = (size_of::<Header>() as u64).next_multiple_of(PAGE);
pub const MOST_HOOKS: u32 = 1 << 18;
pub const SHARED_TABLE: u64 = DROPPED + 8 * MOST_HOOKS as u64;
pub const LOG: u64 = SHARED_TABLE + ((size_of::<Entry>() as u64) << SHARED_ENTRY_BITS);

/// In place of a layout, for a table that a thread has.
pub const TABLE_IN_USE: u32 = u32::MAX;
/// The same for one that has been used, and has no keys.
pub const TABLE_BLANK: u32 = u32::MAX - 1;
/// A key that no call has, for an entry whose addresses have changed their meaning.
pub const RETIRED_KEY: u64 = 1;
/// The counters of direct calls and jumps are their own keys.
pub const FIRST_COUNTER: u32 = RETIRED_KEY as u32 + 1;

#[repr(C)]
pub struct Header {
    /// The recorder's thread id, which the kernel clears if that dies: it is a robust futex.
    pub owner: AtomicU32,
    /// Incremented and woken for each request.
    pub doorbell: AtomicU32,
    /// Where each process has its [`Private`].
    pub private_address: AtomicU64,
    pub log_capacity: AtomicU64,
    /// The offset of the first thread's table. The word before a table holds its own.
    pub first_table: AtomicU64,
    pub table_stride: AtomicU64,
    pub table_count: AtomicU64,
    pub log_length: AtomicU64,
    pub lost_calls: AtomicU64,
    pub lost_by_agent: AtomicU64,
    /// Programs and libraries that the recorder could not be told of.
    pub missed_requests: AtomicU64,
    pub counts_calls: AtomicU8,
    pub is_probed: AtomicU8,
    pub has_dropped: AtomicU8,
    /// How many versions of their mappings the processes have had.
    pub versions: AtomicU32,
    /// How long a thread waits for a recorder that does not move.
    pub patience_ticks: AtomicU64,
    /// What makes a call slow.
    pub slow_ticks: AtomicU64,
    /// For each table, the layout for which its keys hold, or 0 if it was never used. They are taken
    /// in order.
    pub table_layouts: [AtomicU32; MOST_TABLES],
    pub requests: [Request; REQUEST_SLOTS],
}

/// A thread is about to make a system call that the recorder must know of, or has mapped code.
#[repr(C)]
pub struct Request {
    pub state: AtomicU32,
    /// In the thread's own pid namespace.
    pub tid: AtomicU32,
    /// On its stack: the address of this request, the call's number and its six arguments. It is 0
    /// in a slot that was never used.
    pub frame: AtomicU64,
    /// A system call that the recorder wants made. The result replaces the number.
    pub call: [AtomicU64; 7],
}

/// The states of a [`Request`].
pub mod state {
    pub const FREE: u32 = 0;
    pub const TAKEN: u32 = 1;
    pub const WAITING: u32 = 2;
    pub const CALL: u32 = 3;
    pub const DONE: u32 = 4;
}

/// Once its key is set it is never given to another, so a signal handler cannot upset a count.
#[repr(C)]
pub struct Entry {
    pub key: AtomicU64,
    pub count: AtomicU64,
}

/// Written before its entry is claimed, so it is void if that gets another key.
#[repr(C)]
pub struct LogRecord {
    /// Its offset in the arena.
    pub entry: AtomicU64,
    pub counter: AtomicU32,
    pub layout: AtomicU32,
    pub return_address: AtomicU64,
    /// Of a jump.
    pub target: AtomicU64,
    /// Written last.
    pub key: AtomicU64,
}

/// What each process has for itself. A table that stays empty follows, for threads without one.
#[repr(C)]
pub struct Private {
    /// Stands for the modules that it has, and where.
    pub layout: u32,
    /// Not 0 once a seccomp filter may punish our system calls.
    pub is_confined: u32,
    /// How many of its seccomp filters are known to be harmless.
    pub harmless_filters: u64,
    /// The latest [`RegionHeader`].
    pub regions: u64,
    /// Of its mappings. No two processes have the same.
    pub version: u64,
    /// How many of its threads are changing them.
    pub changing: u32,
    /// Not 0 if they may change unseen.
    pub is_unwatched: u32,
    /// As it last told its threads.
    pub inner_pid: u32,
    /// Not 0 in another pid namespace than the recorder's.
    pub has_own_pids: u32,
    /// Not 0 if a seccomp filter may punish `process_vm_readv`.
    pub may_not_read: u32,
    /// The start and the size of a region that is not in the list, but may be mapped.
    pub loose_region: [u64; 2],
}

/// From [`Private`] to the empty table of a thread that found all tables in use. The word before
/// it is [`NO_TABLE_LEFT`].
pub const EXHAUSTED_TABLE: u64 = PAGE;
pub const NO_TABLE_LEFT: u64 = 1;
/// The same for a thread that has not asked for a table yet. The word before it is 0.
pub const INITIAL_TABLE: u64 = EXHAUSTED_TABLE + size_of::<Entry>() as u64;
/// From [`Private`] to the part that a fork finds zeroed, which only aarch64 has. Each of its slots
/// is 0 or the address of a table. A thread's lies in the window that starts at the hash of its
/// thread pointer.
pub const DIRECTORY: u64 = (2 * PAGE + TABLE_SIZE).next_multiple_of(LARGEST_PAGE);
pub const DIRECTORY_BITS: u32 = 13;
pub const DIRECTORY_WINDOW: u64 = 32;
/// From the directory to the number of tasks that have another's memory and thread pointer, as the
/// child of a `vfork` has. Unless that is 0, the hooks of probes ask the kernel whose they are.
pub const SHARERS: u64 = 8 * ((1 << DIRECTORY_BITS) + DIRECTORY_WINDOW);
pub const PRIVATE_SIZE: u64 = match cfg!(target_arch = "aarch64") {
    true => (DIRECTORY + SHARERS + 8).next_multiple_of(LARGEST_PAGE),
    false => DIRECTORY,
};

/// Starts each mapping of trampolines, so that a process itself tells how to restore its code.
#[repr(C)]
pub struct RegionHeader {
    pub next: u64,
    pub size: u64,
    /// The address and number of its patches, in the order in which they were made.
    pub patches: u64,
    pub patch_count: u64,
}

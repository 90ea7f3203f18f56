//! Our mapping of the memory that a patched process shares with us. The process may write anything
//! there, so nothing in it is trusted.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use arcprof_agent::memory::{Fast, Room, Settings};
use arcprof_instrument::arena::*;
use arcprof_instrument::placement::LARGEST_PAGE;
use arcprof_instrument::ring::{LARGEST_RECORD, RING_DISTANCE, RING_SIZE, Record, ThreadState};
use memmap2::MmapRaw;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};

/// The log records and tables of a small arena.
const SMALL: (u64, u64) = (1 << 18, 8);

pub struct Arena {
    /// The processes' mappings hold a lock on it, through another descriptor than this.
    file: File,
    mapping: MmapRaw,
    log_capacity: u64,
    first_table: u64,
    table_stride: u64,
    tables: usize,
    /// From the start of a thread's part to its table. The agent's room comes first.
    pub before_table: u64,
}

/// What an arena is for.
#[derive(Clone, Copy)]
pub struct Uses {
    pub counts_calls: bool,
    pub is_probed: bool,
    pub agent: Option<Settings>,
}

impl Uses {
    /// Whether threads have rings, which takes their ids and the clock.
    pub fn has_rings(self) -> bool {
        self.is_probed || self.agent.is_some()
    }
}

impl Arena {
    /// `file` is an empty memfd. A process whose address space is limited gets a small arena.
    pub fn create(file: File, uses: Uses, is_limited: bool) -> io::Result<Self> {
        // Threads without a table share one for their counts, but cannot share a ring.
        let usual = (1 << 22, if uses.has_rings() { MOST_TABLES as u64 } else { 256 });
        let (log_capacity, tables) = if is_limited { SMALL } else { usual };
        let log_capacity = if uses.counts_calls { log_capacity } else { 0 };
        let before_table = if uses.is_probed { RING_DISTANCE } else { PAGE };
        let before_table = before_table + uses.agent.map_or(0, |_| size_of::<Room>() as u64);
        let table_stride = before_table + if uses.counts_calls { TABLE_SIZE } else { PAGE };
        let tables_start = LOG + log_capacity * size_of::<LogRecord>() as u64;
        file.set_len((tables_start + tables * table_stride).next_multiple_of(LARGEST_PAGE))?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        let (mapping, first_table) = (MmapRaw::map_raw(&file)?, tables_start + before_table);
        let arena = Self {
            mapping,
            file,
            log_capacity,
            first_table,
            table_stride,
            tables: tables as usize,
            before_table,
        };
        let header = arena.header();
        header.log_capacity.store(log_capacity, Relaxed);
        header.first_table.store(first_table, Relaxed);
        header.table_stride.store(table_stride, Relaxed);
        header.counts_calls.store(uses.counts_calls.into(), Relaxed);
        header.is_probed.store(uses.is_probed.into(), Relaxed);
        header.table_count.store(tables, Relaxed);
        Ok(arena)
    }

    /// Takes most of its room out of use, and tells which. It leaves a wide margin for the threads
    /// that are taking some just now.
    pub fn shrink(&self) -> [Range<u64>; 2] {
        let Header { log_capacity, table_count, table_layouts, .. } = self.header();
        let lower = |word: &AtomicU64, to: u64| word.fetch_min(to, Relaxed).min(to);
        let records = lower(log_capacity, SMALL.0.max(2 * self.log_length()));
        let used = table_layouts.iter().rposition(|it| it.load(Relaxed) != 0).unwrap_or(0);
        let tables = lower(table_count, used as u64 + SMALL.1);
        let end_of_log =
            |records: u64| (LOG + records * size_of::<LogRecord>() as u64).next_multiple_of(PAGE);
        let tables_start = end_of_log(self.log_capacity);
        let end_of_tables = tables_start + tables * self.table_stride;
        [end_of_log(records)..tables_start, end_of_tables..self.size()].map(|unused| {
            unused.start.next_multiple_of(LARGEST_PAGE)..unused.end - unused.end % LARGEST_PAGE
        })
    }

    pub fn size(&self) -> u64 {
        self.mapping.len() as u64
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether every process that had it has ended or started another program.
    pub fn is_abandoned(&self) -> bool {
        self.file.try_lock().is_ok()
    }

    /// `T` must consist of atomic integers.
    fn at<T>(&self, offset: u64) -> Option<&T> {
        let fits = offset.checked_add(size_of::<T>() as u64).is_some_and(|end| end <= self.size());
        // SAFETY: the place is aligned and mapped while `self` lives, since the file cannot shrink,
        // and any bytes are valid atomics.
        (fits && offset.is_multiple_of(align_of::<T>() as u64))
            .then(|| unsafe { &*self.mapping.as_ptr().add(offset as usize).cast() })
    }

    pub fn header(&self) -> &Header {
        self.at(0).expect("the arena is larger than its header")
    }

    pub fn entry(&self, offset: u64) -> Option<&Entry> {
        self.at(offset).filter(|_| offset >= SHARED_TABLE)
    }

    pub fn log_length(&self) -> u64 {
        let Header { log_length, log_capacity, .. } = self.header();
        log_length.load(Acquire).min(log_capacity.load(Relaxed)).min(self.log_capacity)
    }

    pub fn log_record(&self, index: u64) -> &LogRecord {
        self.at(LOG + index * size_of::<LogRecord>() as u64).expect("it is below the capacity")
    }

    /// Slots are taken in order, so those that were ever used come first.
    pub fn waiting_requests(&self) -> impl Iterator<Item = &Request> {
        let is_used =
            |it: &&Request| it.state.load(Acquire) != state::FREE || it.frame.load(Relaxed) != 0;
        let used = self.header().requests.iter().take_while(is_used);
        used.filter(|request| request.state.load(Acquire) == state::WAITING)
    }

    /// At least `known`.
    pub fn tables_used(&self, known: usize) -> usize {
        let later = self.header().table_layouts[known..self.tables].iter();
        known + later.take_while(|layout| layout.load(Acquire) != 0).count()
    }

    fn ring_start(&self, thread: usize) -> u64 {
        self.first_table + thread as u64 * self.table_stride - RING_DISTANCE
    }

    /// Only in the arena of a probed process.
    pub fn ring_of(&self, thread: usize) -> (&[AtomicU64], &ThreadState) {
        const WORDS: usize = (RING_SIZE + LARGEST_RECORD) as usize / 8;
        let start = self.ring_start(thread);
        let state = self.at(start + RING_DISTANCE - size_of::<ThreadState>() as u64);
        let ring = self.at::<[AtomicU64; WORDS]>(start).map(|words| &words[..]);
        ring.zip(state).expect("the thread is among those that `tables_used` counts")
    }

    /// Only in the arena of a process with an agent.
    pub fn agent_of(&self, thread: usize) -> (&Room, &Fast) {
        let table = self.first_table + thread as u64 * self.table_stride;
        let parts = self.at(table - self.before_table).zip(self.at(table - Fast::DISTANCE));
        parts.expect("the thread is among those that `tables_used` counts")
    }

    /// Frees the memory of a part of a ring that has been read, and that the tail has not passed.
    pub fn free_ring(&self, thread: usize, position: u64, length: u64) {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let start = self.ring_start(thread) + position % RING_SIZE;
        _ = fallocate(&self.file, flags, start as _, length as _);
    }

    /// Lets the thread go on that waits at the record with this tag.
    pub fn answer(&self, offset: u64, tag: u32) {
        if let Some(Record { tag: word, .. }) =
            self.at(offset).filter(|it: &&Record| it.tag.load(Relaxed) == tag)
        {
            set_and_wake(word, !tag);
        }
    }

    pub fn dropped(&self, hook: u32) -> &AtomicU64 {
        self.at(DROPPED + 8 * u64::from(hook.min(MOST_HOOKS - 1))).expect("it is before the log")
    }

    pub fn offset_of<T>(&self, part: &T) -> u64 {
        let offset = std::ptr::from_ref(part).addr().wrapping_sub(self.mapping.as_ptr().addr());
        debug_assert!(offset < self.mapping.len(), "it lies outside the arena");
        offset as u64
    }

    /// Wakes the thread that serves it.
    pub fn ring(&self) {
        let doorbell = &self.header().doorbell;
        set_and_wake(doorbell, doorbell.load(Relaxed).wrapping_add(1));
    }

    /// Returns whether the doorbell has rung since it showed `seen`.
    pub fn wait_for_ring(&self, seen: u32, longest: Duration) -> bool {
        let doorbell = &self.header().doorbell;
        let timeout = nix::sys::time::TimeSpec::from(longest);
        // SAFETY: the word and the timeout outlive the call, which only reads them.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                doorbell.as_ptr(),
                libc::FUTEX_WAIT,
                seen,
                timeout.as_ref(),
            )
        };
        doorbell.load(Acquire) != seen
    }

    /// Runs `work` as the arena's owner. If this thread dies meanwhile, the kernel clears that, and
    /// the processes stop waiting for us. The thread's own robust mutexes stop being robust.
    pub fn while_owned(&self, work: impl FnOnce()) {
        let owner = &self.header().owner;
        // A head (first entry, offset to the word, pending entry), and one entry that leads back to it.
        let list = [const { AtomicU64::new(0) }; 4];
        let (head, entry) = (list.as_ptr().addr() as u64, list[3].as_ptr().addr() as u64);
        list[0].store(entry, Relaxed);
        list[1].store((owner.as_ptr().addr() as u64).wrapping_sub(entry), Relaxed);
        list[3].store(head, Relaxed);
        // SAFETY: the kernel reads the list only when the thread ends, and it is withdrawn below.
        let register = |head: u64| unsafe { libc::syscall(libc::SYS_set_robust_list, head, 24) };
        register(head);
        owner.store(nix::unistd::gettid().as_raw() as u32, Release);
        work();
        owner.store(0, Release);
        register(0);
    }
}

pub fn words_as(words: &[AtomicU64]) -> &Record {
    assert!(size_of_val(words) >= size_of::<Record>());
    // SAFETY: it is long enough and aligned, and a record consists of atomic integers.
    unsafe { &*words.as_ptr().cast() }
}

pub fn set_and_wake(word: &AtomicU32, value: u32) {
    word.store(value, Release);
    // SAFETY: the word outlives the call, which does not touch it.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

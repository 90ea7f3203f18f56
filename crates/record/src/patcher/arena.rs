//! Our mapping of the memory that a patched process shares with us. The process may write anything
//! there, so nothing in it is trusted.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use arcprof_instrument::x86_64::arena::*;
use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};

/// The log records and tables of a small arena.
const SMALL: (u64, u64) = (1 << 18, 8);

pub struct Arena {
    /// The processes' mappings hold a lock on it, through another descriptor than this.
    file: File,
    mapping: MmapRaw,
    log_capacity: u64,
}

impl Arena {
    /// `file` is an empty memfd. A process whose address space is limited gets a small arena.
    pub fn create(file: File, is_limited: bool) -> io::Result<Self> {
        let (log_capacity, tables) = if is_limited { SMALL } else { (1 << 22, MOST_TABLES as u64) };
        let tables_start = LOG + log_capacity * size_of::<LogRecord>() as u64;
        file.set_len(tables_start + tables * TABLE_STRIDE)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        let arena = Self { mapping: MmapRaw::map_raw(&file)?, file, log_capacity };
        let header = arena.header();
        header.log_capacity.store(log_capacity, Relaxed);
        header.first_table.store(tables_start + PAGE, Relaxed);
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
        [end_of_log(records)..tables_start, tables_start + tables * TABLE_STRIDE..self.size()]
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

    pub fn offset_of(&self, request: &Request) -> u64 {
        (std::ptr::from_ref(request).addr() - self.mapping.as_ptr().addr()) as u64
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

pub fn set_and_wake(word: &AtomicU32, value: u32) {
    word.store(value, Release);
    // SAFETY: the word outlives the call, which does not touch it.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

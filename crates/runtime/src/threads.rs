//! Each thread's hash table of records, and the directory in which a thread finds its own.
//!
//! The directory is keyed on the thread pointer. Thread-local storage would be a little faster,
//! but its fast kind makes `dlopen` fail once a hundred libraries use it.

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::hook;
use crate::layout::{RETIRED, Record};
use crate::live::Live;
use crate::memory::{Arena, Link, Zeroed};
use crate::sys::{self, Errno, Result};

pub const DIRECTORY_BITS: u32 = 10;
pub const HASH_MULTIPLIER: u32 = 0x61c8_8647;
const FIRST_TABLE_SIZE: usize = 256;
/// Buckets for each record, at least. A collision costs a mispredicted branch.
const SPARSENESS: usize = 8;

/// A forked child finds this zeroed, so it cannot count into its parent's tables.
#[repr(C)]
pub struct Directory {
    slots: [Link<Thread>; 1 << DIRECTORY_BITS],
    /// The thread pointer of the lock's holder.
    pub lock: AtomicUsize,
    pub belongs_to_this_process: AtomicBool,
}

impl Directory {
    fn slot(&self, thread_pointer: usize) -> &Link<Thread> {
        &self.slots[((thread_pointer as u32).wrapping_mul(HASH_MULTIPLIER) >> (32 - DIRECTORY_BITS))
            as usize]
    }

    pub fn current(&self) -> Option<&'static Thread> {
        let me = hook::thread_pointer();
        self.slot(me)
            .chain(|thread| &thread.next_in_slot)
            .find(|thread| thread.owner.load(Relaxed) == me)
    }

    /// Does by hand what the kernel does at a fork, if it is new enough.
    pub fn wipe(&self) {
        self.slots.iter().for_each(|slot| slot.set(None));
        self.lock.store(0, Relaxed);
        self.belongs_to_this_process.store(false, Relaxed);
    }
}

/// A table passes, with its counts, to a new thread when its own has ended.
#[repr(C)]
pub struct Thread {
    pub next_in_slot: Link<Thread>,
    pub buckets: Link<Link<Record>>,
    /// One less than the number of buckets. The fast path reads it first, and it only grows.
    pub mask: AtomicUsize,
    /// The thread pointer, or 0 when the thread has ended.
    pub owner: AtomicUsize,
    /// `owner` is cleared as a `sigset_t`, which reaches this far.
    rest_of_set: [AtomicUsize; 15],
    next: Link<Thread>,
    slot: Link<Link<Thread>>,
    pub tid: AtomicU32,
    pub timer: Cell<Option<i32>>,
    record_count: Cell<usize>,
    unused: Cell<Option<&'static [Record]>>,
}

// SAFETY: it holds integers, links and options that are `None` or are set before they are read.
unsafe impl Zeroed for Thread {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub site: usize,
    pub target: usize,
    pub site_module: u32,
    pub target_module: u32,
}

impl Key {
    pub fn of(record: &Record) -> Self {
        Self {
            site: record.site.load(Relaxed),
            target: record.target.load(Relaxed) & !RETIRED,
            site_module: record.site_module.load(Relaxed),
            target_module: record.target_module.load(Relaxed),
        }
    }

    /// The fast path computes the same.
    fn hash(&self) -> usize {
        (self.site.wrapping_add(self.target) as u32).wrapping_mul(HASH_MULTIPLIER).swap_bytes()
            as usize
    }
}

impl Thread {
    pub fn is_running(&self) -> bool {
        self.owner.load(Acquire) != 0
    }

    fn table(&self) -> &'static [Link<Record>] {
        let length = self.mask.load(Relaxed) + 1;
        // SAFETY: `grow` sets both from one slice, whose address it exposes, under the lock that callers hold.
        let whole = |first| unsafe {
            core::slice::from_raw_parts(ptr::with_exposed_provenance(sys::at(first)), length)
        };
        self.buckets.get().map_or(&[], |first| whole(ptr::from_ref(first)))
    }

    pub fn records(&self) -> impl Iterator<Item = &'static Record> + use<> {
        self.table().iter().flat_map(|bucket| bucket.chain(|record| &record.next))
    }

    /// The record for `key`, made or brought out of retirement if need be.
    pub fn record(&self, key: Key, live: &mut Live, arena: &mut Arena) -> Result<&'static Record> {
        let mut chain = bucket(self.table(), key)?.chain(|record| &record.next);
        if let Some(record) = chain.find(|record| Key::of(record) == key) {
            record.target.store(key.target, Relaxed);
            return Ok(record);
        }
        let unused = match self.unused.get() {
            Some(unused @ [_, ..]) => unused,
            _ => &live.new_block()?.records,
        };
        let (record, rest) = unused.split_first().ok_or(Errno::NO_MEMORY)?;
        self.unused.set(Some(rest));
        record.site.store(key.site, Relaxed);
        record.target.store(key.target, Relaxed);
        record.site_module.store(key.site_module, Relaxed);
        record.target_module.store(key.target_module, Relaxed);
        insert(self.table(), record);

        self.record_count.update(|count| count + 1);
        if self.record_count.get() * SPARSENESS > self.table().len() {
            // A crowded table is only slower.
            _ = self.grow(self.table().len() * 2, arena);
        }
        Ok(record)
    }

    /// A fast path that this interrupts may miss its record, and then finds it by the slow one.
    fn grow(&self, size: usize, arena: &mut Arena) -> Result<()> {
        let larger: &'static [Link<Record>] = arena.slice(size)?;
        for bucket in self.table() {
            // `chain` has read each record's link before it yields the record.
            bucket.chain(|record| &record.next).for_each(|record| insert(larger, record));
        }
        sys::at(larger);
        self.buckets.set(larger.first());
        self.mask.store(size - 1, Release);
        Ok(())
    }
}

fn bucket(table: &[Link<Record>], key: Key) -> Result<&Link<Record>> {
    table.get(key.hash() & table.len().wrapping_sub(1)).ok_or(Errno::NO_MEMORY)
}

fn insert(table: &[Link<Record>], record: &'static Record) {
    if let Ok(bucket) = bucket(table, Key::of(record)) {
        record.next.set(bucket.get());
        bucket.set(Some(record));
    }
}

pub struct Threads {
    first: Link<Thread>,
    /// Its destructor tells us that a thread has ended.
    key: Option<u32>,
}

impl Threads {
    pub fn start(&mut self) {
        let mut key = 0;
        // A destructor of our own could be unloaded before the threads end. This one is libc's,
        // and all that it does is to zero what the value points to.
        // SAFETY: each value points to a `Thread::owner`, with room for a `sigset_t`.
        self.key =
            (unsafe { sys::pthread_key_create(&mut key, sys::sigemptyset) } == 0).then_some(key);
    }

    pub fn forget_all(&mut self) {
        self.first.set(None);
    }

    /// The list only grows at its front, so it may be followed after the lock is released.
    pub fn all(&self) -> impl Iterator<Item = &'static Thread> + use<> {
        self.first.chain(|thread| &thread.next)
    }

    pub fn records(&self) -> impl Iterator<Item = &'static Record> + use<> {
        self.all().flat_map(Thread::records)
    }

    /// Gives the calling thread a table: that of an ended thread, if there is one.
    pub fn enrol(
        &mut self,
        directory: &'static Directory,
        arena: &mut Arena,
    ) -> Result<&'static Thread> {
        let thread = match self.all().find(|thread| !thread.is_running()) {
            Some(ended) => ended,
            None => {
                let new: &Thread = arena.one()?;
                new.timer.set(None);
                new.grow(FIRST_TABLE_SIZE, arena)?;
                new.next.set(self.first.get());
                self.first.set(Some(new));
                new
            }
        };
        // A fast path that stands on this entry may miss its own, and then finds it by the slow one.
        if let Some(old_slot) = thread.slot.get() {
            let later =
                old_slot.chain(|other| &other.next_in_slot).map(|other| &other.next_in_slot);
            let mut links = [old_slot].into_iter().chain(later);
            let link = links.find(|link| link.get().is_some_and(|linked| ptr::eq(linked, thread)));
            link.inspect(|link| link.set(thread.next_in_slot.get()));
        }
        let slot = directory.slot(hook::thread_pointer());
        thread.tid.store(sys::tid(), Relaxed);
        thread.owner.store(hook::thread_pointer(), Relaxed);
        thread.next_in_slot.set(slot.get());
        thread.slot.set(Some(slot));
        slot.set(Some(thread));
        // SAFETY: the key is ours, and the value is what its destructor expects.
        self.key.map(|key| unsafe {
            sys::pthread_setspecific(
                key,
                ptr::from_ref(thread).byte_add(core::mem::offset_of!(Thread, owner)).cast(),
            )
        });
        Ok(thread)
    }
}

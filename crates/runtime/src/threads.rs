//! Each thread's hash table of records, and the directory in which a thread finds its own.
//!
//! The directory is keyed on the thread pointer. Thread-local storage would be a little faster,
//! but its fast kind makes `dlopen` fail once a hundred libraries use it.
//!
//! Nothing here takes a lock or blocks signals. A signal handler may come in at any point and do
//! the same, or never return. At worst a record or a table is then made twice, and the two add up.

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use arcprof_abi::link::Link;
use arcprof_abi::live::{Block, Header, PAUSE_SITE, RETIRED, Record};

use crate::memory::{Arena, Zeroed};
use crate::process::Process;
use crate::sys::{self, Result};
use crate::{hook, libc};

pub const DIRECTORY_BITS: u32 = 10;
pub const HASH_MULTIPLIER: u32 = 0x61c8_8647;
const FIRST_TABLE_SIZE: usize = 256;
/// Buckets for each record, at least. A collision costs a mispredicted branch.
const SPARSENESS: usize = 8;

/// A forked child finds this zeroed, so it cannot count into its parent's tables.
#[repr(C)]
pub struct Directory {
    slots: [Link<Thread>; 1 << DIRECTORY_BITS],
    threads: Link<Thread>,
    blocks: Link<OwnedBlock>,
    /// Only one table at a time moves to another slot.
    is_moving_table: AtomicBool,
    /// The thread pointer of the lock's holder.
    pub lock: AtomicUsize,
    pub belongs_to_this_process: AtomicBool,
}

/// A table passes, with its counts, to a new thread when its own has ended.
#[repr(C)]
pub struct Thread {
    pub next_in_slot: Link<Thread>,
    pub buckets: Link<Link<Record>>,
    /// One less than the number of buckets. It is read first, and only grows.
    pub mask: AtomicUsize,
    /// The thread pointer, or 0 when the thread has ended.
    pub owner: AtomicUsize,
    /// `owner` is cleared as a `sigset_t`, which reaches this far.
    rest_of_set: [AtomicUsize; 15],
    next: Link<Thread>,
    slot: Link<Link<Thread>>,
    block: Link<OwnedBlock>,
    record_count: AtomicUsize,
    is_growing: AtomicBool,
    /// For the sampler, which holds the lock.
    pub tid: AtomicU32,
    pub timer: Cell<Option<i32>>,
}

// SAFETY: it holds integers, links and an option that is set before it is read.
unsafe impl Zeroed for Thread {}

struct OwnedBlock {
    next: Link<OwnedBlock>,
    block: &'static Block,
    /// Of the file that it is in.
    header: &'static Header,
    used: AtomicUsize,
}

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

/// A key whose destructor marks a thread's table as free.
pub fn create_key() -> Option<u32> {
    let mut key = 0;
    // A destructor of our own could be unloaded before the threads end. This one is libc's.
    // SAFETY: each value points to a `Thread::owner`, with room for a `sigset_t`.
    (unsafe { libc::pthread_key_create(&raw mut key, libc::set_clearer()) } == 0).then_some(key)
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

    pub fn threads(&self) -> impl Iterator<Item = &'static Thread> + use<> {
        self.threads.chain(|thread| &thread.next)
    }

    /// All that this process has made, and those that are still unused.
    pub fn records(&self) -> impl Iterator<Item = &'static Record> + use<> {
        let records = self.blocks.chain(|owned| &owned.next).flat_map(|owned| &owned.block.records);
        records.filter(|record| record.site.load(Relaxed) != PAUSE_SITE)
    }

    /// Does by hand what the kernel does at a fork, if it is new enough.
    pub fn wipe(&self) {
        self.slots.iter().filter(|slot| slot.get().is_some()).for_each(|slot| slot.set(None));
        self.threads.set(None);
        self.blocks.set(None);
        self.is_moving_table.store(false, Relaxed);
        self.lock.store(0, Relaxed);
        self.belongs_to_this_process.store(false, Relaxed);
    }

    /// Takes the table of an ended thread out of its slot, for the calling thread.
    fn take_free_table(&self) -> Option<&'static Thread> {
        (!self.is_moving_table.swap(true, Acquire)).then_some(())?;
        let free = self.threads().find(|thread| !thread.is_running());
        if let Some((thread, slot)) = free.and_then(|thread| Some((thread, thread.slot.get()?))) {
            thread.owner.store(hook::thread_pointer(), Relaxed);
            // A fast path that stands on this entry may miss its own, and then takes the slow one.
            let after = thread.next_in_slot.get();
            let later = || slot.chain(|other| &other.next_in_slot).map(|other| &other.next_in_slot);
            _ = slot.replace(Some(thread), after)
                || later().any(|link| link.replace(Some(thread), after));
        }
        self.is_moving_table.store(false, Release);
        free
    }
}

impl Process {
    /// Gives the calling thread a table: that of an ended thread, if there is one.
    pub fn enrol_thread(&self) -> Result<&'static Thread> {
        let (directory, me) = (self.directory, hook::thread_pointer());
        let thread = match directory.take_free_table() {
            Some(free) => free,
            None => {
                let new: &Thread = self.arena.one()?;
                new.timer.set(None);
                new.owner.store(me, Relaxed);
                new.set_table(self.arena.slice(FIRST_TABLE_SIZE)?);
                directory.threads.push(new, &new.next);
                new
            }
        };
        thread.slot.set(Some(directory.slot(me)));
        directory.slot(me).push(thread, &thread.next_in_slot);
        let owner = ptr::from_ref(thread).wrapping_byte_add(core::mem::offset_of!(Thread, owner));
        // SAFETY: the key is ours, and the value is what its destructor expects.
        self.thread_key.map(|key| unsafe { libc::pthread_setspecific(key, owner.cast()) });
        Ok(thread)
    }
}

impl Thread {
    pub fn is_running(&self) -> bool {
        self.owner.load(Acquire) != 0
    }

    fn table(&self) -> &'static [Link<Record>] {
        let length = self.mask.load(Acquire) + 1;
        // SAFETY: `set_table` has exposed a slice of at least this length.
        let whole = |first| unsafe {
            core::slice::from_raw_parts(ptr::with_exposed_provenance(sys::at(first)), length)
        };
        self.buckets.get().map_or(&[], |first| whole(ptr::from_ref(first)))
    }

    fn set_table(&self, table: &'static [Link<Record>]) {
        sys::at(table);
        self.buckets.set(table.first());
        self.mask.store(table.len() - 1, Release);
    }

    /// The record for `key`, made or brought out of retirement if need be. `None` if the live
    /// file has no room.
    pub fn record(&self, key: Key, process: &Process) -> Option<&'static Record> {
        let mut chain = bucket(self.table(), key)?.chain(|record| &record.next);
        if let Some(record) = chain.find(|record| Key::of(record) == key) {
            record.target.store(key.target, Relaxed);
            return Some(record);
        }
        let record = self.unused_record(process)?;
        record.site.store(key.site, Relaxed);
        record.target.store(key.target, Relaxed);
        record.site_module.store(key.site_module, Relaxed);
        record.target_module.store(key.target_module, Relaxed);
        insert(self.table(), record);
        if self.record_count.fetch_add(1, Relaxed) * SPARSENESS >= self.table().len() {
            self.grow(&process.arena);
        }
        Some(record)
    }

    pub fn unused_record(&self, process: &Process) -> Option<&'static Record> {
        let extent = process.extent.get()?;
        // An earlier file does not describe the modules that were loaded since.
        if let Some(owned) = self.block.get().filter(|owned| ptr::eq(owned.header, extent.header))
            && let Some(record) = owned.block.records.get(owned.used.fetch_add(1, Relaxed))
        {
            return Some(record);
        }
        let (block, header) = (extent.new_block()?, extent.header);
        let owned = OwnedBlock { next: Link::empty(), block, header, used: 1.into() };
        let owned = process.arena.keep(owned).ok()?;
        process.directory.blocks.push(owned, &owned.next);
        self.block.set(Some(owned));
        block.records.first()
    }

    /// It may fail, since a crowded table is only slower.
    fn grow(&self, arena: &Arena) {
        if self.is_growing.swap(true, Acquire) {
            return;
        }
        if let Ok(larger) = arena.slice(self.table().len() * 2) {
            for bucket in self.table() {
                // `chain` has read each record's link before it yields the record.
                bucket.chain(|record| &record.next).for_each(|record| insert(larger, record));
            }
            self.set_table(larger);
        }
        self.is_growing.store(false, Release);
    }
}

fn bucket(table: &[Link<Record>], key: Key) -> Option<&Link<Record>> {
    table.get(key.hash() & table.len().wrapping_sub(1))
}

fn insert(table: &[Link<Record>], record: &'static Record) {
    bucket(table, Key::of(record)).inspect(|bucket| bucket.push(record, &record.next));
}

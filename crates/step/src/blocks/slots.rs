//! Each thread's counters. They lie in memory that we share with the program, so that they outlive
//! it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{Whence, lseek};

/// Offsets in a slot. The rest of what lies before `ARC_CHAINS` is for each architecture to use.
pub const ARC_BYTES_USED: u32 = 56;
pub const LOST_CALLS: u32 = 64;
/// Where the program sees the slot.
pub const OWN_ADDRESS: u32 = 72;
/// A hash table of chains of arcs. An arc has the next one's offset and the distance from the callee
/// to its copy, or 0, in 32 bits each; then the site, the callee and a count.
pub const ARC_CHAINS: u32 = 8 << 10;
pub const ARC_HASH_BITS: u32 = 13;
pub const ARCS: u32 = 64 << 10;
pub const ARC_SIZE: u32 = 32;
/// By the low bits of its page, the last address that a transfer out of a module has led to.
pub const EXITS: u32 = 8 << 20;
pub const EXIT_COUNT: u32 = 1 << 16;
/// A megabyte for each architecture to use.
pub const CACHES: u32 = EXITS + 8 * EXIT_COUNT;
pub const COUNTERS: u32 = CACHES + (1 << 20);
pub const ARC_BYTES: u32 = EXITS - ARCS;
pub const SLOT_SIZE: u64 = 128 << 20;
pub const MOST_COUNTERS: u32 = (SLOT_SIZE as u32 - COUNTERS) / 8;

/// The site of the arcs that count entries past a counter.
pub const INSIDE_BLOCK_SITE: i64 = -1;

pub fn counter_offset(counter: u32) -> u32 {
    COUNTERS + counter * 8
}

/// The offset of a slot in the pool.
#[derive(Clone, Copy)]
pub struct Slot(pub u64);

pub struct CountedArc {
    offset: u32,
    pub site: u64,
    /// An address in the copy.
    pub callee: u64,
    pub calls: u64,
}

/// The slots of a process and its forks, in a sparse file.
pub struct Pool {
    file: File,
    size: u64,
    free: Vec<Slot>,
}

impl Pool {
    pub fn new(file: File) -> Self {
        Self { file, size: 0, free: Vec::new() }
    }

    pub fn take(&mut self) -> Result<Slot> {
        if let Some(slot) = self.free.pop() {
            return Ok(slot);
        }
        self.size += SLOT_SIZE;
        self.file.set_len(self.size).context("cannot make room for counters; check `ulimit -f`")?;
        Ok(Slot(self.size - SLOT_SIZE))
    }

    pub fn give_back(&mut self, slot: Slot) -> io::Result<()> {
        self.clear(slot.0, SLOT_SIZE)?;
        self.free.push(slot);
        Ok(())
    }

    fn clear(&self, offset: u64, length: u64) -> io::Result<()> {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&self.file, mode, offset as i64, length as i64)?)
    }

    pub fn words(&self, slot: Slot, offset: u32, count: u32) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; count as usize * 8];
        self.file.read_exact_at(&mut bytes, slot.0 + u64::from(offset))?;
        Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
    }

    pub fn word(&self, slot: Slot, offset: u32) -> io::Result<u64> {
        Ok(self.words(slot, offset, 1)?[0])
    }

    pub fn set_word(&self, slot: Slot, offset: u32, word: u64) -> io::Result<()> {
        self.file.write_all_at(&word.to_le_bytes(), slot.0 + u64::from(offset))
    }

    /// The index and value of each word that is not 0. A short thread touches few pages.
    pub fn used_words(&self, slot: Slot, offset: u32, count: u32) -> io::Result<Vec<(u32, u64)>> {
        let start = slot.0 + u64::from(offset);
        let next = |index: u32, whence| match lseek(
            &self.file,
            start as i64 + 8 * i64::from(index),
            whence,
        ) {
            Err(Errno::ENXIO) => Ok(count),
            found => found.map(|at| ((at as u64 - start) / 8).min(count.into()) as u32),
        };
        let (mut used, mut end) = (Vec::new(), 0);
        loop {
            let first = next(end, Whence::SeekData)?;
            if first == count {
                return Ok(used);
            }
            end = next(first, Whence::SeekHole)?;
            let words = self.words(slot, offset + 8 * first, end - first)?;
            used.extend((first..).zip(words).filter(|&(_, word)| word != 0));
        }
    }

    pub fn clear_counters(&self, slot: Slot, counters: &Range<u32>) -> io::Result<()> {
        self.clear_part(slot, &(counter_offset(counters.start)..counter_offset(counters.end)))
    }

    pub fn arcs(&self, slot: Slot) -> io::Result<Vec<CountedArc>> {
        let used = self.word(slot, ARC_BYTES_USED)?.min(ARC_BYTES.into()) as u32;
        let words = self.words(slot, ARCS, used / 8)?;
        let arcs = words.as_chunks().0.iter().zip((ARCS..).step_by(ARC_SIZE as usize));
        let arc = |(&[links, site, callee, calls], offset): (&[u64; 4], u32)| CountedArc {
            offset,
            site,
            callee: callee.wrapping_add_signed(links as i64 >> 32),
            calls,
        };
        Ok(arcs.map(arc).filter(|arc| arc.calls > 0).collect())
    }

    pub fn clear_arc(&self, slot: Slot, arc: &CountedArc) -> io::Result<()> {
        self.file.write_all_at(&[0; 4], slot.0 + u64::from(arc.offset + 4))?;
        self.set_word(slot, arc.offset + 24, 0)
    }

    pub fn clear_part(&self, slot: Slot, offsets: &Range<u32>) -> io::Result<()> {
        self.clear(slot.0 + u64::from(offsets.start), offsets.len() as u64)
    }
}

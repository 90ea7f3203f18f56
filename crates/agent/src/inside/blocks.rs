//! The sampled blocks that are live, so that freeing any other costs one look at the filter.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};

use crate::memory::{BUCKETS, FILTER_SHIFT, FILTER_SIZE, Process};

/// In the filter: a block found its bucket full, so any block of this place may be a sample.
const OVERFLOWED: u8 = 0x80;

fn places(process: &Process, block: u64) -> (&AtomicU8, &[AtomicU64; 8]) {
    let place = (block >> FILTER_SHIFT) as usize % FILTER_SIZE;
    let bucket = ((place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % BUCKETS;
    (&process.filter[place], &process.buckets[bucket])
}

fn replace(bucket: &[AtomicU64; 8], old: u64, new: u64) -> bool {
    let mut candidates = bucket.iter().filter(|slot| slot.load(Relaxed) == old);
    candidates.any(|slot| slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

/// The program itself orders this before the block's `remove`.
pub fn add(process: &Process, block: u64) {
    let (count, bucket) = places(process, block);
    match replace(bucket, 0, block) {
        true => count.fetch_add(1, Relaxed),
        false => count.fetch_or(OVERFLOWED, Relaxed),
    };
}

/// Returns whether the block may have been a sample.
pub fn remove(process: &Process, block: u64) -> bool {
    let (count, bucket) = places(process, block);
    let is_found = count.load(Relaxed) != 0 && replace(bucket, block, 0);
    if is_found {
        count.fetch_sub(1, Relaxed);
    }
    is_found || count.load(Relaxed) & OVERFLOWED != 0
}

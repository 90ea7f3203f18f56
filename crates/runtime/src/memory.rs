//! Memory that comes straight from the kernel.

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{ptr, slice};

use arcprof_abi::link::Link;
use arcprof_abi::text;

use crate::sys::{self, Errno, Result};

/// A multiple of every page size.
pub const GRANULE: usize = 1 << 16;
pub const CACHE_LINE: usize = 64;

/// # Safety
/// All zeros must be a valid value, and the alignment at most a cache line.
pub unsafe trait Zeroed {}

// SAFETY: it is an integer.
unsafe impl Zeroed for u8 {}
// SAFETY: they are integers.
unsafe impl Zeroed for (usize, u64) {}
// SAFETY: null is an empty link.
unsafe impl<T> Zeroed for Link<T> {}
// SAFETY: any bytes will do, and nothing that the runtime keeps is aligned more strictly.
unsafe impl<T> Zeroed for MaybeUninit<T> {}

/// New zeroed pages.
#[inline(never)]
pub fn map(size: usize) -> Result<*mut u8> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: a mapping at an address that the kernel chooses replaces nothing.
    unsafe { sys::call(sys::MMAP, [0, size, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX]) }
        .map(ptr::with_exposed_provenance_mut)
}

/// # Safety
/// The pages must be ours, and no longer in use.
pub unsafe fn unmap(start: *mut u8, size: usize) {
    // SAFETY: the caller's promise.
    _ = unsafe { sys::call(sys::MUNMAP, [sys::at(start), size]) };
}

/// Lends `count` zeroed values to `work`.
pub fn with_scratch<T: Zeroed, R>(
    count: usize,
    work: impl FnOnce(&mut [T]) -> Result<R>,
) -> Result<R> {
    let size = (count * size_of::<T>()).max(1);
    let start = map(size)?;
    // SAFETY: the pages are new, zeroed and large enough, and the slice cannot outlive `work`.
    unsafe {
        let result = work(slice::from_raw_parts_mut(start.cast(), count));
        unmap(start, size);
        result
    }
}

/// Never frees, because another thread may be reading any of it without a lock.
pub struct Arena(Link<Chunk>);

/// The head of a mapping that is given out piece by piece.
struct Chunk {
    start: *mut u8,
    size: usize,
    used: AtomicUsize,
}

/// Takes `size` bytes of the `limit` that `used` counts, and returns their offset.
pub fn take(used: &AtomicUsize, size: usize, limit: usize) -> Option<usize> {
    let more = |used: usize| used.checked_add(size).filter(|&end| end <= limit);
    used.fetch_update(Relaxed, Relaxed, more).ok()
}

impl Arena {
    /// After this, `size` bytes can be had without a system call. They cost nothing until then.
    pub fn reserve(&self, size: usize) -> Result<()> {
        if self.0.get().is_some_and(|chunk| chunk.size - chunk.used.load(Relaxed) >= size) {
            return Ok(());
        }
        let size = (2 * size).next_multiple_of(GRANULE);
        let start = map(size)?;
        // SAFETY: the pages are new, aligned and mapped for ever.
        self.0.set(Some(unsafe {
            start.cast::<Chunk>().write(Chunk { start, size, used: CACHE_LINE.into() });
            &*start.cast()
        }));
        Ok(())
    }

    /// Takes no lock, and makes a system call only once the reserve is used up.
    pub fn slice<T: Zeroed>(&self, count: usize) -> Result<&'static mut [T]> {
        let start = self.allocate((count * size_of::<T>()).max(1).next_multiple_of(CACHE_LINE))?;
        // SAFETY: the range is zeroed, aligned, mapped for ever and given out only once.
        Ok(unsafe { slice::from_raw_parts_mut(start.cast(), count) })
    }

    fn allocate(&self, size: usize) -> Result<*mut u8> {
        loop {
            if let Some(chunk) = self.0.get()
                && let Some(offset) = take(&chunk.used, size, chunk.size)
            {
                return Ok(chunk.start.wrapping_add(offset));
            }
            self.reserve(size)?;
        }
    }

    pub fn one<T: Zeroed>(&self) -> Result<&'static mut T> {
        self.slice(1)?.first_mut().ok_or(Errno::NO_MEMORY)
    }

    pub fn keep<T>(&self, value: T) -> Result<&'static T> {
        Ok(self.one::<MaybeUninit<T>>()?.write(value))
    }

    pub fn copy(&self, bytes: &[u8]) -> Result<&'static [u8]> {
        let room = self.slice(bytes.len())?;
        text::copy(bytes, room);
        Ok(room)
    }
}

//! Memory that comes straight from the kernel.

use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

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

/// New zeroed pages.
pub fn map(size: usize) -> Result<*mut u8> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: a mapping at an address that the kernel chooses replaces nothing.
    unsafe { sys::call(sys::MMAP, [0, size, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX]) }
        .map(ptr::with_exposed_provenance_mut)
}

/// Copies what fits. Unlike `copy_from_slice`, it links no panic into the host.
pub fn copy(from: &[u8], to: &mut [u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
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
        let result = work(core::slice::from_raw_parts_mut(start.cast(), count));
        _ = sys::call(sys::MUNMAP, [sys::at(start), size]);
        result
    }
}

/// Never frees, because another thread may be reading any of it without a lock.
pub struct Arena {
    next: *mut u8,
    left: usize,
}

impl Arena {
    pub fn slice<T: Zeroed>(&mut self, count: usize) -> Result<&'static mut [T]> {
        let size = (count * size_of::<T>()).max(1).next_multiple_of(CACHE_LINE);
        if size > self.left {
            let mapped = size.next_multiple_of(GRANULE);
            (self.next, self.left) = (map(mapped)?, mapped);
        }
        let start = self.next;
        (self.next, self.left) = (start.wrapping_add(size), self.left - size);
        // SAFETY: the range is zeroed, aligned, mapped for ever and given out only once.
        Ok(unsafe { core::slice::from_raw_parts_mut(start.cast(), count) })
    }

    pub fn one<T: Zeroed>(&mut self) -> Result<&'static mut T> {
        self.slice(1)?.first_mut().ok_or(Errno::NO_MEMORY)
    }

    pub fn copy(&mut self, bytes: &[u8]) -> Result<&'static [u8]> {
        let room = self.slice(bytes.len())?;
        copy(bytes, room);
        Ok(room)
    }

    /// Leaves the current pages, which another thread may have been dividing at a fork.
    pub fn abandon(&mut self) {
        self.left = 0;
    }
}

/// A pointer that may be followed without the lock.
#[repr(transparent)]
pub struct Link<T>(AtomicPtr<T>);

impl<T: 'static> Link<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: it is null, or came from a `&'static T` in `set`.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    pub fn set(&self, target: Option<&'static T>) {
        self.0.store(
            target.map_or(ptr::null_mut(), |target| ptr::from_ref(target).cast_mut()),
            Ordering::Release,
        );
    }

    /// The list that starts here and goes on through `next`.
    pub fn chain<N: Fn(&T) -> &Self>(
        &self,
        next: N,
    ) -> impl Iterator<Item = &'static T> + use<T, N> {
        core::iter::successors(self.get(), move |item| next(item).get())
    }
}

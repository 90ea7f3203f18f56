//! The buffer into which the kernel writes an event's records.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;

const RECORD_HEADER_SIZE: usize = 8;

pub struct Ring {
    control: *mut perf_event_mmap_page,
    page_size: usize,
    size: usize,
    /// Holds a record that wraps around the end.
    joined: Vec<u8>,
}

// SAFETY: the mapping belongs to this value alone, and to no thread in particular.
unsafe impl Send for Ring {}

impl Ring {
    /// `size` is in bytes: a power of two. The ring has at least a page.
    pub fn map(event: BorrowedFd, size: usize) -> io::Result<Self> {
        // SAFETY: neither call touches existing memory.
        let (page_size, size, address) = unsafe {
            let page_size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let size = size.max(page_size);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            (
                page_size,
                size,
                libc::mmap(
                    std::ptr::null_mut(),
                    page_size + size,
                    access,
                    libc::MAP_SHARED,
                    event.as_raw_fd(),
                    0,
                ),
            )
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { control: address.cast(), page_size, size, joined: Vec::new() })
    }

    /// How far the kernel has written, and how far we have read.
    fn positions(&self) -> (&AtomicU64, &AtomicU64) {
        // SAFETY: both fields are aligned, live as long as `self`, and are only accessed atomically.
        unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*self.control).data_head),
                AtomicU64::from_ptr(&raw mut (*self.control).data_tail),
            )
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Among all the bytes that were ever written.
    pub fn unread_part(&self) -> Range<u64> {
        let (head, tail) = self.positions();
        tail.load(Ordering::Relaxed)..head.load(Ordering::Acquire)
    }

    /// The `length` unread bytes from `offset` on, in two parts if they wrap around.
    fn unread(&self, offset: usize, length: usize) -> Option<(&[u8], &[u8])> {
        let (head, tail) = self.positions();
        let (head, tail) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        ((offset + length) as u64 <= head - tail).then_some(())?;
        let start = (tail as usize + offset) % self.size;
        let first = length.min(self.size - start);
        // SAFETY: both parts lie in the mapping, between tail and head, where the kernel does not write.
        unsafe {
            let data = self.control.cast::<u8>().add(self.page_size);
            Some((
                std::slice::from_raw_parts(data.add(start), first),
                std::slice::from_raw_parts(data, length - first),
            ))
        }
    }

    /// The kind and size of the oldest record. Records are aligned, so a header never wraps.
    pub fn peek(&self) -> Option<(u32, usize)> {
        let &[a, b, c, d, _, _, low, high] = self.unread(0, RECORD_HEADER_SIZE)?.0 else {
            return None;
        };
        Some((
            u32::from_ne_bytes([a, b, c, d]),
            usize::from(u16::from_ne_bytes([low, high])).max(RECORD_HEADER_SIZE),
        ))
    }

    /// The aligned word at `offset` in the oldest record.
    pub fn peek_word(&self, offset: usize) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.unread(offset, 8)?.0.first_chunk()?))
    }

    /// Gives `read` the oldest record, header included, and then frees its room.
    pub fn pop<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (_, size) = self.peek()?;
        let mut joined = std::mem::take(&mut self.joined);
        let result = match self.unread(0, size)? {
            (whole, []) => read(whole),
            (first, second) => {
                joined.clear();
                joined.extend_from_slice(first);
                joined.extend_from_slice(second);
                read(&joined)
            }
        };
        self.joined = joined;
        self.positions().1.fetch_add(size as u64, Ordering::Release);
        Some(result)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows from it any more.
        unsafe { libc::munmap(self.control.cast(), self.page_size + self.size) };
    }
}

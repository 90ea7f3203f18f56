//! Moves records out of the kernel's buffers, which hold few, into memory, in order of time.
//!
//! Without a higher priority, the thread that unwinds samples and opens files gets one share of a
//! CPU among many, so it pays for a few milliseconds of work with a wait that no buffer outlasts.
//! A thread that only copies stays within its share, and gets a CPU whenever a buffer fills.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use rustc_hash::FxHashMap;

use super::fields::Fields;
use super::record::Record;
use super::ring::Ring;
use super::sample::{Sample, SampleFormat};
use crate::clock::now_ns;
use crate::priority::spawn_prompt_thread;

/// Beyond this, records are left in the kernel's buffers, which count what they lose.
const MOST_BYTES: usize = 64 << 20;
/// About a second of samples.
const RESERVED_BYTES: usize = 8 << 20;
const LARGEST_RECORD: usize = 1 << 16;

/// `O` tells the buffers apart.
pub struct Records<O> {
    bytes: Vec<u8>,
    /// For each record, where it ends in `bytes`.
    index: Vec<(usize, O)>,
    /// Where a buffer was so full that records may be missing: after so many records, and until
    /// that time. The kernel itself tells of a loss only when it is over.
    pub gaps: Vec<(usize, u64)>,
}

pub struct Backlog<O> {
    shared: Arc<Shared<O>>,
    copier: Option<JoinHandle<()>>,
    taken: Records<O>,
}

struct Shared<O> {
    state: Mutex<State<O>>,
    /// Wakes the copier when a buffer fills, or `ending` is written to.
    alarms: Epoll,
    ending: EventFd,
}

struct Source<O> {
    ring: Ring,
    origin: O,
    /// The places in its unread part from which on it was nearly full.
    full_at: VecDeque<u64>,
}

struct State<O> {
    format: SampleFormat,
    rings: Vec<Source<O>>,
    records: Records<O>,
    /// The threads whose stacks are not wanted, each from that time on.
    stackless: FxHashMap<u32, u64>,
}

impl<O: Copy + Send + 'static> Backlog<O> {
    pub fn start(format: SampleFormat) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                format,
                rings: Vec::new(),
                records: Records::reserved(),
                stackless: Default::default(),
            }),
            alarms: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            ending: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        });
        shared.alarms.add(&shared.ending, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let its = shared.clone();
        let (copier, _) = spawn_prompt_thread(move || its.copy_until_ending())?;
        Ok(Self { shared, copier: Some(copier), taken: Records::reserved() })
    }

    /// `event` is the one whose buffer `ring` is.
    pub fn add(&self, event: BorrowedFd, ring: Ring, origin: O) -> io::Result<()> {
        self.shared.state().rings.push(Source { ring, origin, full_at: VecDeque::new() });
        Ok(self.shared.alarms.add(event, EpollEvent::new(EpollFlags::EPOLLIN, 0))?)
    }

    /// Saves copying the stacks of samples that will be left out.
    pub fn drop_stacks_of(&self, threads: impl Iterator<Item = (u32, u64)>) {
        let stackless = &mut self.shared.state().stackless;
        stackless.clear();
        stackless.extend(threads);
    }

    /// The records since the last call, and the time up to which they are complete.
    pub fn take(&mut self) -> (&Records<O>, u64) {
        self.taken.bytes.clear();
        self.taken.index.clear();
        self.taken.gaps.clear();
        let mut state = self.shared.state();
        let horizon = state.copy();
        std::mem::swap(&mut state.records, &mut self.taken);
        (&self.taken, horizon)
    }
}

impl<O> Backlog<O> {
    /// Ends the copier and unmaps the buffers.
    pub fn close(&mut self) {
        if let Some(copier) = self.copier.take() {
            _ = self.shared.ending.write(1);
            _ = copier.join();
        }
        self.shared.state().rings.clear();
    }
}

impl<O> Drop for Backlog<O> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<O> Shared<O> {
    fn state(&self) -> MutexGuard<'_, State<O>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn copy_until_ending(&self)
    where
        O: Copy,
    {
        while self.ending.read().is_err() {
            _ = self.alarms.wait(&mut [EpollEvent::empty(); 16], EpollTimeout::NONE);
            let mut state = self.state();
            if state.records.bytes.len() < MOST_BYTES {
                state.copy();
            }
        }
    }
}

impl<O: Copy> State<O> {
    /// Returns the time of the call. Newer records stay: what caused them may not be visible yet.
    fn copy(&mut self) -> u64 {
        let (horizon, format) = (now_ns(), self.format);
        let next = |index: usize, ring: &Ring| {
            let time = next_time(ring, &format).filter(|&time| time <= horizon)?;
            Some(Reverse((time, index)))
        };
        let mut oldest: BinaryHeap<_> =
            self.rings.iter().enumerate().filter_map(|(index, it)| next(index, &it.ring)).collect();
        while let Some(Reverse((_, index))) = oldest.pop() {
            let Source { ring, origin, full_at } = &mut self.rings[index];
            let read = ring.unread_part().start;
            ring.pop(|record| {
                self.records.push(record, *origin, split_at_stack(record, &format, &self.stackless))
            });
            let unread = ring.unread_part();
            // Past this, a large record may have found no room, though small ones still did.
            let safe_end = read + ring.size().saturating_sub(LARGEST_RECORD) as u64;
            full_at.extend((unread.end > safe_end).then_some(safe_end));
            while full_at.pop_front_if(|safe_end| *safe_end < unread.start).is_some() {
                self.records.gaps.push((self.records.index.len(), now_ns()));
            }
            oldest.extend(next(index, ring));
        }
        horizon
    }
}

impl<O: Copy> Records<O> {
    /// Growing would wait for a lock of the address space, whose holder may be waiting for a CPU.
    /// Only the part that is used takes memory.
    fn reserved() -> Self {
        let mut records = Self { bytes: Vec::new(), index: Vec::new(), gaps: Vec::new() };
        _ = records.bytes.try_reserve(RESERVED_BYTES);
        records
    }

    /// A sample has room for the largest stack. Only the part that the kernel filled is kept.
    fn push(&mut self, record: &[u8], origin: O, parts: Option<[&[u8]; 3]>) {
        match parts {
            Some([before, stack, after]) => {
                let length = (stack.len() as u64).to_ne_bytes();
                let size = ((before.len() + stack.len() + 16 + after.len()) as u16).to_ne_bytes();
                for part in [&before[..6], &size, &before[8..], &length, stack, &length, after] {
                    self.bytes.extend_from_slice(part);
                }
            }
            None => self.bytes.extend_from_slice(record),
        }
        self.index.push((self.bytes.len(), origin));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], O)> {
        let mut start = 0;
        self.index.iter().map(move |&(end, origin)| {
            (&self.bytes[std::mem::replace(&mut start, end)..end], origin)
        })
    }
}

/// When the oldest record in `ring` was made.
fn next_time(ring: &Ring, format: &SampleFormat) -> Option<u64> {
    let (kind, size) = ring.peek()?;
    ring.peek_word(8 + format.time_offset(kind, size as u64 - 8)? as usize)
}

/// A sample has the size of the room for its stack, the room, and how much of it is filled.
/// Returns what comes before those, the filled part, and what comes after them.
fn split_at_stack<'a>(
    record: &'a [u8],
    format: &SampleFormat,
    stackless: &FxHashMap<u32, u64>,
) -> Option<[&'a [u8]; 3]> {
    let whole = Record::take(&mut Fields::native(record))?;
    let sample = (whole.kind == PERF_RECORD_SAMPLE).then(|| Sample::read(format, whole.body))??;
    let registers = Some(sample.registers.rest).filter(|registers| !registers.is_empty())?;
    let length = registers.as_ptr_range().end.addr() - record.as_ptr().addr();
    // Without room, the last of the three is missing too, and nothing can be saved.
    let room = Fields::native(&record[length..]).u64().filter(|&room| room > 0)?;
    let is_wanted = stackless.get(&sample.task.tid).is_none_or(|&since| sample.time < since);
    let after = record.get(length + 16 + room as usize..)?;
    Some([&record[..length], if is_wanted { sample.stack } else { &[] }, after])
}

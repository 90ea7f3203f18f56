//! Moves records out of the kernel's buffers, which hold few, into memory, in order of time.
//!
//! Without a higher priority, the thread that unwinds samples and opens files gets one share of a
//! CPU among many, so it pays for a few milliseconds of work with a wait that no buffer outlasts.
//! A thread that only copies stays within its share, and gets a CPU whenever a buffer fills.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use arcprof_linux::now_ns;
use arcprof_linux::perf::{Fields, Record, Ring, Sample};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use rustc_hash::FxHashMap;

use super::format::{FORMAT, next_time};
use crate::sampler::spawn_prompt_thread;

/// Beyond this, records are left in the kernel's buffers, which count what they lose.
const MOST_BYTES: usize = 64 << 20;
/// About a second of samples.
const RESERVED_BYTES: usize = 8 << 20;

/// Where a record comes from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub cpu: i32,
    pub is_for_young: bool,
}

#[derive(Default)]
pub(super) struct Records {
    bytes: Vec<u8>,
    /// For each record, where it ends in `bytes`.
    index: Vec<(usize, Origin)>,
}

pub(super) struct Backlog {
    shared: Arc<Shared>,
    copier: Option<JoinHandle<()>>,
    taken: Records,
}

struct Shared {
    state: Mutex<State>,
    /// Wakes the copier when a buffer fills, or `ending` is written to.
    alarms: Epoll,
    ending: EventFd,
}

struct State {
    rings: Vec<(Ring, Origin)>,
    records: Records,
    /// The threads whose stacks are not wanted, each from that time on.
    stackless: FxHashMap<u32, u64>,
}

impl Backlog {
    pub fn start() -> io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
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
    pub fn add(&self, event: BorrowedFd, ring: Ring, origin: Origin) -> io::Result<()> {
        self.shared.state().rings.push((ring, origin));
        Ok(self.shared.alarms.add(event, EpollEvent::new(EpollFlags::EPOLLIN, 0))?)
    }

    /// Saves copying the stacks of samples that will be left out.
    pub fn drop_stacks_of(&self, threads: FxHashMap<u32, u64>) {
        self.shared.state().stackless = threads;
    }

    /// The records since the last call, and the time up to which they are complete.
    pub fn take(&mut self) -> (&Records, u64) {
        self.taken.bytes.clear();
        self.taken.index.clear();
        let mut state = self.shared.state();
        let horizon = state.copy();
        std::mem::swap(&mut state.records, &mut self.taken);
        (&self.taken, horizon)
    }

    /// Ends the copier and unmaps the buffers.
    pub fn close(&mut self) {
        if let Some(copier) = self.copier.take() {
            _ = self.shared.ending.write(1);
            _ = copier.join();
        }
        self.shared.state().rings.clear();
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn copy_until_ending(&self) {
        while self.ending.read().is_err() {
            _ = self.alarms.wait(&mut [EpollEvent::empty(); 16], EpollTimeout::NONE);
            let mut state = self.state();
            if state.records.bytes.len() < MOST_BYTES {
                state.copy();
            }
        }
    }
}

impl State {
    /// Returns the time of the call. Newer records stay: what caused them may not be visible yet.
    fn copy(&mut self) -> u64 {
        let horizon = now_ns();
        let next = |index: usize, ring: &Ring| {
            let time = next_time(ring).filter(|&time| time <= horizon)?;
            Some(Reverse((time, index)))
        };
        let mut oldest: BinaryHeap<_> =
            self.rings.iter().enumerate().filter_map(|(index, it)| next(index, &it.0)).collect();
        while let Some(Reverse((_, index))) = oldest.pop() {
            let (ring, origin) = &mut self.rings[index];
            ring.pop(|record| self.records.push(record, *origin, &self.stackless));
            oldest.extend(next(index, ring));
        }
        horizon
    }
}

impl Records {
    /// Growing would wait for a lock of the address space, whose holder may be waiting for a CPU.
    /// Only the part that is used takes memory.
    fn reserved() -> Self {
        let mut records = Self::default();
        _ = records.bytes.try_reserve(RESERVED_BYTES);
        records
    }

    /// A sample has room for the largest stack. Only the part that the kernel filled is kept.
    fn push(&mut self, record: &[u8], origin: Origin, stackless: &FxHashMap<u32, u64>) {
        match split_at_stack(record, stackless) {
            Some((before, stack)) => {
                let length = (stack.len() as u64).to_ne_bytes();
                let size = ((before.len() + stack.len() + 16) as u16).to_ne_bytes();
                for part in [&before[..6], &size, &before[8..], &length, stack, &length] {
                    self.bytes.extend_from_slice(part);
                }
            }
            None => self.bytes.extend_from_slice(record),
        }
        self.index.push((self.bytes.len(), origin));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Origin)> {
        let mut start = 0;
        self.index.iter().map(move |&(end, origin)| {
            (&self.bytes[std::mem::replace(&mut start, end)..end], origin)
        })
    }
}

/// A sample ends with the size of the room for its stack, the room, and how much of it is filled.
/// Returns what comes before those, and the filled part.
fn split_at_stack<'a>(
    record: &'a [u8],
    stackless: &FxHashMap<u32, u64>,
) -> Option<(&'a [u8], &'a [u8])> {
    let whole = Record::take(&mut Fields::native(record))?;
    let sample =
        (whole.kind == PERF_RECORD_SAMPLE).then(|| Sample::read(&FORMAT, whole.body))??;
    let registers = Some(sample.registers.rest).filter(|registers| !registers.is_empty())?;
    let length = registers.as_ptr_range().end.addr() - record.as_ptr().addr();
    // Without room, the last word is missing too, and nothing can be saved.
    let is_wanted = stackless.get(&sample.task.tid).is_none_or(|&since| sample.time < since);
    (length + 8 < record.len())
        .then_some((&record[..length], if is_wanted { sample.stack } else { &[] }))
}

//! Hands over the hits of all threads, in order of time, since a call may end in another thread
//! than it began in.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use arcprof_instrument::ring::{Hook, Record, tag_at};
use arcprof_linux::Task;
use arcprof_symbols::Binary;

use crate::clock::TickClock;
use crate::family::Family;
use crate::native::ticks;
use crate::rings::{Cursor, RingView};
use crate::shared::{Chore, Shared};
use crate::upkeep::{approve_pages, reclaim_if_dead};

/// The rings of further threads give back their memory whenever they have been read.
const RESIDENT_RINGS: usize = 32;
const RECLAIM_INTERVAL: Duration = Duration::from_secs(1);

pub struct RawHit<'a> {
    pub hook: Hook,
    pub task: Task,
    /// On the monotonic clock.
    pub time_ns: u64,
    /// How long the thread has waited for us or for the kernel so far.
    pub stalled_ns: u64,
    pub frame: u64,
    pub return_address: u64,
    pub caller_registers: u32,
    pub caller_words: u32,
    /// The words and blocks of the hook's fetch.
    pub payload: &'a [[u8; 8]],
    /// The same for all hits whose processes have the same code at the same addresses.
    pub layout: u64,
    family: &'a Family,
    record: &'a Record,
}

impl RawHit<'_> {
    /// The thread may give up at any time, so ask again after reading its memory.
    pub fn is_waiting(&self) -> bool {
        self.record.is_waiting.load(Acquire) != 0
    }

    /// The file that holds an address of its process, and the link-time address.
    pub fn place(&self, address: u64) -> Option<(Arc<Binary>, u64)> {
        let module = self.family.module_at(self.layout as u32, address)?;
        Some((module.file.binary.clone(), address.wrapping_sub(module.bias)))
    }
}

pub trait Receiver {
    fn hit(&mut self, hit: &RawHit);

    /// The beginning of a call and its return, with no other hit of the thread between them.
    fn whole_call(&mut self, probe: u32, first: &RawHit, last: &RawHit);

    /// Hits of the thread have been dropped since its last one.
    fn lost_track(&mut self, tid: u32);

    /// The thread has ended, or has started another program.
    fn left(&mut self, tid: u32);

    fn dropped(&mut self, hook: Hook, hits: u64);

    /// The numbers of all probes are below this.
    fn probes(&mut self) -> u32;
}

pub struct HitReader {
    shared: Arc<Shared>,
    clock: TickClock,
    families: Vec<Rings>,
    families_met: u64,
    payloads: [Vec<[u8; 8]>; 2],
    next_approval: Instant,
    next_reclaim: Instant,
}

struct Rings {
    family: Arc<Family>,
    number: u64,
    threads: Vec<Thread>,
}

/// As its last record had them.
#[derive(Default)]
struct Thread {
    cursor: Cursor,
    task: u64,
    layout: u32,
    gaps: u8,
    stalled_ticks: u64,
    stalled_ns: u64,
}

impl HitReader {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let (families, families_met, payloads) = Default::default();
        let (clock, next_approval, next_reclaim) = (shared.clock, Instant::now(), Instant::now());
        Self { shared, clock, families, families_met, payloads, next_approval, next_reclaim }
    }

    /// Readable when a thread waits, or its ring is filling up.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }

    /// Returns a time before which no more hits are to come.
    pub fn drain(&mut self, receiver: &mut impl Receiver) -> u64 {
        _ = self.shared.bell.read();
        self.clock.adjust();
        let horizon = ticks();
        for family in std::mem::take(&mut *self.shared.unread.lock()) {
            self.families_met += 1;
            self.families.push(Rings { family, number: self.families_met, threads: Vec::new() });
        }
        let are_gone: Vec<_> =
            self.families.iter().map(|it| it.family.is_gone.load(Acquire)).collect();
        let mut due = BinaryHeap::new();
        for (place, Rings { family, threads, .. }) in self.families.iter_mut().enumerate() {
            threads.resize_with(family.arena.tables_used(threads.len()), Thread::default);
            for (index, thread) in threads.iter_mut().enumerate() {
                let ring = RingView::of(&family.arena, index);
                thread.cursor.refresh(ring);
                let next = thread.cursor.peek(ring).map(|it| ring.record(it).ticks.load(Relaxed));
                due.extend(next.map(|ticks| Reverse((ticks, place, index))));
            }
        }
        // Nothing is that far ahead but what the program has damaged.
        let unripe = horizon..horizon.saturating_add(self.clock.ticks_in(1_000_000_000));
        while let Some(Reverse((_, place, index))) =
            due.pop().filter(|it| are_gone[it.0.1] || !unripe.contains(&it.0.0))
        {
            let until = due.peek().map_or(horizon, |Reverse((ticks, ..))| horizon.min(*ticks));
            let next = self.read_until(until, place, index, receiver);
            let Rings { family, threads, .. } = &self.families[place];
            threads[index].cursor.show_progress(RingView::of(&family.arena, index));
            due.extend(next.map(|ticks| Reverse((ticks, place, index))));
        }
        self.families.iter().for_each(|it| report_dropped(&it.family, receiver));
        let mut are_gone = are_gone.into_iter();
        for gone in self.families.extract_if(.., |_| are_gone.next() == Some(true)) {
            gone.threads.iter().for_each(|thread| receiver.left(task_of(thread.task).tid));
        }
        self.look_after_threads();
        self.clock.time_ns(horizon)
    }

    /// Reads at least one record. Gives the ticks of the first that is left.
    fn read_until(
        &mut self,
        until: u64,
        place: usize,
        index: usize,
        receiver: &mut impl Receiver,
    ) -> Option<u64> {
        let Rings { family, number, threads } = &mut self.families[place];
        let (ring, thread) = (RingView::of(&family.arena, index), &mut threads[index]);
        let [first_payload, last_payload] = &mut self.payloads;
        let mut start = thread.cursor.peek(ring)?;
        loop {
            let (record, mut end) = (ring.record(start), ring.read(start, first_payload));
            thread.check_continuity(record, receiver);
            let first = thread.hit(record, first_payload, (family, *number), &self.clock);
            let (is_waiting, next) = (first.is_waiting(), ring.record(end));
            match first.hook {
                Hook::TailCall if !family.watches_return(thread.layout, first.return_address) => {
                    let (family, offset) = (family.clone(), family.arena.offset_of(record));
                    let (tid, address, tag) = (first.task.tid, first.return_address, tag_at(start));
                    self.shared.add_chore(Chore::WatchReturn { family, tid, address, offset, tag });
                }
                Hook::Reached(probe)
                    if !is_waiting
                        && !thread.cursor.has_holes()
                        && ring.is_complete(end)
                        && ends_call(next, probe, record) =>
                {
                    end = ring.read(end, last_payload);
                    let last = thread.hit(next, last_payload, (family, *number), &self.clock);
                    receiver.whole_call(probe, &first, &last);
                }
                _ => {
                    receiver.hit(&first);
                    if is_waiting {
                        family.arena.answer(family.arena.offset_of(record), tag_at(start));
                    }
                }
            }
            if thread.cursor.advance(start, end) {
                receiver.lost_track(first.task.tid);
            }
            thread.cursor.give_room(ring, |position, length| {
                if index >= RESIDENT_RINGS {
                    family.arena.free_ring(index, position, length);
                }
            });
            start = thread.cursor.peek(ring)?;
            match ring.record(start).ticks.load(Relaxed) {
                ticks if ticks > until => return Some(ticks),
                _ => {}
            }
        }
    }

    fn look_after_threads(&mut self) {
        /// Where mappings cannot be asked for one by one, each question takes long.
        const REST_PER_COST: u32 = 20;
        let now = Instant::now();
        let (approves, reclaims) = (now >= self.next_approval, now >= self.next_reclaim);
        for Rings { family, threads, .. } in &self.families {
            for (index, thread) in threads.iter().enumerate() {
                let state = RingView::of(&family.arena, index).state;
                if approves {
                    approve_pages(family, state, thread.layout);
                }
                if reclaims && threads.len() > RESIDENT_RINGS {
                    reclaim_if_dead(family, index, state);
                }
            }
        }
        if approves {
            self.next_approval = now + REST_PER_COST * now.elapsed();
        }
        if reclaims {
            self.next_reclaim = now + RECLAIM_INTERVAL;
        }
    }
}

impl Thread {
    fn check_continuity(&mut self, record: &Record, receiver: &mut impl Receiver) {
        let (task, gaps) = (record.task.load(Relaxed), record.gaps.load(Relaxed));
        if task != self.task {
            receiver.left(task_of(std::mem::replace(&mut self.task, task)).tid);
        }
        if gaps != std::mem::replace(&mut self.gaps, gaps) {
            receiver.lost_track(task_of(task).tid);
        }
    }

    #[inline(always)]
    fn hit<'a>(
        &mut self,
        record: &'a Record,
        payload: &'a [[u8; 8]],
        (family, number): (&'a Family, u64),
        clock: &TickClock,
    ) -> RawHit<'a> {
        let stalled = record.stalled.load(Relaxed);
        if stalled != self.stalled_ticks {
            let more = stalled.wrapping_sub(std::mem::replace(&mut self.stalled_ticks, stalled));
            self.stalled_ns = self.stalled_ns.wrapping_add(clock.span_ns(more));
        }
        self.layout = record.layout.load(Relaxed);
        RawHit {
            hook: Hook::of_number(record.hook.load(Relaxed)),
            task: task_of(self.task),
            time_ns: clock.time_ns(record.ticks.load(Relaxed)),
            stalled_ns: self.stalled_ns,
            frame: record.frame.load(Relaxed),
            return_address: record.return_address.load(Relaxed),
            caller_registers: record.caller_registers.load(Relaxed),
            caller_words: record.caller_words.load(Relaxed),
            payload,
            layout: number << 32 | u64::from(self.layout),
            family,
            record,
        }
    }
}

fn task_of(word: u64) -> Task {
    Task { pid: word as u32, tid: (word >> 32) as u32 }
}

fn ends_call(record: &Record, probe: u32, beginning: &Record) -> bool {
    let facts =
        |it: &Record| (it.frame.load(Relaxed), it.task.load(Relaxed), it.gaps.load(Relaxed));
    record.hook.load(Relaxed) == Hook::Returning(probe).number()
        && record.is_waiting.load(Relaxed) == 0
        && facts(record) == facts(beginning)
}

fn report_dropped(family: &Family, receiver: &mut impl Receiver) {
    if family.arena.header().has_dropped.swap(0, Acquire) != 0 {
        for number in 0..Hook::Reached(receiver.probes()).number() {
            match family.arena.dropped(number).swap(0, Relaxed) {
                0 => {}
                hits => receiver.dropped(Hook::of_number(number), hits),
            }
        }
    }
}

//! A thread and its ring.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::cpu::{self, FUTEX, GETPID, GETTID, syscall, ticks};
use crate::memory::{Fast, Process, RING_WORDS, Room};
use crate::record::{Header, kind};

const RING: u64 = RING_WORDS as u64;
/// In place of a table's offset.
const NO_TABLE_LEFT: u64 = 1;

#[derive(Clone, Copy)]
pub struct Thread<'a> {
    pub process: &'a Process,
    pub fast: &'a Fast,
    pub room: &'a Room,
}

/// A record that has room and is not yet visible.
pub struct Draft<'a> {
    room: &'a Room,
    position: u64,
    end: u64,
}

impl Draft<'_> {
    #[inline]
    pub fn push(&mut self, word: u64) {
        self.room.ring[(self.position % RING) as usize].set(word);
        self.position = self.position.wrapping_add(1);
    }

    #[inline]
    pub fn publish(self) -> u64 {
        self.room.writer.head.store(self.end, Release);
        self.end
    }
}

/// One of the patcher's words that the settings name.
fn shared<'a, T>(address: u64) -> &'a T {
    // SAFETY: the recorder has given its address, and it stays mapped while the agent does.
    unsafe { &*(address as *const T) }
}

fn has_recorder(process: &Process) -> bool {
    const TID_MASK: u32 = 0x3fff_ffff;
    shared::<AtomicU32>(process.settings.owner).load(Relaxed) & TID_MASK != 0
}

fn count_as_lost(process: &Process) {
    if has_recorder(process) {
        shared::<AtomicU64>(process.settings.lost).fetch_add(1, Relaxed);
    }
}

impl<'a> Thread<'a> {
    /// # Safety
    /// `table` must be what the patcher has given the thread.
    #[inline]
    pub unsafe fn new(process: &'a Process, table: u64) -> Option<Self> {
        if table == NO_TABLE_LEFT {
            count_as_lost(process);
            return None;
        }
        let before = |distance| process.settings.arena.wrapping_add(table).wrapping_sub(distance);
        let (fast, room) = (before(Fast::DISTANCE), before(process.settings.room_distance));
        Some(Self { process, fast: shared(fast), room: shared(room) })
    }

    pub fn count_as_lost(self) {
        count_as_lost(self.process);
    }

    #[inline]
    pub fn is_exact(self) -> bool {
        self.process.settings.sample_ticks == 0
    }

    pub fn layout(self) -> u64 {
        shared::<AtomicU32>(self.process.settings.layout).load(Relaxed).into()
    }

    /// Whether there is a recorder that knows the thread. Without one, few hooks come here again.
    #[inline]
    pub fn is_wanted(self) -> bool {
        if !has_recorder(self.process) {
            self.fast.countdown.set(u64::MAX);
            [&self.fast.frame, &self.fast.is_armed, &self.fast.waiting]
                .iter()
                .for_each(|word| word.set(0));
            return false;
        }
        self.fast.task.get() != 0 || self.introduce()
    }

    #[cold]
    fn introduce(self) -> bool {
        // SAFETY: these take no arguments.
        let [pid, tid] = [GETPID, GETTID].map(|call| unsafe { syscall(call, [0; 4]) });
        let (own, told) = (tid << 32 | pid, AtomicU64::new(0));
        // In another pid namespace, the recorder knows it by other ids.
        if self.process.plain_pid.get() != pid {
            cpu::ask_for_ids(&told);
            self.process.plain_pid.set(if told.load(Relaxed) == own { pid } else { 0 });
        }
        let task = Some(told.into_inner()).filter(|&told| told != 0).unwrap_or(own);
        let is_told = self.write(kind::THREAD, 0, 0, [task]);
        self.fast.task.set(if is_told { task } else { 0 });
        let writer = &self.room.writer;
        writer.random.set(ticks() ^ task.rotate_left(17));
        // The room's last thread may have been sampled sparsely.
        writer.debt.set(0);
        writer.shift.set(0);
        writer.later_bytes.set(0);
        self.fast.countdown.set(0);
        is_told
    }

    #[inline]
    pub fn write<const N: usize>(self, kind: u8, detail: u8, slot: u16, words: [u64; N]) -> bool {
        let Some(mut draft) = self.draft(kind, detail, slot, N) else { return false };
        words.into_iter().for_each(|word| draft.push(word));
        draft.publish();
        true
    }

    /// `None` if the record is lost.
    #[inline]
    pub fn draft(self, kind: u8, detail: u8, slot: u16, words: usize) -> Option<Draft<'a>> {
        let header = Header { kind, detail, slot, words: (words as u32).wrapping_add(2) };
        let position = self.room.writer.head.load(Relaxed);
        let end = position.wrapping_add(header.words.into());
        if end > self.room.writer.limit.get() && !self.make_room(end) {
            return None;
        }
        let mut draft = Draft { room: self.room, position, end };
        draft.push(header.to_word());
        draft.push(ticks());
        Some(draft)
    }

    /// The tail is read only at each quarter of the ring.
    #[cold]
    fn make_room(self, end: u64) -> bool {
        let tail = || self.room.reader.tail.load(Acquire);
        if end.wrapping_sub(tail()) > RING {
            if !self.await_tail(end.wrapping_sub(RING)) {
                return false;
            }
        } else if end.wrapping_sub(tail()) >= RING / 4 {
            self.ring();
        }
        self.room.writer.limit.set(end.wrapping_add(RING / 4).min(tail().wrapping_add(RING)));
        true
    }

    fn ring(self) {
        const WAKE: u64 = 1;
        let doorbell = self.process.settings.doorbell;
        shared::<AtomicU32>(doorbell).fetch_add(1, SeqCst);
        // SAFETY: it does not touch the word.
        unsafe { syscall(FUTEX, [doorbell, WAKE, i32::MAX as u64, 0]) };
    }

    /// Gives up at once if the recorder has not moved since it last did, and counts that as a loss.
    #[cold]
    pub fn await_tail(self, position: u64) -> bool {
        const WAIT: u64 = 0;
        /// Time alone would not do: both sides may have been stopped, as by Ctrl-Z.
        const FEWEST_SLEEPS: u64 = 100;
        let (reader, stuck_at) = (&self.room.reader, &self.room.writer.stuck_at);
        let (began, moment) = (ticks(), [0u64, 20_000_000]);
        reader.is_awaited.store(1, SeqCst);
        let mut sleeps = 0;
        let has_come = loop {
            let (seen, tail) = (reader.progress.load(SeqCst), reader.tail.load(SeqCst));
            if tail >= position {
                break true;
            }
            if stuck_at.get() == tail.wrapping_add(1)
                || !has_recorder(self.process)
                || (sleeps > FEWEST_SLEEPS && self.is_out_of_patience(began))
            {
                stuck_at.set(tail.wrapping_add(1));
                self.count_as_lost();
                break false;
            }
            if sleeps == 0 {
                self.ring();
            }
            sleeps += 1;
            let (word, timeout) = (reader.progress.as_ptr() as u64, moment.as_ptr() as u64);
            // SAFETY: it only reads the two.
            unsafe { syscall(FUTEX, [word, WAIT, seen.into(), timeout]) };
        };
        reader.is_awaited.store(0, Relaxed);
        has_come
    }

    fn is_out_of_patience(self, since: u64) -> bool {
        ticks().saturating_sub(since) > self.process.settings.patience_ticks
    }
}

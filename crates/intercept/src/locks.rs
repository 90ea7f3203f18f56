//! The ledger of locks: who waits, and whose holding that is owed to.
//!
//! A holder shows itself when it lets go, since it must then wake a waiter. It is charged with the
//! time that each waiter has spent since the holder before.

use std::sync::Arc;

use arcprof_instrument::intercepts::LockKind;
use arcprof_profile::{Amount, Intercepted};
use rustc_hash::FxHashMap;

use crate::event::{Event, Origin};
use crate::stacks::Stacks;

/// How far into a lock its futexes may lie.
const FUTEX_OFFSETS: [u64; 4] = [0, 4, 8, 12];
const RECENT_WAKES: usize = 256;

/// An address in a process, or in all those of a family if they may share it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    pub space: u64,
    pub address: u64,
}

impl Address {
    fn before(self, offset: u64) -> Self {
        Self { address: self.address.wrapping_sub(offset), ..self }
    }
}

/// Where a lock starts, and how far its futexes reach, given one and the value that it is awaited at.
pub fn extent(kind: LockKind, futex: Address, value: u32) -> (Address, u64) {
    /// Of glibc's word of readers: one of them is waiting.
    const READER_WAITS: u32 = 4;
    let is_second_word = !futex.address.is_multiple_of(8);
    let (offset, reach) = match kind {
        // musl's mutex has its type first.
        LockKind::PthreadMutex => (if is_second_word { 4 } else { 0 }, 4),
        LockKind::PthreadRwLock if is_second_word => (12, 12),
        LockKind::PthreadRwLock => (if value < READER_WAITS { 8 } else { 0 }, 12),
        LockKind::RustMutex => (0, 0),
        LockKind::RustRead => (0, 4),
        LockKind::RustWrite => (4, 4),
    };
    (futex.before(offset), reach)
}

struct Wait {
    origin: Origin,
    futex: Address,
    /// Up to when it is in the waiter's events, and in some holder's.
    counted: u64,
    charged: u64,
    last_holder: Option<Origin>,
}

struct Lock {
    name: Arc<str>,
    reach: u64,
    waits: Vec<Wait>,
    /// The ticks of waits that gave up, which the next to let go has caused, and one of those waiters.
    owed: Option<(u64, Origin)>,
}

/// By kind, origin and lock: the ticks, and when the last ended.
#[derive(Default)]
struct Sums(FxHashMap<(Intercepted, Origin, Arc<str>), (u64, u64)>);

impl Sums {
    fn add(&mut self, kind: Intercepted, origin: &Origin, lock: &Arc<str>, ticks: u64, end: u64) {
        let (sum, last) = self.0.entry((kind, origin.clone(), lock.clone())).or_default();
        (*sum, *last) = (sum.saturating_add(ticks), end.max(*last));
    }
}

pub struct Locks {
    contended: FxHashMap<Address, Lock>,
    /// By thread.
    awaited: FxHashMap<u32, Address>,
    /// A wait may be recorded just after the wake-up that makes it needless.
    recent_wakes: Vec<Option<(Address, Origin)>>,
    sums: Sums,
}

fn recent_slot(futex: Address) -> usize {
    (futex.address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % RECENT_WAKES
}

fn since(mark: &mut u64, ticks: u64) -> u64 {
    ticks.saturating_sub(std::mem::replace(mark, ticks.max(*mark)))
}

impl Locks {
    pub fn new() -> Self {
        let (contended, awaited, sums) = Default::default();
        Self { contended, awaited, recent_wakes: vec![None; RECENT_WAKES], sums }
    }

    pub fn wait(
        &mut self,
        origin: Origin,
        futex: Address,
        (start, reach): (Address, u64),
        name: Arc<str>,
        ticks: u64,
    ) {
        // As when a signal handler has left the last wait by `longjmp`.
        self.end_wait(origin.actor.task.tid, false, ticks);
        self.awaited.insert(origin.actor.task.tid, start);
        let new = || Lock { name, reach, waits: Vec::new(), owed: None };
        let wait = Wait { origin, futex, counted: ticks, charged: ticks, last_holder: None };
        self.contended.entry(start).or_insert_with(new).waits.push(wait);
    }

    pub fn wake(&mut self, holder: Origin, futex: Address, ticks: u64) {
        let holds_it = |&offset: &u64| {
            self.contended.get(&futex.before(offset)).is_some_and(|it| offset <= it.reach)
        };
        if let Some(start) =
            FUTEX_OFFSETS.into_iter().find(holds_it).map(|offset| futex.before(offset))
            && let Some(lock) = self.contended.get_mut(&start)
        {
            let mut caused = lock.owed.take().map_or(0, |(ticks, _)| ticks);
            for wait in &mut lock.waits {
                caused = caused.saturating_add(since(&mut wait.charged, ticks));
                wait.last_holder = Some(holder.clone());
            }
            self.sums.add(Intercepted::LockHeld, &holder, &lock.name, caused, ticks);
            if lock.waits.is_empty() {
                self.contended.remove(&start);
            }
        }
        self.recent_wakes[recent_slot(futex)] = Some((futex, holder));
    }

    /// Unless it `was_woken`, the lock is still held.
    pub fn end_wait(&mut self, tid: u32, was_woken: bool, ticks: u64) {
        let Some(start) = self.awaited.remove(&tid) else { return };
        let Some(lock) = self.contended.get_mut(&start) else { return };
        let Some(index) = lock.waits.iter().position(|it| it.origin.actor.task.tid == tid) else {
            return;
        };
        let mut wait = lock.waits.swap_remove(index);
        self.sums.add(
            Intercepted::LockWait,
            &wait.origin,
            &lock.name,
            since(&mut wait.counted, ticks),
            ticks,
        );
        let recent =
            self.recent_wakes[recent_slot(wait.futex)].as_ref().filter(|it| it.0 == wait.futex);
        let rest = since(&mut wait.charged, ticks);
        match wait.last_holder.as_ref().or(recent.map(|it| &it.1)).filter(|_| was_woken) {
            Some(holder) => self.sums.add(Intercepted::LockHeld, holder, &lock.name, rest, ticks),
            None => lock.owed.get_or_insert((0, wait.origin)).0 += rest,
        }
        if lock.waits.is_empty() && lock.owed.is_none() {
            self.contended.remove(&start);
        }
    }

    /// What has gone before does not count.
    pub fn restart(&mut self, ticks: u64) {
        self.sums = Sums::default();
        for lock in self.contended.values_mut() {
            lock.owed = None;
            lock.waits.iter_mut().for_each(|it| (it.counted, it.charged) = (ticks, ticks));
        }
    }

    /// Counts the waits that go on, so that even a deadlock is in the file.
    pub fn pass(&mut self, ticks: u64) {
        for Lock { name, waits, .. } in self.contended.values_mut() {
            for wait in waits {
                self.sums.add(
                    Intercepted::LockWait,
                    &wait.origin,
                    name,
                    since(&mut wait.counted, ticks),
                    ticks,
                );
            }
        }
    }

    /// The holders that never let go have no stack, and are listed under a waiter's thread.
    pub fn finish(&mut self, ticks: u64) {
        Vec::from_iter(self.awaited.keys().copied())
            .into_iter()
            .for_each(|tid| self.end_wait(tid, false, ticks));
        for (_, Lock { name, owed, .. }) in self.contended.drain() {
            if let Some((owed, waiter)) = owed {
                let unknown = Origin { stack: Stacks::UNKNOWN, ..waiter };
                self.sums.add(Intercepted::LockHeld, &unknown, &name, owed, ticks);
            }
        }
    }

    pub fn pending_events(&self) -> usize {
        self.sums.0.len()
    }

    pub fn take_events(&mut self, events: &mut Vec<Event>, nanoseconds: impl Fn(u64) -> u64) {
        for ((kind, origin, lock), (sum, ticks)) in self.sums.0.drain().filter(|it| it.1.0 > 0) {
            let amount = Amount::new(1, nanoseconds(sum));
            events.push(Event { kind, origin, lock: Some(lock), amount, ticks });
        }
    }
}

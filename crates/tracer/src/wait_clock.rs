//! Tells when a thread's wait began, and when its time is up.
//!
//! The kernel keeps no record of how long an interrupted call has waited. So a thread of ours looks
//! now and then at how often each traced thread has blocked, and notes since when that number holds.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use arcprof_linux::ptrace::{ALARM, Tracee, catch_alarm};
use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use nix::sys::signal::{SigSet, SigmaskHow};
use rustc_hash::FxHashMap;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
/// Keeps the looks below 1% of a CPU.
const INTERVAL_PER_THREAD: Duration = Duration::from_millis(3);
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
/// The alarm is repeated, since it may come just before the tracer's sleep.
const ALARM_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Notes {
    /// How often each thread has blocked, and when that was first seen.
    blocks: FxHashMap<Tracee, Option<(u64, Instant)>>,
    deadlines: FxHashMap<Tracee, Instant>,
}

#[derive(Default)]
struct Shared {
    notes: Mutex<Notes>,
    is_due: AtomicBool,
    /// The tracer sleeps, and wants to be woken now and then.
    is_asleep: AtomicBool,
    is_done: AtomicBool,
}

pub struct WaitClock {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl WaitClock {
    /// When the wait began from which the thread has just come to a stop: never too early.
    pub fn start_of_wait(&self, tracee: Tracee) -> Instant {
        let seen = self.shared.notes().blocks.get(&tracee).copied().flatten();
        // The stop counts as one more.
        let is_same = |(blocks, _): &(u64, Instant)| times_blocked(tracee) == Some(blocks + 1);
        seen.filter(is_same).map_or_else(Instant::now, |(_, since)| since)
    }

    pub fn set_deadline(&self, tracee: Tracee, deadline: Option<Instant>) {
        let Some(deadline) = deadline else {
            self.shared.notes().deadlines.remove(&tracee);
            return;
        };
        self.shared.notes().deadlines.insert(tracee, deadline);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    pub fn start() -> Result<Self> {
        catch_alarm()?;
        let shared = Arc::new(Shared::default());
        let (its, tracer) = (shared.clone(), pthread_self());
        // The new thread must take none of the signals that the tracer waits for.
        let mut mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = std::thread::Builder::new().spawn(move || its.run(tracer));
        mask.remove(ALARM);
        mask.thread_set_mask()?;
        Ok(Self { shared, thread: Some(thread.context("cannot start a thread")?) })
    }

    /// Runs a blocking call, which is interrupted if it takes long.
    pub fn interrupting<T>(&self, call: impl FnOnce() -> T) -> T {
        self.shared.is_asleep.store(true, Relaxed);
        let result = call();
        self.shared.is_asleep.store(false, Relaxed);
        result
    }

    pub fn watch(&self, tracee: Tracee) {
        self.shared.notes().blocks.insert(tracee, None);
    }

    pub fn forget(&self, tracee: Tracee) {
        let mut notes = self.shared.notes();
        notes.blocks.remove(&tracee);
        notes.deadlines.remove(&tracee);
    }

    pub fn take_overdue(&self) -> Vec<Tracee> {
        if !self.shared.is_due.swap(false, Relaxed) {
            return Vec::new();
        }
        let (mut notes, now) = (self.shared.notes(), Instant::now());
        notes.deadlines.extract_if(|_, due| *due <= now).map(|(tracee, _)| tracee).collect()
    }
}

impl Drop for WaitClock {
    fn drop(&mut self) {
        self.shared.is_done.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl Shared {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, tracer: Pthread) {
        let mut next_look = Instant::now() + SHORTEST_INTERVAL;
        while !self.is_done.load(Relaxed) {
            if Instant::now() >= next_look {
                let interval = SHORTEST_INTERVAL.max(INTERVAL_PER_THREAD * self.look());
                next_look = Instant::now() + interval;
            }
            let first = self.notes().deadlines.values().copied().min();
            let left = first.unwrap_or(next_look).min(next_look) - Instant::now();
            if first.is_some_and(|deadline| deadline <= Instant::now()) {
                self.is_due.store(true, Relaxed);
                _ = pthread_kill(tracer, ALARM);
                std::thread::park_timeout(ALARM_INTERVAL);
            } else {
                std::thread::park_timeout(left.min(LONGEST_SLEEP));
                if self.is_asleep.load(Relaxed) {
                    _ = pthread_kill(tracer, ALARM);
                }
            }
        }
    }

    /// Returns the number of threads.
    fn look(&self) -> u32 {
        let threads = Vec::from_iter(self.notes().blocks.keys().copied());
        for &tracee in &threads {
            if let Some(blocks) = times_blocked(tracee)
                && let Some(seen) = self.notes().blocks.get_mut(&tracee)
                && seen.is_none_or(|(before, _)| before != blocks)
            {
                *seen = Some((blocks, Instant::now()));
            }
        }
        threads.len() as u32
    }
}

pub(crate) fn times_blocked(tracee: Tracee) -> Option<u64> {
    tracee.status().ok()?.times_blocked()
}

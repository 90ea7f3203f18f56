//! What the reader of the agents' records needs of the patcher.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use arcprof_agent::memory::Room;
use arcprof_instrument::arena::TABLE_BLANK;

use crate::arena::set_and_wake;
use crate::clock::TickClock;
use crate::family::Family;
use crate::files::File;
use crate::layouts::Loaded;
use crate::shared::Shared;

#[derive(Clone)]
pub struct Agents(pub(crate) Arc<Shared>);

impl Agents {
    /// Readable when a thread waits, or its ring is filling up.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.0.agent_bell.as_fd()
    }

    pub fn silence_bell(&self) {
        _ = self.0.agent_bell.read();
    }

    pub fn clock(&self) -> TickClock {
        self.0.clock
    }

    pub fn files(&self) -> Vec<Arc<File>> {
        self.0.files.all()
    }

    /// Each is given once.
    pub fn new_families(&self) -> impl Iterator<Item = AgentFamily> + use<> {
        std::mem::take(&mut *self.0.new_agents.lock()).into_iter().map(AgentFamily)
    }
}

/// A program and its forks.
pub struct AgentFamily(Arc<Family>);

impl AgentFamily {
    pub fn is_gone(&self) -> bool {
        self.0.is_gone.load(Acquire)
    }

    /// At least `known`.
    pub fn rooms_used(&self, known: usize) -> usize {
        self.0.arena.tables_used(known)
    }

    pub fn room(&self, index: usize) -> &Room {
        self.0.arena.agent_of(index).0
    }

    /// Gives the thread the ring up to `position`, and with that any answer.
    pub fn release(&self, index: usize, position: u64) {
        let reader = &self.room(index).reader;
        reader.tail.store(position, SeqCst);
        if reader.is_awaited.load(SeqCst) != 0 {
            set_and_wake(&reader.progress, reader.progress.load(Relaxed).wrapping_add(1));
        }
    }

    /// The threads of a process that has ended do not all give back their rooms. With counts or
    /// probes, a room is not ours alone to give.
    pub fn reclaim(&self, index: usize, pid: u32) {
        let ((room, fast), header) = (self.0.arena.agent_of(index), self.0.arena.header());
        if fast.task.get() as u32 == pid
            && header.counts_calls.load(Relaxed) | header.is_probed.load(Relaxed) == 0
        {
            let words = [&fast.task, &fast.frame, &fast.countdown, &fast.is_armed, &fast.waiting];
            words.into_iter().chain([&room.writer.busy_at]).for_each(|word| word.set(0));
            header.table_layouts[index].store(TABLE_BLANK, Release);
        }
    }

    pub fn take_lost(&self) -> u64 {
        self.0.arena.header().lost_by_agent.swap(0, Relaxed)
    }

    /// The latest first, with those that have been replaced.
    pub fn modules(&self, layout: u32) -> Vec<Arc<Loaded>> {
        self.0.modules_in(layout)
    }

    pub fn all_modules(&self) -> Vec<Arc<Loaded>> {
        self.0.modules()
    }

    /// What its arena takes of the machine's memory.
    pub fn resident_bytes(&self) -> u64 {
        self.0.arena.file().metadata().map_or(0, |it| it.blocks() * 512)
    }
}

//! Enters each record where it belongs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arcprof_agent::memory::{Room, STACK_SLOTS};
use arcprof_agent::record::{Header, MOST_FRAMES, kind};
use arcprof_linux::Task;
use arcprof_linux::procfs::Memory;
use arcprof_patcher::AgentFamily;
use arcprof_profile::LabelValue;
use arcprof_symbols::DebugSearch;
use rustc_hash::FxHashMap;

use crate::code::{Files, Layout, ThreadCode};
use crate::heap::{Block, Heap};
use crate::locks::{Address, Locks, extent};
use crate::processes::Process;
use crate::ring::{Ring, origin_in, word};
use crate::stacks::Stacks;

/// Further locks have the name `(other)`.
const MOST_LOCK_NAMES: usize = 10_000;

pub struct Ledgers {
    pub files: Files,
    pub stacks: Stacks,
    pub heap: Heap,
    pub locks: Locks,
    lock_names: FxHashMap<String, Arc<str>>,
    words: Vec<u64>,
}

impl Ledgers {
    pub fn new(search: DebugSearch, start: u64) -> Self {
        Self {
            files: Files::new(search),
            stacks: Stacks::new(),
            heap: Heap::new(start),
            locks: Locks::new(),
            lock_names: FxHashMap::default(),
            words: Vec::new(),
        }
    }

    pub fn end_thread(&mut self, ring: &mut Ring, ticks: u64) {
        if let Some((actor, _)) = ring.owner.take() {
            actor.has_ended.store(true, Relaxed);
            self.locks.end_wait(actor.task.tid, false, ticks);
        }
        self.end_resizing(ring);
        ring.forget_sites();
    }

    fn end_resizing(&mut self, ring: &mut Ring) -> Option<(u64, Block)> {
        ring.resizing.take().inspect(|&(_, block)| self.heap.pin(block, false))
    }

    /// The record is at the ring's position, and has the process's last ticks.
    #[inline]
    pub fn enter(
        &mut self,
        header: Header,
        (family, room): (&AgentFamily, &Room),
        ring: &mut Ring,
        process: &mut Process,
    ) {
        let (ticks, slot) = (process.last_ticks, usize::from(header.slot).min(STACK_SLOTS));
        let words = [2, 3].map(|offset| word(room, ring.position + offset));
        match header.kind {
            kind::ALLOCATED => {
                let site = match ring.slots[slot] {
                    [_, site, generation] if generation == ring.generation => site,
                    _ => self.find_site(ring, slot),
                };
                self.heap.allocate(&mut process.blocks, site, words, header.detail, ticks);
            }
            kind::FREED => _ = self.heap.free(&mut process.blocks, words[0], ticks),
            kind::STACK | kind::QUESTION => {
                let number = words[0] as u32;
                if process.layout.number != number {
                    process.layout = Layout::new(number, family.modules(number), &mut self.files);
                }
                ring.slots[slot] = [self.add_stack(header, room, ring, process), 0, 0];
            }
            _ => self.enter_rare(header, (slot, words), ring, process),
        }
    }

    #[inline(never)]
    fn add_stack(
        &mut self,
        header: Header,
        room: &Room,
        ring: &Ring,
        process: &mut Process,
    ) -> u32 {
        let Some((actor, _)) = &ring.owner else { return Stacks::UNKNOWN };
        let Task { pid, tid } = actor.task;
        let offsets = 3..u64::from(header.words).min(3 + MOST_FRAMES as u64);
        self.words.clear();
        self.words.extend(offsets.map(|offset| word(room, ring.position + offset)));
        let code = ThreadCode { files: &self.files, layout: &process.layout, tid };
        if header.kind == kind::STACK {
            return self.stacks.add_walked(&self.words, header.detail != 0, &code, pid);
        }
        process.memory = process.memory.take().or_else(|| Memory::for_reading(tid).ok());
        self.stacks.add_asked(&self.words, (&code, pid, process.memory.as_ref()), &room.answer)
    }

    #[cold]
    fn find_site(&mut self, ring: &mut Ring, slot: usize) -> u32 {
        let origin = origin_in(ring, slot);
        let stack = origin.stack;
        let site = *ring.sites.entry(stack).or_insert_with(|| self.heap.add_site(origin));
        ring.slots[slot] = [stack, site, ring.generation];
        site
    }

    #[inline(never)]
    fn enter_rare(
        &mut self,
        header: Header,
        (slot, [first, second]): (usize, [u64; 2]),
        ring: &mut Ring,
        process: &mut Process,
    ) {
        let ticks = process.last_ticks;
        let Some(Task { pid, tid }) = ring.owner.as_ref().map(|owner| owner.0.task) else { return };
        let has_detail = header.detail != 0;
        let futex = Address {
            space: if has_detail { process.family << 32 } else { pid.into() },
            address: first,
        };
        match header.kind {
            kind::RESIZING => {
                self.end_resizing(ring);
                ring.resizing =
                    self.heap.free(&mut process.blocks, first, ticks).map(|it| (first, it));
                ring.resizing.inspect(|&(_, block)| self.heap.pin(block, true));
            }
            kind::KEPT => {
                if let Some((address, block)) = self.end_resizing(ring) {
                    self.heap.revive(&mut process.blocks, address, block, ticks);
                }
            }
            kind::WAITING => {
                let origin = origin_in(ring, slot);
                if let Some(kind) = self.stacks.lock_kind(origin.stack, &self.files) {
                    let extent = extent(kind, futex, second as u32);
                    let name = self.name_of_lock(extent.0.address, &process.layout);
                    self.locks.wait(origin, futex, extent, name, ticks);
                }
            }
            kind::EXITING => {
                process.is_exiting = true;
                self.heap.abandon(std::mem::take(&mut process.blocks), ticks);
            }
            kind::WOKEN => self.locks.end_wait(tid, has_detail, ticks),
            kind::WAKING => self.locks.wake(origin_in(ring, slot), futex, ticks),
            _ => {}
        }
    }

    fn name_of_lock(&mut self, address: u64, layout: &Layout) -> Arc<str> {
        let name = match layout.place(address).and_then(|place| self.files.variable_at(place)) {
            Some(name) => name,
            None => format!("{address:#x}"),
        };
        let has_room =
            self.lock_names.len() < MOST_LOCK_NAMES || self.lock_names.contains_key(&name);
        let name = if has_room { name } else { LabelValue::OTHER.into() };
        self.lock_names.entry(name).or_insert_with_key(|name| name.as_str().into()).clone()
    }
}

//! Reads the records of all threads in order of time, since one may free what another has allocated.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use arcprof_agent::memory::STACK_SLOTS;
use arcprof_agent::record::{Header, kind};
use arcprof_linux::Task;
use arcprof_linux::procfs::Status;
use arcprof_patcher::{AgentFamily, Agents, TickClock, ticks};
use arcprof_profile::{ModuleKind, Resident};
use arcprof_symbols::DebugSearch;
use rustc_hash::FxHashMap;

use crate::event::{Actor, Event};
use crate::heap::Heap;
use crate::ledgers::Ledgers;
use crate::processes::Process;
use crate::ring::{RING, Ring, word};

/// Events are summed over this time, or over as much more as keeps their rate down.
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
const PERIOD_PER_ORIGIN: Duration = Duration::from_micros(200);
const SHORTEST_REST: Duration = Duration::from_millis(4);
/// Looking at the processes takes no more than this part of the time.
const REST_PER_COST: u32 = 100;
/// So few are looked at whenever another begins, so that those which run in turn do not add up.
const FEW_PROCESSES: usize = 32;

struct Family {
    shared: AgentFamily,
    number: u64,
    program: Arc<str>,
    rings: Vec<Ring>,
}

pub struct Reader {
    agents: Agents,
    pub clock: TickClock,
    families: Vec<Family>,
    processes: FxHashMap<u64, Process>,
    /// Of families and of processes.
    last_number: u64,
    pub ledgers: Ledgers,
    pub events: Vec<Event>,
    /// The threads that have begun since this was last taken.
    pub new_actors: Vec<Arc<Actor>>,
    pub resident: Option<Resident>,
    pub lost: u64,
    period_began: Instant,
    next_look: Instant,
}

impl Reader {
    pub fn new(agents: Agents, search: DebugSearch) -> Self {
        let (families, processes, last_number, events, new_actors, resident, lost) =
            Default::default();
        let ledgers = Ledgers::new(search, ticks());
        let (clock, period_began, next_look) = (agents.clock(), Instant::now(), Instant::now());
        Self {
            agents,
            clock,
            families,
            processes,
            last_number,
            ledgers,
            events,
            new_actors,
            resident,
            lost,
            period_began,
            next_look,
        }
    }

    /// What has happened so far does not count.
    pub fn restart(&mut self) {
        let now = self.drain();
        (self.ledgers.heap, self.resident, self.lost) = (Heap::new(now), None, 0);
        self.ledgers.locks.restart(now);
        self.events.clear();
        self.processes.values_mut().for_each(|process| process.blocks = Default::default());
        for ring in self.families.iter_mut().flat_map(|family| &mut family.rings) {
            ring.forget_sites();
            ring.resizing = None;
        }
    }

    /// Returns the ticks up to which all is known.
    pub fn drain(&mut self) -> u64 {
        self.agents.silence_bell();
        self.clock.adjust();
        let horizon = ticks();
        for shared in self.agents.new_families() {
            self.last_number += 1;
            let (number, program, rings) = (self.last_number, "".into(), Vec::new());
            self.families.push(Family { shared, number, program, rings });
        }
        let gone = Vec::from_iter(
            self.families.iter().filter(|it| it.shared.is_gone()).map(|it| it.number),
        );
        let mut due = BinaryHeap::new();
        for (place, Family { shared, rings, .. }) in self.families.iter_mut().enumerate() {
            self.lost = self.lost.saturating_add(shared.take_lost());
            rings.resize_with(shared.rooms_used(rings.len()), Ring::default);
            for (index, ring) in rings.iter_mut().enumerate() {
                let room = shared.room(index);
                ring.head = room.writer.head.load(Acquire).min(ring.position + RING);
                due.extend(ring.next_ticks(room).map(|ticks| Reverse((ticks, place, index))));
            }
        }
        // Nothing is that far ahead but what the program has damaged.
        let unripe = horizon + 1..horizon.saturating_add(self.clock.ticks_in(1_000_000_000));
        while let Some(Reverse((_, place, index))) =
            due.pop().filter(|it| !unripe.contains(&it.0.0))
        {
            let until = due.peek().map_or(horizon, |Reverse((ticks, ..))| horizon.min(*ticks));
            let next = self.read_until((until, horizon), place, index);
            due.extend(next.map(|ticks| Reverse((ticks, place, index))));
        }
        for Family { shared, rings, .. } in &mut self.families {
            for (index, ring) in
                rings.iter_mut().enumerate().filter(|it| it.1.released != it.1.position)
            {
                ring.released = ring.position;
                shared.release(index, ring.position);
            }
        }
        self.processes.values_mut().for_each(|it| it.has_ended |= gone.contains(&it.family));
        if Instant::now() >= self.next_look || !gone.is_empty() {
            self.look_at_processes(true, horizon);
        }
        let is_read = |family: &Family| family.rings.iter().all(|ring| ring.position >= ring.head);
        let has_processes =
            |family: &Family| self.processes.values().any(|it| it.family == family.number);
        self.families
            .retain(|it| !(gone.contains(&it.number) && is_read(it) && !has_processes(it)));
        let origins = self.ledgers.heap.active.len() + self.ledgers.locks.pending_events();
        if self.period_began.elapsed() >= SHORTEST_PERIOD.max(PERIOD_PER_ORIGIN * origins as u32) {
            self.end_period();
        }
        horizon
    }

    pub fn end_period(&mut self) {
        self.period_began = Instant::now();
        self.ledgers.heap.take_events(&mut self.events);
        self.ledgers.locks.take_events(&mut self.events, |ticks| self.clock.span_ns(ticks));
    }

    /// All that is live has leaked.
    pub fn finish(&mut self, ticks: u64) {
        self.processes
            .drain()
            .for_each(|(_, process)| self.ledgers.heap.abandon(process.blocks, ticks));
        self.ledgers.locks.finish(ticks);
    }

    /// Reads at least one record. Gives the ticks of the first that is left.
    fn read_until(
        &mut self,
        (until, horizon): (u64, u64),
        place: usize,
        index: usize,
    ) -> Option<u64> {
        let Family { shared, rings, .. } = &self.families[place];
        let (room, position) = (shared.room(index), rings[index].position);
        if Header::of_word(word(room, position)).kind == kind::THREAD {
            let (ticks, task) = (word(room, position + 1), word(room, position + 2));
            self.begin_thread(
                place,
                index,
                Task { pid: task as u32, tid: (task >> 32) as u32 },
                ticks.min(horizon),
            );
        }
        let Family { shared, rings, .. } = &mut self.families[place];
        let (room, ring) = (shared.room(index), &mut rings[index]);
        let mut process = ring.owner.as_ref().and_then(|owner| self.processes.get_mut(&owner.1));
        loop {
            let header = Header::of_word(word(room, ring.position));
            if let Some(process) = &mut process {
                process.last_ticks = word(room, ring.position + 1).min(horizon);
                self.ledgers.enter(header, (shared, room), ring, process);
            }
            ring.position = ring.head.min(ring.position + u64::from(header.words.max(1)));
            if header.kind == kind::QUESTION || ring.position - ring.released >= RING / 8 {
                ring.released = ring.position;
                shared.release(index, ring.position);
            }
            let ticks = ring.next_ticks(room)?;
            if ticks > until || Header::of_word(word(room, ring.position)).kind == kind::THREAD {
                return Some(ticks);
            }
        }
    }

    fn begin_thread(&mut self, place: usize, index: usize, task: Task, ticks: u64) {
        let family = self.families[place].number;
        let known = self.processes.iter().find(|(_, it)| (it.family, it.pid) == (family, task.pid));
        let number = known
            .map(|(&number, _)| number)
            .unwrap_or_else(|| self.begin_process(place, task.pid, ticks));
        let (actor, ring) =
            (Arc::new(self.processes[&number].actor(task)), &mut self.families[place].rings[index]);
        self.new_actors.push(actor.clone());
        self.ledgers.end_thread(ring, ticks);
        ring.owner = Some((actor, number));
        if ring.slots.is_empty() {
            ring.slots = vec![[0; 3]; STACK_SLOTS + 1];
        }
    }

    fn begin_process(&mut self, place: usize, pid: u32, ticks: u64) -> u64 {
        self.processes.values_mut().filter(|it| it.pid == pid).for_each(Process::mark_as_replaced);
        // The program before may have been retired already, with threads that have yet to be named.
        for actor in self.new_actors.iter().filter(|it| it.task.pid == pid) {
            actor.is_replaced.store(true, Relaxed);
        }
        if self.processes.len() <= FEW_PROCESSES {
            self.look_at_processes(false, ticks);
        }
        let family = &mut self.families[place];
        if family.program.is_empty() {
            let modules = family.shared.all_modules();
            let program = modules.iter().find(|it| it.file.module.kind == ModuleKind::Executable);
            family.program = program.map(|it| it.file.module.name()).unwrap_or_default().into();
        }
        self.last_number += 1;
        let mut process = Process::new(pid, family.number, family.program.clone(), ticks);
        // A fork's copies of its parent's blocks are resident, and do not lie outside the heap.
        let parent = Status::of(pid).and_then(|status| status.number("PPid"));
        let is_parent =
            |it: &&Process| it.family == process.family && Some(u64::from(it.pid)) == parent;
        let inherited = self.processes.values().find(is_parent).map_or(0, |it| it.blocks.bytes);
        process.blocks.bytes = inherited;
        self.processes.insert(self.last_number, process);
        self.next_look = Instant::now();
        self.last_number
    }

    /// Notes their resident memory if the ledgers `are_current`, and retires those that have ended.
    fn look_at_processes(&mut self, are_current: bool, ticks: u64) {
        let began = Instant::now();
        let Self { families, processes, ledgers, resident, .. } = self;
        processes.retain(|&number, process| {
            let Some(Family { shared, rings, .. }) =
                families.iter_mut().find(|it| it.number == process.family)
            else {
                return true;
            };
            *resident =
                process.look(shared.resident_bytes()).filter(|_| are_current).max(*resident);
            let holds_more = |(index, ring): (usize, &Ring)| {
                ring.holds_more_of(shared.room(index), (number, process.pid))
            };
            // A thread that we have yet to meet may have records too.
            if !process.has_ended
                || shared.rooms_used(rings.len()) > rings.len()
                || rings.iter().enumerate().any(holds_more)
            {
                return true;
            }
            for (index, ring) in rings.iter_mut().enumerate() {
                if ring.owner.as_ref().is_some_and(|owner| owner.1 == number) {
                    ledgers.end_thread(ring, ticks);
                    shared.reclaim(index, process.pid);
                }
            }
            ledgers.heap.abandon(std::mem::take(&mut process.blocks), process.last_ticks);
            false
        });
        self.next_look = Instant::now()
            + SHORTEST_REST.max(REST_PER_COST * began.elapsed()).min(Duration::from_secs(1));
    }
}

//! A thread of its own reads the agents' records, since the sampler cannot wait.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Result, ensure};
use arcprof_agent::hook::Watched;
use arcprof_collect::Collector;
use arcprof_collect::images::ImageId;
use arcprof_linux::priority::spawn_prompt_thread;
use arcprof_patcher::{Agents, Patcher, has_steady_ticks};
use arcprof_profile::{Caveat, Heap, Run};
use arcprof_symbols::DebugSearch;
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::batches::{Translator, describe};
use crate::gaps;
use crate::reader::Reader;

const POLL_MILLISECONDS: u8 = 5;

pub struct Interception {
    agents: Agents,
    watched: Watched,
    /// Whether the processes may have had blocks before the recording.
    is_late: bool,
    reader: Arc<Mutex<Reader>>,
    is_over: Arc<AtomicBool>,
    images: FxHashMap<usize, ImageId>,
    began: Instant,
    next_snapshot: Instant,
}

impl Interception {
    pub fn start(
        patcher: &Patcher,
        watched: Watched,
        search: &DebugSearch,
        is_late: bool,
    ) -> Result<Self> {
        ensure!(
            has_steady_ticks(),
            "--heap and --locks need a processor whose clock keeps its rate, and this one's does not"
        );
        let agents = patcher.agents();
        let (reader, is_over) =
            (Arc::new(Mutex::new(Reader::new(agents.clone(), search.clone()))), Arc::default());
        let (images, began) = (FxHashMap::default(), Instant::now());
        let interception =
            Self { agents, watched, is_late, reader, is_over, images, began, next_snapshot: began };
        interception.read_in_background()?;
        Ok(interception)
    }

    fn read_in_background(&self) -> Result<()> {
        let (agents, reader, is_over) =
            (self.agents.clone(), self.reader.clone(), self.is_over.clone());
        // Threads of the program wait for its answers.
        spawn_prompt_thread(move || {
            while !is_over.load(Relaxed) {
                _ = poll(
                    &mut [PollFd::new(agents.bell().as_fd(), PollFlags::POLLIN)],
                    POLL_MILLISECONDS,
                );
                let mut reader = reader.lock();
                reader.drain();
                MutexGuard::unlock_fair(reader);
            }
        })?;
        Ok(())
    }

    /// What has happened so far does not count.
    pub fn begin(&self) {
        self.reader.lock().restart();
    }

    /// Adds to the collector's batch the events since the last time.
    pub fn collect(&mut self, collector: &mut Collector, is_last: bool) {
        /// The peak and the leaks are stored whole each time, so that is done ever more rarely.
        const SNAPSHOTS_PER_DOUBLING: u32 = 8;
        let reader = &mut *self.reader.lock();
        let now = reader.drain();
        reader.ledgers.heap.pass(now);
        reader.ledgers.locks.pass(now);
        let sizes = reader.ledgers.heap.sizes.all();
        let step_ns = reader.clock.span_ns(reader.ledgers.heap.sizes.step_ticks);
        if is_last {
            self.is_over.store(true, Relaxed);
            reader.finish(now);
        }
        reader.end_period();
        reader.ledgers.heap.forget_idle_sites();
        reader.new_actors.drain(..).for_each(|actor| _ = describe(&actor, collector));

        let Reader { ledgers, clock, events, resident, .. } = reader;
        let (ledgers, heap) = (&*ledgers, &ledgers.heap);
        let (images, stacks) = (&mut self.images, FxHashMap::default());
        let mut translator = Translator { collector, ledgers, clock, images, stacks };
        let last = is_last.then(|| heap.peak().chain(heap.leaks())).into_iter().flatten();
        let certain =
            Vec::from_iter(events.drain(..).chain(last).map(|it| translator.translate(it)));
        let provisional = if is_last {
            Some(Vec::new())
        } else if Instant::now() >= self.next_snapshot {
            self.next_snapshot = Instant::now() + self.began.elapsed() / SNAPSHOTS_PER_DOUBLING;
            Some(
                heap.peak().chain(heap.leaks_so_far()).map(|it| translator.translate(it)).collect(),
            )
        } else {
            None
        };
        collector.batch.intercepts = certain;
        if self.watched.heap.is_some() {
            collector.batch.provisional = provisional;
            collector.run.heap =
                Some(Heap { is_sampled: heap.is_sampled, sizes, step_ns, resident: *resident });
        }
    }

    pub fn warn_of_gaps(&self, run: &mut Run) {
        let events = self.reader.lock().lost;
        let lost = (events > 0).then_some(Caveat::InterceptsLost { events });
        let late =
            (self.is_late && self.watched.heap.is_some()).then_some(Caveat::EarlierBlocksUnseen);
        let files = self.agents.files();
        let planned = files.iter().flat_map(|file| gaps::of_file(file, self.watched));
        lost.into_iter().chain(late).chain(planned).for_each(|caveat| run.warn(caveat));
    }
}

impl Drop for Interception {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}

//! Uprobes, each bound to the target's threads one by one, so that nothing else is touched.

mod plan;
mod probes;
mod records;

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use arcprof_linux::perf::{PerfEvent, Ring, SampleFormat};
use arcprof_linux::procfs;
use arcprof_linux::ptrace::Tracee;
use arcprof_linux::signals::ChildAlarm;
use arcprof_linux::tracefs::Tracefs;
use arcprof_profile::ModuleAddress;
use arcprof_tracer::AddressSpace;
use nix::poll::{PollFd, PollFlags, poll};
use perf_event_open_sys::bindings::*;
use rustc_hash::FxHashMap;

use super::hit::Sink;
use super::hits::Hits;
use crate::module::Module;

use probes::Probe;
pub use probes::plan_image;

const FORMAT: SampleFormat =
    SampleFormat::of(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_RAW, 0);
const POLL_MILLISECONDS: u8 = 50;
/// A thread's ring is this large, until all of them together take `RING_BUDGET`.
const RING_BYTES: usize = 4 << 20;
const SMALLEST_RING: usize = 128 << 10;
const RING_BUDGET: usize = 256 << 20;

/// The events of one thread, which write to the ring of the first.
struct Binding {
    ring: Ring,
    events: Vec<(usize, PerfEvent)>,
    received: u64,
    /// Whether the ring was ever full.
    has_overflowed: bool,
    size: usize,
    has_ended: bool,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// The time, thread and bytes of each, latest first. One without bytes marks a loss.
    records: Vec<(u64, Tracee, Range<u32>)>,
}

pub struct Uprobes {
    /// Declared first, since a definition cannot be removed while it is in use.
    threads: FxHashMap<Tracee, Binding>,
    tracefs: Tracefs,
    probes: Vec<Probe>,
    /// The ids of each image's events.
    events: FxHashMap<usize, Vec<u64>>,
    /// Read from the rings, and not yet printed.
    backlog: VecDeque<Batch>,
    /// Returns whose calls were not seen.
    orphans: u64,
    alarm: Option<ChildAlarm>,
    /// Of each thread, for finding its callers.
    pub spaces: FxHashMap<Tracee, Rc<AddressSpace>>,
}

impl Uprobes {
    pub fn open() -> Result<Self> {
        let tracefs = Tracefs::open()?;
        let (threads, probes, events, backlog, spaces) = Default::default();
        Ok(Self { threads, tracefs, probes, events, backlog, orphans: 0, alarm: None, spaces })
    }

    /// Defines the probes of an image, and warns of what they cannot do.
    pub fn define(
        &mut self,
        (module, file): (&Module, &File),
        index: usize,
        probes: Vec<Probe>,
        warn: &dyn Fn(&str),
    ) -> Result<()> {
        if let Some((probe, reason)) =
            probes.iter().find_map(|probe| Some((probe, probe.plan.obstacle.as_ref()?)))
        {
            let site = module.label(probe.address);
            warn(&format!(
                "a value at {site} cannot be read: {reason}; the other back ends have no such limit"
            ));
        }
        let mut names = BTreeSet::new();
        for probe in probes {
            let name = format!("p{index}_{}", probe.plan.size());
            let offset = module
                .binary
                .offset_of(ModuleAddress(probe.address))
                .context("a site is not in the file")?;
            self.tracefs.add(&name, (file, offset.0), &probe.plan.arguments(self.probes.len()))?;
            self.probes.push(probe);
            names.insert(name);
        }
        for name in names {
            let id = self.tracefs.id(&name)?;
            self.events.entry(index).or_default().push(id);
        }
        Ok(())
    }

    /// Makes the image's probes fire in this thread.
    pub fn bind(&mut self, tid: Tracee, image: usize) -> Result<()> {
        if self
            .threads
            .get(&tid)
            .is_some_and(|binding| binding.events.iter().any(|(bound, _)| *bound == image))
        {
            return Ok(());
        }
        let ids = self.events.get(&image).cloned().unwrap_or_default();
        let bound = ids.into_iter().try_for_each(|id| self.bind_event(tid, image, id));
        bound.or_else(|error| if procfs::is_dead(tid.0) { Ok(()) } else { Err(error) })
    }

    /// Gives a new thread the probes of its creator.
    pub fn inherit(&mut self, parent: Tracee, child: Tracee) -> Result<()> {
        let events = self.threads.get(&parent).into_iter().flat_map(|binding| &binding.events);
        let images = Vec::from_iter(events.map(|(image, _)| *image));
        images.into_iter().try_for_each(|image| self.bind(child, image))
    }

    /// Whether there can be hits to deliver.
    pub fn is_active(&self) -> bool {
        !self.threads.is_empty() || !self.backlog.is_empty()
    }

    /// Sleeps until a ring fills or a thread stops, or for a moment at most.
    pub fn sleep(&mut self) -> Result<()> {
        let alarm = *self.alarm.insert(self.alarm.map_or_else(ChildAlarm::new, Ok)?);
        let mut bindings = Vec::from_iter(self.threads.values_mut().filter(|it| !it.has_ended));
        let descriptors =
            bindings.iter().map(|it| it.events[0].1.as_fd()).chain([alarm.descriptor()]);
        let mut polled = Vec::from_iter(descriptors.map(|it| PollFd::new(it, PollFlags::POLLIN)));
        _ = poll(&mut polled, POLL_MILLISECONDS);
        let has_ended =
            |it: &PollFd| it.revents().is_some_and(|it| it.contains(PollFlags::POLLHUP));
        let ended = Vec::from_iter(polled.iter().map(has_ended));
        bindings.iter_mut().zip(ended).for_each(|(binding, ended)| binding.has_ended = ended);
        alarm.take();
        Ok(())
    }

    fn bind_event(&mut self, tid: Tracee, image: usize, id: u64) -> Result<()> {
        let size =
            if self.threads.len() * RING_BYTES < RING_BUDGET { RING_BYTES } else { SMALLEST_RING };
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_TRACEPOINT,
            config: id,
            sample_type: FORMAT.fields,
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.__bindgen_anon_2.wakeup_watermark = (size / 8) as u32;
        attributes.set_watermark(1);
        let event = PerfEvent::open(attributes, tid.0 as i32, -1, 0)
            .context("perf_event_open was refused")?;
        let Some(binding) = self.threads.get_mut(&tid) else {
            let map = |size| Ring::map(event.as_fd(), size).map(|ring| (ring, size));
            let (ring, size) = map(size)
                .or_else(|_| map(SMALLEST_RING))
                .context("no memory can be locked for its hits")?;
            self.threads.insert(
                tid,
                Binding {
                    ring,
                    events: vec![(image, event)],
                    received: 0,
                    has_overflowed: false,
                    size,
                    has_ended: false,
                },
            );
            return Ok(());
        };
        event.share_ring_of(&binding.events[0].1)?;
        binding.events.push((image, event));
        Ok(())
    }

    /// Delivers the thread's last hits, and counts those that never arrived.
    pub fn unbind(&mut self, tid: Tracee, hits: &mut Hits<impl Sink>) {
        let Some(binding) = self.threads.get(&tid) else { return };
        let fired: u64 = binding.events.iter().map(|(_, event)| stop_counting(event)).sum();
        self.deliver(hits, true);
        // Stopping an event can split a hit, so the counts may differ though nothing was lost.
        let overflowed = self.threads.remove(&tid).filter(|binding| binding.has_overflowed);
        hits.lose_anywhere(overflowed.map_or(0, |binding| fired.saturating_sub(binding.received)));
    }

    pub fn close(mut self, hits: &mut Hits<impl Sink>) {
        self.threads
            .values()
            .flat_map(|binding| &binding.events)
            .for_each(|(_, event)| _ = stop_counting(event));
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.unbind(tid, hits);
        }
        // Without a loss, they are of calls that began before we attached.
        hits.lose_anywhere(if hits.lost > 0 { self.orphans } else { 0 });
    }
}

/// Returns how often the event has fired.
fn stop_counting(event: &PerfEvent) -> u64 {
    _ = event.set_enabled(false);
    let [count] = event.counts();
    count
}

//! Turns the kernel's records into hits.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use arcprof_linux::Task;
use arcprof_linux::perf::bindings::*;
use arcprof_linux::perf::{Fields, Record, Sample, SampleFormat, SideBand};
use rustc_hash::FxHashMap;

use super::definitions::Definitions;
use super::probes::{Probe, Purpose};
use super::processes::Processes;
use super::recorded::{Fetched, Recorded};
use crate::arch::Arch;
use crate::live::calls::{Call, CallerState};
use crate::live::hit::{Outcome, Sink};
use crate::live::hits::{Entry, Hits, Seen};
use crate::live::options::Backend;
use crate::live::sites::LiveSite;

type Streams = FxHashMap<(usize, i32), u64>;

/// A return address that has been signed has other bits here.
const KERNEL_HALF: u64 = 0xffff << 48;

/// The fields that all our records have, and what follows them.
struct Head<'a> {
    event: usize,
    probe: usize,
    part: usize,
    stack_pointer: u64,
    rest: &'a [u8],
}

pub struct Decoder {
    pub definitions: Definitions,
    format: SampleFormat,
    /// The numbers of the events, by their ids.
    events: FxHashMap<u64, usize>,
    /// Only if strings or stacks are read.
    processes: Option<RefCell<Processes>>,
    /// What stands for a return address while a probe or a tracer has replaced it.
    trampolines: Vec<u64>,
    /// The strings of hits whose words are yet to come, by thread, probe and stack pointer.
    texts: FxHashMap<(u32, usize, u64), Vec<Fetched>>,
    /// Until then, records may be missing, and a return may be taken for another call's.
    blind_until_ns: u64,
    pub has_gaps: bool,
    /// By event.
    pub received: Vec<u64>,
    /// Where a thread may have two events of a kind on a CPU, the one that counts.
    pub chosen: Option<FxHashMap<u32, Streams>>,
    /// By the name of the probe, the calls whose returns the kernel has skipped.
    pub missed_returns: BTreeMap<Arc<str>, u64>,
    missed_by_site: FxHashMap<usize, u64>,
}

impl Decoder {
    pub fn new(
        definitions: Definitions,
        format: SampleFormat,
        processes: Option<Processes>,
        trampolines: Vec<u64>,
    ) -> Self {
        let events = definitions.events.iter().enumerate().map(|(number, it)| (it.id, number));
        Self {
            events: events.collect(),
            received: vec![0; definitions.events.len()],
            definitions,
            format,
            processes: processes.map(RefCell::new),
            trampolines,
            texts: FxHashMap::default(),
            blind_until_ns: 0,
            has_gaps: false,
            chosen: None,
            missed_returns: BTreeMap::new(),
            missed_by_site: FxHashMap::default(),
        }
    }

    /// Reads what a running process has mapped while it is sure to be there.
    pub fn meet(&mut self, pid: u32) {
        self.processes.iter_mut().for_each(|processes| processes.get_mut().meet(pid));
    }

    /// From here on, and until that time, records may be missing.
    pub fn gap(&mut self, until_ns: u64, hits: &mut Hits<impl Sink>) {
        (self.has_gaps, self.blind_until_ns) = (true, until_ns.max(self.blind_until_ns));
        self.texts.clear();
        self.processes.iter_mut().for_each(|processes| processes.get_mut().doubt_all());
        hits.forget_all(Outcome::Lost);
    }

    pub fn read(&mut self, record: &[u8], cpu: i32, hits: &mut Hits<impl Sink>) -> Option<()> {
        let record = Record::take(&mut Fields::native(record))?;
        if record.kind == PERF_RECORD_SAMPLE {
            return self.sample(&Sample::read(&self.format, record.body)?, cpu, hits);
        }
        self.processes.iter_mut().for_each(|processes| processes.get_mut().follow(&record));
        if let SideBand::Exited(Task { tid, .. }) = record.side_band()? {
            self.chosen.iter_mut().for_each(|chosen| _ = chosen.remove(&tid));
            if hits.may_have_open_calls(tid) {
                self.lose_missed(hits, |call| call.began.task.tid == tid);
            }
            hits.forget(tid, Outcome::Unfinished);
        }
        Some(())
    }

    /// Of these calls, which will not be seen to return, as many have returned unseen as the kernel
    /// has skipped and we have not noticed.
    pub fn lose_missed(&mut self, hits: &mut Hits<impl Sink>, is_over: impl Fn(&Call) -> bool) {
        let Self { definitions, missed_returns, missed_by_site, .. } = self;
        let mut skipped = None;
        hits.lose_calls(None, |call| {
            if !is_over(call) {
                return false;
            }
            let skipped = skipped.get_or_insert_with(|| {
                let misses = definitions.probes.iter().zip(definitions.misses());
                FxHashMap::from_iter(misses.filter_map(|(probe, count)| match &probe.purpose {
                    Purpose::Return(live) => Some((live.index, count)),
                    _ => None,
                }))
            });
            let noticed = missed_by_site.entry(call.site.index).or_default();
            let is_missed = skipped.get(&call.site.index).is_some_and(|count| count > noticed);
            if is_missed {
                *noticed += 1;
                *missed_returns.entry(call.site.probe.clone()).or_default() += 1;
            }
            is_missed
        });
    }

    fn head<'a>(&self, raw: &'a [u8]) -> Option<Head<'a>> {
        let event = *self.events.get(&Fields::native(raw).u16()?.into())?;
        let mut fields = Fields::native(raw.get(self.definitions.events[event].start..)?);
        let (probe, part) = (fields.u32()? as usize, fields.u32()? as usize);
        Some(Head { event, probe, part, stack_pointer: fields.u64()?, rest: fields.rest })
    }

    fn sample(&mut self, sample: &Sample, cpu: i32, hits: &mut Hits<impl Sink>) -> Option<()> {
        let (head, task) = (self.head(sample.raw)?, sample.task);
        self.received[head.event] += 1;
        let is_repeat = self.chosen.as_mut().is_some_and(|chosen| {
            let own = chosen.entry(task.tid).or_default();
            *own.entry((head.event, cpu)).or_insert(sample.event_id) != sample.event_id
        });
        // Printing our own hits would cause more of them.
        if is_repeat || task.pid == std::process::id() {
            return Some(());
        }
        let (key, count) = (
            (task.tid, head.probe, head.stack_pointer),
            self.definitions.probes.get(head.probe)?.plan.texts.len(),
        );
        if head.part < count {
            let texts = self.texts.entry(key).or_default();
            texts.truncate(head.part);
            texts.extend((texts.len() == head.part).then(|| text(sample.raw, head.rest)));
            return Some(());
        }
        let texts = (count > 0).then(|| self.texts.remove(&key)).flatten().unwrap_or_default();
        let is_blind = sample.time < self.blind_until_ns;
        match &self.definitions.probes[head.probe].purpose {
            Purpose::Site(live, _) if is_blind || texts.len() < count => hits.lose(live, 1),
            Purpose::Note(_) if is_blind || texts.len() < count => {}
            Purpose::Return(live) if texts.len() < count => {
                let at = Some((task.pid, head.stack_pointer));
                hits.lose_calls(at, |call| call.site.index == live.index);
            }
            _ => self.hit(sample, &head, &texts, hits)?,
        }
        Some(())
    }

    fn hit(
        &mut self,
        sample: &Sample,
        head: &Head,
        texts: &[Fetched],
        hits: &mut Hits<impl Sink>,
    ) -> Option<()> {
        let Probe { purpose, address, plan } = &self.definitions.probes[head.probe];
        let (task, processes) = (sample.task, self.processes.as_ref());
        let mut recorded = Recorded::new(plan, head.rest, texts);
        let (live, returns_to) = match purpose {
            Purpose::Note(_) => (None, None),
            Purpose::Site(live, word) => {
                (Some(live), word.as_ref().and_then(|it| recorded.evaluate(it)))
            }
            // The kernel puts it just before our fields.
            Purpose::Return(live) => {
                let at = self.definitions.events[head.event].start.checked_sub(8)?;
                (Some(live), Fields::native(sample.raw.get(at..)?).u64())
            }
        };
        let frame = match (purpose, live.and_then(|live| live.site.returning.as_ref())) {
            (Purpose::Site(..), Some(returning)) => recorded.evaluate(&returning.frame),
            (Purpose::Return(_), _) => Some(head.stack_pointer),
            _ => Some(head.stack_pointer.wrapping_add(Arch::NATIVE.frame_offset_at_entry())),
        };
        // A function that was jumped to returns where the one that jumped would have.
        let returns_to = returns_to.map(|address| address | KERNEL_HALF).and_then(|address| {
            match self.trampolines.contains(&address) {
                true => hits.return_address_at(task.pid, frame?),
                false => Some(address),
            }
        });
        let literal = |address| processes?.borrow_mut().literal(task, address);
        let stack = || {
            let kernel = kernel_frames(sample, purpose, *address, returns_to);
            Some(processes?.borrow_mut().stack(sample, &kernel, &live?.site.function))
        };
        (recorded.literal, recorded.stack) = (&literal, &stack);
        let (backend, time_ns, machine) = (Backend::Kprobe, sample.time, &recorded);
        let seen = &Seen { backend, task, time_ns, stalled_ns: 0, bias: 0, machine };
        match (purpose, frame) {
            (Purpose::Note(notes), _) => hits.note(notes, seen),
            (Purpose::Site(live, _), _) if live.site.returning.is_none() => hits.reach(live, seen),
            (Purpose::Site(live, _) | Purpose::Return(live), None) => hits.lose(live, 1),
            (Purpose::Site(live, _), Some(frame)) => {
                // Nothing in the kernel leaves a call but by returning from it.
                let return_address = returns_to.unwrap_or(0);
                hits.lose_calls(Some((task.pid, frame)), |call| {
                    let LiveSite { index, probe, .. } = &*call.site;
                    let is_over = *index == live.index || call.return_address != return_address;
                    if is_over {
                        *self.missed_by_site.entry(*index).or_default() += 1;
                        *self.missed_returns.entry(probe.clone()).or_default() += 1;
                    }
                    is_over
                });
                let caller = returns_to.map(|address| hits.callers.id_in_kernel(address - 1));
                let state = CallerState::default();
                hits.begin(live, seen, Entry { frame, return_address, caller, state });
            }
            (Purpose::Return(live), Some(frame)) => {
                hits.end(seen, frame, |call| call.site.index == live.index, CallerState::default);
            }
        }
        Some(())
    }
}

/// `field` holds where the string is in the record, and its length with the NUL.
fn text(raw: &[u8], field: &[u8]) -> Fetched {
    let mut field = Fields::native(field);
    let (start, length) = (usize::from(field.u16()?), usize::from(field.u16()?));
    let bytes = raw.get(start..start + length).filter(|bytes| !bytes.is_empty())?;
    let text = bytes.split(|&byte| byte == 0).next()?;
    // Some kernels mark a failure so.
    (text != b"(fault)").then(|| text.to_vec())
}

/// The kernel's chain starts at or just after the probe, or at a return in the caller. By frame
/// pointers it skips the caller of a function that has no frame yet.
fn kernel_frames(
    sample: &Sample,
    purpose: &Purpose,
    address: u64,
    returns_to: Option<u64>,
) -> Vec<u64> {
    let mut outer = sample.chain_after(PERF_CONTEXT_KERNEL).skip(1).peekable();
    let is_listed = Arch::NATIVE.link_register().is_none()
        && !matches!(purpose, Purpose::Return(_))
        && outer.peek() == returns_to.as_ref();
    [address].into_iter().chain(returns_to.filter(|_| !is_listed)).chain(outer).collect()
}

//! Defines probes in the kernel.
//!
//! A probe takes one definition for each string, and one for its words. Each record starts with the
//! numbers of its probe and of its part, and with the stack pointer. Closing an event takes the
//! kernel tens of milliseconds, so definitions share events where they can.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use arcprof_linux::tracefs::{KernelProbe, Tracefs};
use arcprof_linux::tracepoint::EventFormat;
use rustc_hash::FxHashMap;

use super::probes::{Candidate, Probe, Purpose, note_probes};
use crate::definition::{Taken, identifier};
use crate::kernel::refusals::Refusals;
use crate::live::sites::LiveSite;

/// Each return probe can follow this many calls at a time, which is the most that the kernel allows.
const MOST_OPEN_CALLS: usize = 4096;
/// The kernel sets memory aside for them, so many probes get fewer each.
const OPEN_CALLS_IN_ALL: usize = 128 * MOST_OPEN_CALLS;
/// Every one slows the whole machine, and takes the kernel milliseconds to remove.
const MOST_SITES: usize = 2000;

/// In the order in which events are enabled, so that a call that is seen to begin is seen whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Text,
    Return,
    Note,
    Site,
}

pub struct Event {
    name: String,
    pub role: Role,
    pub id: u64,
    /// Where our own fields start in its records.
    pub start: usize,
    /// One of its sites, which all have one name.
    pub site: Option<Arc<LiveSite>>,
    /// The probe of each of its definitions.
    probes: Vec<usize>,
}

#[derive(PartialEq, Eq, Hash)]
struct EventKey {
    role: Role,
    at_return: bool,
    /// The kernel counts hits by event, so each name has its own, to tell what it has lost.
    name: Option<Arc<str>>,
    sizes: Vec<usize>,
}

pub struct Definitions {
    tracefs: Tracefs,
    pub probes: Vec<Probe>,
    pub events: Vec<Event>,
    event_numbers: FxHashMap<EventKey, usize>,
    /// The sites that the kernel has accepted.
    pub sites: Vec<Arc<LiveSite>>,
    pub most_open_calls: usize,
}

impl Definitions {
    /// A site that the kernel refuses gets a warning, unless it leaves a specification with none.
    pub fn new(tracefs: Tracefs, sites: &[Candidate], warn: &dyn Fn(&str)) -> Result<Self> {
        ensure!(
            sites.len() <= MOST_SITES,
            "the specifications have {} sites, and at most {MOST_SITES} are probed in the kernel; name fewer functions, or use FUNCTION@FILE",
            sites.len()
        );
        let returning = sites.iter().filter(|it| it.live.site.returning.is_some()).count();
        let most_open_calls = (OPEN_CALLS_IN_ALL / returning.max(1)).min(MOST_OPEN_CALLS);
        let (probes, events, event_numbers) = Default::default();
        let mut all =
            Self { tracefs, probes, events, event_numbers, sites: Vec::new(), most_open_calls };
        // At one address the latest definition fires first. So sites come after return probes, which
        // replace the return address, and before the notes that they read.
        let mut refused = FxHashMap::default();
        for site in sites.iter().rev() {
            let refusal = site.return_probe().and_then(|probe| all.define(probe).err());
            refused.extend(refusal.map(|error| (site.live.index, error)));
        }
        for site in sites.iter().rev() {
            if !refused.contains_key(&site.live.index) {
                let probe = site.probe().ok_or(io::Error::other("its code is not loaded"));
                let refusal = probe.and_then(|probe| all.define(probe)).err();
                refused.extend(refusal.map(|error| (site.live.index, error)));
            }
        }
        let mut accepted =
            Vec::from_iter(sites.iter().filter(|it| !refused.contains_key(&it.live.index)));
        all.sites = accepted.iter().map(|it| it.live.clone()).collect();
        accepted.sort_by_key(|it| it.live.image);
        for probe in accepted.chunk_by(|a, b| a.live.image == b.live.image).flat_map(note_probes) {
            // The values that need it then say that the entry was not seen.
            _ = all.define(probe).inspect_err(|error| log::debug!("no probe at an entry: {error}"));
        }
        explain(sites, &refused, warn)?;
        all.read_formats().map(|()| all)
    }

    /// Its strings fire first and in order, and then its words. At a return, the earliest
    /// definition fires first.
    fn define(&mut self, mut probe: Probe) -> io::Result<()> {
        let (number, fields) = (self.probes.len(), probe.plan.lay_out());
        let (role, site) = match &probe.purpose {
            Purpose::Note(_) => (Role::Note, None),
            Purpose::Site(live, _) => (Role::Site, Some(live.clone())),
            Purpose::Return(_) => (Role::Return, None),
        };
        let at_return = role == Role::Return;
        let texts = probe.plan.texts.iter().map(|text| {
            let key = EventKey { role: Role::Text, at_return, name: None, sizes: Vec::new() };
            (key, format!(" text={}:string", text.fetch))
        });
        let (name, sizes) =
            (site.as_ref().map(|it| it.probe.clone()), fields.iter().map(|it| it.0));
        let words = fields.iter().enumerate();
        let words = words.map(|(index, (size, fetch))| format!(" w{index}={fetch}:x{}", size * 8));
        let words = (EventKey { role, at_return, name, sizes: sizes.collect() }, words.collect());
        let mut parts = Vec::from_iter(texts.chain([words]).enumerate());
        if !at_return {
            parts.reverse();
        }
        let address = probe.address;
        self.probes.push(probe);
        for (part, (key, fields)) in parts {
            let known = self.event_numbers.get(&key).copied();
            let name =
                known.map_or_else(|| self.event_name(&key), |it| self.events[it].name.clone());
            let arguments = &format!("probe=\\{number}:u32 part=\\{part}:u32 sp=%sp:x64{fields}");
            let open_calls = at_return.then_some(self.most_open_calls);
            self.tracefs.add_to_kernel(&name, KernelProbe { address, open_calls, arguments })?;
            let event = known.unwrap_or(self.events.len());
            if known.is_none() {
                let (role, site) = (key.role, site.clone().filter(|_| key.role == Role::Site));
                self.events.push(Event { name, role, id: 0, start: 0, site, probes: Vec::new() });
                self.event_numbers.insert(key, event);
            }
            self.events[event].probes.push(number);
        }
        Ok(())
    }

    /// The kernel's count of misses goes by this name alone, without the group.
    fn event_name(&self, key: &EventKey) -> String {
        let topic = key.name.as_deref().unwrap_or(match key.role {
            Role::Text => "string",
            Role::Return => "return",
            Role::Note | Role::Site => "entry",
        });
        let topic = identifier(topic, 40, &mut Taken::default());
        format!("{topic}_{}_{}", std::process::id(), self.events.len())
    }

    fn read_formats(&mut self) -> Result<()> {
        for event in &mut self.events {
            let read = EventFormat::parse(&self.tracefs.format(&event.name)?).and_then(|format| {
                let first = format.field("probe")?;
                Some((format.id, first.offset as usize))
            });
            (event.id, event.start) =
                read.context("tracefs does not describe a probe's records")?;
        }
        Ok(())
    }

    /// For each probe, how many hits the kernel has skipped so far, in any process.
    pub fn misses(&self) -> Vec<u64> {
        let (mut misses, counts) = (vec![0; self.probes.len()], self.tracefs.kernel_misses());
        for event in &self.events {
            let own = counts.get(&event.name).into_iter().flatten();
            for (&probe, &count) in event.probes.iter().zip(own) {
                misses[probe] = count.max(misses[probe]);
            }
        }
        misses
    }
}

fn explain(
    sites: &[Candidate],
    refused: &FxHashMap<usize, io::Error>,
    warn: &dyn Fn(&str),
) -> Result<()> {
    let mut refusals = FxHashMap::default();
    for of_spec in sites.chunk_by(|a, b| std::ptr::eq(a.spec, b.spec)) {
        let messages =
            Vec::from_iter(of_spec.iter().filter_map(|Candidate { module, live, .. }| {
                let error = refused.get(&live.index)?;
                let known = refusals.entry(live.image).or_insert_with(|| Refusals::of(module));
                let reason = match (known.at(live.site.address), error.raw_os_error()) {
                    (Some(reason), _) => reason.into(),
                    (_, Some(libc::EILSEQ)) => "it is not at the start of an instruction".into(),
                    (_, Some(libc::EINVAL)) => "its function is on the kernel's blacklist, or its \
                    instruction cannot be probed"
                        .into(),
                    _ => error.to_string(),
                };
                Some(format!("the kernel refuses a probe at {}: {reason}", live.site.title()))
            }));
        if messages.len() == of_spec.len() {
            return Err(anyhow!(
                "{}; probe a function that calls it, or that it calls",
                messages[0]
            ));
        }
        messages.iter().for_each(|message| warn(message));
    }
    Ok(())
}

//! The events of a recording: their names, and which fields their records hold.

use arcprof_linux::perf::bindings::*;
use arcprof_linux::perf::{Fields, Record, SampleFormat};
use arcprof_linux::tracepoint::EventFormat;
use arcprof_profile::{Metric, Unit};
use rustc_hash::FxHashMap;

use crate::records::kind;

/// Positions among the attributes' one-bit fields.
#[derive(Clone, Copy)]
pub enum Flag {
    Inherit = 1,
    ExcludeUser = 4,
    ExcludeKernel = 5,
    ExcludeHypervisor = 6,
    Frequency = 10,
    SampleIdAll = 18,
    ExcludeHost = 19,
    ExcludeGuest = 20,
    MarksExec = 24,
}

const SECOND: u64 = 1_000_000_000;
const SMALLEST_ATTRIBUTES: u32 = 64;
const DEFAULT_DEEPEST_CHAIN: u16 = 127;

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 10] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OUTCOMES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

pub struct Event {
    /// As the user wrote it, if the file says.
    pub name: Option<String>,
    source: u32,
    config: u64,
    period_or_frequency: u64,
    pub format: SampleFormat,
    flags: u64,
    precision: usize,
    pub deepest_chain: usize,
    /// Of a tracepoint, if the file describes it.
    pub fields: Option<EventFormat>,
}

impl Event {
    /// Reads a `perf_event_attr` of any age.
    pub fn read(fields: &mut Fields) -> Option<Self> {
        let size = fields.after(4)?.u32()?.max(SMALLEST_ATTRIBUTES);
        let attributes = fields.take(size.into())?;
        let word = |offset| attributes.after(offset).and_then(|mut at| at.u64()).unwrap_or(0);
        // A big-endian compiler fills bit fields from the other end.
        let (flags, precision) = match word(40) {
            flags if attributes.is_big_endian => (flags.reverse_bits(), flags >> 47 & 3),
            flags => (flags, flags >> 15 & 3),
        };
        let deepest = attributes.after(108).and_then(|mut at| at.u16()).filter(|&depth| depth > 0);
        Some(Self {
            name: None,
            fields: None,
            source: { attributes }.u32()?,
            config: word(8),
            period_or_frequency: word(16),
            format: SampleFormat {
                fields: word(24),
                read_format: word(32),
                branch_type: word(72),
                user_registers: word(80),
            },
            flags,
            precision: precision as usize,
            deepest_chain: deepest.unwrap_or(DEFAULT_DEEPEST_CHAIN).into(),
        })
    }

    pub fn is(&self, flag: Flag) -> bool {
        self.flags >> flag as u32 & 1 == 1
    }

    fn is_clock(&self) -> bool {
        self.source == 1 && self.config <= 1
    }

    /// Whether its branch records are the processor's own call stack (`--call-graph lbr`).
    pub fn has_branch_calls(&self) -> bool {
        self.format.has(PERF_SAMPLE_BRANCH_STACK) && self.format.branch_type & 1 << 11 != 0
    }

    pub fn has_stacks(&self) -> bool {
        self.format.has(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER) || self.has_branch_calls()
    }

    /// The weight of a sample that does not state its own.
    pub fn period(&self) -> u64 {
        match self.is(Flag::Frequency) {
            false => self.period_or_frequency,
            true if self.is_clock() => SECOND / self.period_or_frequency.max(1),
            true => 1,
        }
    }

    pub fn metric(&self, has_stacks: bool) -> Metric {
        let frequency = match self.period_or_frequency {
            frequency if self.is(Flag::Frequency) => frequency,
            period if self.is_clock() => SECOND.checked_div(period).unwrap_or(0),
            _ => 0,
        };
        let name = self.name.clone().unwrap_or_else(|| self.generic_name() + &self.modifiers());
        let unit = if self.is_clock() { Unit::CpuNanoseconds } else { Unit::Events };
        Metric {
            frequency: frequency.try_into().unwrap_or(0),
            has_stacks,
            ..Metric::new(name, unit)
        }
    }

    fn generic_name(&self) -> String {
        // The upper half of a hardware event names the kind of core.
        let (config, number) = (self.config, self.config as u32 as usize);
        let cache = || {
            let outcome = CACHE_OUTCOMES.get(number >> 8 & 0xff)?.get(number >> 16)?;
            Some(format!("{}-{outcome}", CACHES.get(number & 0xff)?))
        };
        let known = match self.source {
            0 => HARDWARE.get(number).map(|&name| name.into()),
            1 => SOFTWARE.get(number).map(|&name| name.into()),
            2 => Some(format!("tracepoint-{config}")),
            3 => cache(),
            4 => Some(format!("r{config:x}")),
            _ => None,
        };
        known.unwrap_or_else(|| format!("pmu{}/config={config:#x}/", self.source))
    }

    /// The suffix, such as `:u`, under which perf shows the event.
    fn modifiers(&self) -> String {
        let included = |modes: &[(Flag, char)]| -> String {
            modes.iter().filter(|(flag, _)| !self.is(*flag)).map(|(_, letter)| letter).collect()
        };
        let modes =
            [(Flag::ExcludeKernel, 'k'), (Flag::ExcludeUser, 'u'), (Flag::ExcludeHypervisor, 'h')];
        let mut letters =
            Some(included(&modes)).filter(|it| it.len() < modes.len()).unwrap_or_default();
        letters += &"p".repeat(self.precision);
        if self.is(Flag::ExcludeHost) || self.is(Flag::ExcludeGuest) != letters.is_empty() {
            letters += &included(&[(Flag::ExcludeHost, 'H'), (Flag::ExcludeGuest, 'G')]);
        }
        if letters.is_empty() { letters } else { format!(":{letters}") }
    }
}

#[derive(Default)]
pub struct Events {
    pub list: Vec<Event>,
    /// The kernel gives an event one id for each CPU or thread on which it is opened.
    by_id: FxHashMap<u64, usize>,
}

impl Events {
    pub fn add(&mut self, event: Event, ids: Fields) {
        self.by_id.extend(ids.words().map(|id| (id, self.list.len())));
        self.list.push(event);
    }

    pub fn describe_tracepoint(&mut self, group: &str, format: &EventFormat) {
        let is_it = |it: &&mut Event| (it.source, it.config) == (PERF_TYPE_TRACEPOINT, format.id);
        for event in self.list.iter_mut().filter(is_it).filter(|it| it.fields.is_none()) {
            event.name.get_or_insert_with(|| format!("{group}:{}", format.name));
            event.fields = Some(format.clone());
        }
    }

    /// perf gives id 0 to the records that it makes up itself.
    pub fn with_id(&self, id: u64) -> Option<usize> {
        let first = (self.list.len() == 1 || id == 0).then_some(0);
        first.or_else(|| self.by_id.get(&id).copied())
    }

    /// The index of a record's event. All events keep the id in the same place.
    pub fn of(&self, record: &Record) -> Option<usize> {
        let first = self.list.first()?.format;
        if self.list.len() == 1 || !first.has(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID) {
            return Some(0);
        }
        let before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
        let from_it = PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
        let offset = match (record.kind == PERF_RECORD_SAMPLE, first.has(PERF_SAMPLE_IDENTIFIER)) {
            (true, true) => 0,
            (true, false) => first.size_of(before),
            (false, true) => record.size().checked_sub(8)?,
            (false, false) => record.size().checked_sub(first.size_of(from_it))?,
        };
        self.with_id(record.body.after(offset)?.u64()?)
    }

    /// `None` also for the records that perf made up to describe what ran before it started.
    pub fn time_of(&self, record: &Record) -> Option<u64> {
        let event = &self.list[self.of(record)?];
        let has_time = event.format.has(PERF_SAMPLE_TIME) && event.is(Flag::SampleIdAll);
        (has_time && record.kind < kind::FIRST_OF_PERF).then_some(())?;
        let offset = event.format.time_offset(record.kind, record.size())?;
        record.body.after(offset)?.u64().filter(|&time| time != 0 && time != u64::MAX)
    }

    /// One for each event. Names are made distinct, or two events would be added up.
    pub fn metrics(&self) -> Vec<Metric> {
        // The members of a group that only its leader samples share the leader's stacks.
        let mut leaders = self.list.iter().filter(|event| event.format.has(PERF_SAMPLE_READ));
        let groups_have_stacks = leaders.any(Event::has_stacks);
        let mut uses: FxHashMap<String, u32> = FxHashMap::default();
        let metric = |event: &Event| {
            let is_member = event.period_or_frequency == 0;
            let mut metric = event.metric(event.has_stacks() || (is_member && groups_have_stacks));
            let count = uses.entry(metric.name.clone()).or_default();
            *count += 1;
            if *count > 1 {
                metric.name += &format!("#{count}");
            }
            metric
        };
        self.list.iter().map(metric).collect()
    }
}

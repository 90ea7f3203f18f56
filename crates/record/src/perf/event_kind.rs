//! The events that can be sampled or counted, by perf's names for them.

use std::str::FromStr;

use arcprof_linux::tracefs::Tracepoints;
use arcprof_linux::tracepoint::EventFormat;
use arcprof_profile::{Metric, Unit};
use perf_event_open_sys::bindings::*;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventKind {
    pub(super) name: String,
    pub(super) source: u32,
    pub(super) config: u64,
    /// Asked for with the suffix `:u`.
    pub(super) user_only: bool,
    /// With `:k`.
    kernel_only: bool,
    /// How many `p`s the suffix has.
    precision: u8,
    /// A sample for each so many events, instead of so many samples a second. Not for clocks.
    pub(super) period: Option<u64>,
    /// Of a tracepoint.
    pub(super) format: Option<EventFormat>,
    pub(super) has_stacks: bool,
}

/// Each with its names, the usual one first.
const SOFTWARE: [(&[&str], u32); 9] = [
    (&["cpu-clock"], PERF_COUNT_SW_CPU_CLOCK),
    (&["task-clock"], PERF_COUNT_SW_TASK_CLOCK),
    (&["page-faults", "faults"], PERF_COUNT_SW_PAGE_FAULTS),
    (&["minor-faults"], PERF_COUNT_SW_PAGE_FAULTS_MIN),
    (&["major-faults"], PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    (&["context-switches", "cs"], PERF_COUNT_SW_CONTEXT_SWITCHES),
    (&["cpu-migrations", "migrations"], PERF_COUNT_SW_CPU_MIGRATIONS),
    (&["alignment-faults"], PERF_COUNT_SW_ALIGNMENT_FAULTS),
    (&["emulation-faults"], PERF_COUNT_SW_EMULATION_FAULTS),
];

const HARDWARE: [(&[&str], u32); 10] = [
    (&["cycles", "cpu-cycles"], PERF_COUNT_HW_CPU_CYCLES),
    (&["ref-cycles"], PERF_COUNT_HW_REF_CPU_CYCLES),
    (&["bus-cycles"], PERF_COUNT_HW_BUS_CYCLES),
    (&["instructions"], PERF_COUNT_HW_INSTRUCTIONS),
    (&["branches", "branch-instructions"], PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    (&["branch-misses"], PERF_COUNT_HW_BRANCH_MISSES),
    (&["cache-references"], PERF_COUNT_HW_CACHE_REFERENCES),
    (&["cache-misses"], PERF_COUNT_HW_CACHE_MISSES),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    (&["stalled-cycles-backend", "idle-cycles-backend"], PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
];

const CACHES: [(&str, u32); 7] = [
    ("L1-dcache", PERF_COUNT_HW_CACHE_L1D),
    ("L1-icache", PERF_COUNT_HW_CACHE_L1I),
    ("LLC", PERF_COUNT_HW_CACHE_LL),
    ("dTLB", PERF_COUNT_HW_CACHE_DTLB),
    ("iTLB", PERF_COUNT_HW_CACHE_ITLB),
    ("branch", PERF_COUNT_HW_CACHE_BPU),
    ("node", PERF_COUNT_HW_CACHE_NODE),
];

const CACHE_ACCESSES: [(&str, u32, u32); 6] = [
    ("loads", PERF_COUNT_HW_CACHE_OP_READ, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
    ("load-misses", PERF_COUNT_HW_CACHE_OP_READ, PERF_COUNT_HW_CACHE_RESULT_MISS),
    ("stores", PERF_COUNT_HW_CACHE_OP_WRITE, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
    ("store-misses", PERF_COUNT_HW_CACHE_OP_WRITE, PERF_COUNT_HW_CACHE_RESULT_MISS),
    ("prefetches", PERF_COUNT_HW_CACHE_OP_PREFETCH, PERF_COUNT_HW_CACHE_RESULT_ACCESS),
    ("prefetch-misses", PERF_COUNT_HW_CACHE_OP_PREFETCH, PERF_COUNT_HW_CACHE_RESULT_MISS),
];

impl FromStr for EventKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_modifier = |c| "ukpP".contains(c);
        let split = name.rsplit_once(':').filter(|(_, suffix)| suffix.chars().all(is_modifier));
        let (bare, suffix) = split.unwrap_or((name, ""));
        let (user, kernel) = (suffix.contains('u'), suffix.contains('k'));
        Ok(Self {
            name: name.into(),
            user_only: user && !kernel,
            kernel_only: kernel && !user,
            precision: suffix.matches('p').count().min(3) as u8,
            ..Self::find(bare)?
        })
    }
}

impl EventKind {
    fn new(name: &str, source: u32, config: u64) -> Self {
        let (user_only, kernel_only, precision, period) = Default::default();
        let (name, format, has_stacks) = (name.into(), None, true);
        Self { name, source, config, user_only, kernel_only, precision, period, format, has_stacks }
    }

    /// Every event that has a name of its own, with its other names.
    pub fn named() -> impl Iterator<Item = (Self, &'static [&'static str])> {
        let of = |source| {
            move |(names, config): (&'static [&str], u32)| {
                (Self::new(names[0], source, config.into()), &names[1..])
            }
        };
        let of_cache = |(cache, id): (&str, u32)| {
            CACHE_ACCESSES.map(|(access, operation, result)| {
                let config = u64::from(id | operation << 8 | result << 16);
                (Self::new(&format!("{cache}-{access}"), PERF_TYPE_HW_CACHE, config), &[][..])
            })
        };
        let software = SOFTWARE.into_iter().map(of(PERF_TYPE_SOFTWARE));
        let hardware = HARDWARE.into_iter().map(of(PERF_TYPE_HARDWARE));
        software.chain(hardware).chain(CACHES.into_iter().flat_map(of_cache))
    }

    fn find(name: &str) -> Result<Self, String> {
        let named =
            Self::named().find(|(kind, others)| kind.name == name || others.contains(&name));
        let raw = name.strip_prefix('r').and_then(|digits| u64::from_str_radix(digits, 16).ok());
        match (named, raw) {
            (Some((kind, _)), _) => Ok(kind),
            (_, Some(config)) => Ok(Self::new(name, PERF_TYPE_RAW, config)),
            _ if name.contains(['{', '}']) => {
                Err("events cannot be grouped; list them without the braces".into())
            }
            _ if name.contains('/') => {
                Err("an event cannot be given by its PMU and terms; give its number as rNNN".into())
            }
            _ if name.contains(':') => {
                let format = Tracepoints::open().and_then(|all| all.format(name));
                let format = format.map_err(|it| format!("{it:#}"))?;
                let kind = Self::new(name, PERF_TYPE_TRACEPOINT, format.id);
                Ok(Self { format: Some(format), ..kind })
            }
            _ => Err("no such event; use one that `arcprof list` shows, such as cpu-clock, \
                page-faults or cycles, or rNNN for a raw one"
                .into()),
        }
    }

    pub fn cpu_clock() -> Self {
        Self::new("cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK.into())
    }

    /// As the user wrote it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A clock keeps its frequency, which the samplers work with.
    pub fn with_period(self, period: Option<u64>) -> Self {
        let is_usual = self.is_tracepoint() && period == Some(1);
        Self { period: period.filter(|_| !self.is_clock() && !is_usual), ..self }
    }

    pub(super) fn without_stacks(self) -> Self {
        Self { has_stacks: false, ..self }
    }

    pub(super) fn is_tracepoint(&self) -> bool {
        self.source == PERF_TYPE_TRACEPOINT
    }

    /// A tracepoint is, unless it has a period: a rate would miss the rare values of its fields.
    pub(super) fn is_sampled_every_time(&self) -> bool {
        self.is_tracepoint() && self.period.is_none()
    }

    /// Says what to count, and how often to sample it if it has a period.
    pub fn describe(&self, attributes: &mut perf_event_attr) {
        (attributes.type_, attributes.config) = (self.source, self.config);
        attributes.set_exclude_user(self.kernel_only.into());
        attributes.set_precise_ip(if self.needs_counter() { self.precision.into() } else { 0 });
        if let Some(period) = self.period {
            attributes.set_freq(0);
            attributes.__bindgen_anon_1.sample_period = period;
            // If samples tell their period, the kernel samples every software event.
            attributes.sample_type &= !u64::from(PERF_SAMPLE_PERIOD);
        }
    }

    /// Whether it is the event of this usual name, whatever its suffix.
    pub fn is(&self, name: &str) -> bool {
        let is_same = |other: &Self| (other.source, other.config) == (self.source, self.config);
        Self::named().any(|(other, _)| is_same(&other) && other.name == name)
    }

    fn is_software(&self, configs: [u32; 2]) -> bool {
        self.source == PERF_TYPE_SOFTWARE && configs.map(u64::from).contains(&self.config)
    }

    pub fn is_clock(&self) -> bool {
        self.is_software([PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK])
    }

    /// Whether its samples are meant to stand for all of a thread's CPU time.
    pub(super) fn is_whole_clock(&self) -> bool {
        self.is_clock() && !self.user_only && !self.kernel_only
    }

    pub fn is_user_only(&self) -> bool {
        self.user_only
    }

    pub fn is_kernel_only(&self) -> bool {
        self.kernel_only
    }

    pub fn is_of_cache(&self) -> bool {
        self.source == PERF_TYPE_HW_CACHE
    }

    pub fn needs_counter(&self) -> bool {
        !matches!(self.source, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT)
    }

    pub fn happens_only_in_kernel(&self) -> bool {
        self.kernel_only
            || self.source == PERF_TYPE_TRACEPOINT
            || self.is_software([PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS])
    }

    pub fn metric(&self, frequency: u32) -> Metric {
        let (unit, frequency) =
            if self.is_clock() { (Unit::CpuNanoseconds, frequency) } else { (Unit::Events, 0) };
        Metric {
            frequency,
            is_exact: self.is_sampled_every_time(),
            ..Metric::new(&self.name, unit)
        }
    }
}

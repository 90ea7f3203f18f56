//! The events that can be sampled, by perf's names for them.

use std::str::FromStr;

use arcprof_profile::{Metric, Unit};
use perf_event_open_sys::bindings::*;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventKind {
    pub(super) name: String,
    pub(super) source: u32,
    pub(super) config: u64,
    /// Asked for with the suffix `:u`.
    pub(super) user_only: bool,
}

const NAMED: [(&str, u32, u32); 18] = [
    ("cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
    ("task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK),
    ("page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("context-switches", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cpu-migrations", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS),
    ("cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
    ("cpu-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
    ("ref-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES),
    ("instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS),
    ("branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES),
    ("cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES),
    ("L1-dcache-load-misses", PERF_TYPE_HW_CACHE, read_misses(PERF_COUNT_HW_CACHE_L1D)),
    ("LLC-load-misses", PERF_TYPE_HW_CACHE, read_misses(PERF_COUNT_HW_CACHE_LL)),
    ("dTLB-load-misses", PERF_TYPE_HW_CACHE, read_misses(PERF_COUNT_HW_CACHE_DTLB)),
];

const fn read_misses(cache: u32) -> u32 {
    cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | PERF_COUNT_HW_CACHE_RESULT_MISS << 16
}

impl FromStr for EventKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let bare = name.strip_suffix(":u").unwrap_or(name);
        let named = NAMED
            .iter()
            .find(|(known, ..)| *known == bare)
            .map(|&(_, source, config)| (source, config.into()));
        let raw = || Some((PERF_TYPE_RAW, u64::from_str_radix(bare.strip_prefix('r')?, 16).ok()?));
        let (source, config) = named.or_else(raw).ok_or_else(|| {
            format!(
                "no such event; use one of {}, or rNNN for a raw one",
                NAMED.map(|(name, ..)| name).join(", ")
            )
        })?;
        Ok(Self { name: name.to_owned(), source, config, user_only: bare != name })
    }
}

impl EventKind {
    pub fn cpu_clock() -> Self {
        NAMED[0].0.parse().expect("it is in the list")
    }

    fn is_software(&self, configs: [u32; 2]) -> bool {
        self.source == PERF_TYPE_SOFTWARE && configs.map(u64::from).contains(&self.config)
    }

    pub fn is_clock(&self) -> bool {
        self.is_software([PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK])
    }

    /// Whether its samples are meant to stand for all of a thread's CPU time.
    pub(super) fn is_whole_clock(&self) -> bool {
        self.is_clock() && !self.user_only
    }

    pub(super) fn needs_counter(&self) -> bool {
        self.source != PERF_TYPE_SOFTWARE
    }

    pub(super) fn happens_only_in_kernel(&self) -> bool {
        self.is_software([PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS])
    }

    pub fn metric(&self, frequency: u32) -> Metric {
        let (unit, frequency) =
            if self.is_clock() { (Unit::CpuNanoseconds, frequency) } else { (Unit::Events, 0) };
        Metric { frequency, ..Metric::new(&self.name, unit) }
    }
}

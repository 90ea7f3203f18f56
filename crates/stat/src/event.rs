//! What can be counted: the kernel's events, and three times that need none.

use std::str::FromStr;

use arcprof_record::perf::EventKind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Perf(EventKind),
    Elapsed,
    UserTime,
    SystemTime,
}

impl FromStr for Event {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let time = Self::TIMES.into_iter().find(|time| time.name() == name);
        time.map_or_else(|| name.parse().map(Self::Perf), Ok)
    }
}

impl Event {
    pub(crate) const TIMES: [Self; 3] = [Self::Elapsed, Self::UserTime, Self::SystemTime];

    /// The usual ones. `detail` adds the data caches, and then the other caches.
    pub fn defaults(is_per_cpu: bool, detail: u8) -> Vec<Self> {
        const USUAL: &str = "context-switches cpu-migrations page-faults cycles instructions branches branch-misses";
        let clock = if is_per_cpu { "cpu-clock" } else { "task-clock" };
        let mut events = Self::listed(&format!("{clock} {USUAL}"));
        events.extend(Self::details(detail));
        events
    }

    pub fn details(detail: u8) -> Vec<Self> {
        const DETAILS: [&str; 3] = [
            "L1-dcache-loads L1-dcache-load-misses LLC-loads LLC-load-misses",
            "L1-icache-loads L1-icache-load-misses dTLB-loads dTLB-load-misses iTLB-loads iTLB-load-misses",
            "L1-dcache-prefetches L1-dcache-prefetch-misses",
        ];
        DETAILS.into_iter().take(detail.into()).flat_map(Self::listed).collect()
    }

    fn listed(names: &str) -> Vec<Self> {
        names.split(' ').map(|name| name.parse().expect("it has a name of its own")).collect()
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Perf(kind) => kind.name(),
            Self::Elapsed => "duration_time",
            Self::UserTime => "user_time",
            Self::SystemTime => "system_time",
        }
    }

    pub(crate) fn kind(&self) -> Option<&EventKind> {
        if let Self::Perf(kind) = self { Some(kind) } else { None }
    }

    pub(crate) fn is_clock(&self) -> bool {
        self.kind().is_some_and(EventKind::is_clock)
    }
}

//! The events of `record --heap` and `record --locks`, and what is known of the heap as a whole.

use serde::{Deserialize, Serialize};

use super::{Merging, Metric, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intercepted {
    Allocated,
    Allocations,
    Peak,
    Leaked,
    LockWait,
    LockHeld,
}

impl Intercepted {
    pub const OF_HEAP: [Self; 4] = [Self::Allocated, Self::Allocations, Self::Peak, Self::Leaked];
    pub const OF_LOCKS: [Self; 2] = [Self::LockWait, Self::LockHeld];
    /// The label that names a lock.
    pub const LOCK: &str = "lock";
    /// The label that names the library function through which the program's own code allocated.
    pub const VIA: &str = "via";

    fn name_and_unit(self) -> (&'static str, Unit) {
        match self {
            Self::Allocated => ("allocated", Unit::Bytes),
            Self::Allocations => ("allocations", Unit::Events),
            Self::Peak => ("peak", Unit::Bytes),
            Self::Leaked => ("leaked", Unit::Bytes),
            Self::LockWait => ("lock-wait", Unit::WaitNanoseconds),
            Self::LockHeld => ("lock-held", Unit::WaitNanoseconds),
        }
    }

    pub fn of(metric: &Metric) -> Option<Self> {
        let mut all = Self::OF_HEAP.into_iter().chain(Self::OF_LOCKS);
        all.find(|it| it.name_and_unit() == (&metric.name, metric.unit))
    }

    pub fn metric(self, is_exact: bool) -> Metric {
        let (name, unit) = self.name_and_unit();
        Metric { is_exact, merging: self.merging(), ..Metric::new(name, unit) }
    }

    pub(crate) fn merging(self) -> Merging {
        if self == Self::Peak { Merging::Peak } else { Merging::Sum }
    }

    pub fn is_of_heap(self) -> bool {
        Self::OF_HEAP.contains(&self)
    }
}

impl Metric {
    pub fn is_of_heap(&self) -> bool {
        Intercepted::of(self).is_some_and(Intercepted::is_of_heap)
    }

    /// Such waiting is a part of what `--wall` samples, and no half of wall-clock time.
    pub fn is_of_locks(&self) -> bool {
        Intercepted::of(self).is_some_and(|it| !it.is_of_heap())
    }
}

/// The names of its fields are stored in files, so they never change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Heap {
    /// Whether any allocation had less than a sure chance of being recorded.
    pub is_sampled: bool,
    /// The most bytes that were live in each step of the run. Merged profiles have none.
    pub sizes: Vec<u64>,
    pub step_ns: u64,
    /// Of the largest process, when it was largest.
    pub resident: Option<Resident>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resident {
    pub bytes: u64,
    /// In the blocks that were live then. Some of them may never have been touched.
    pub heap_bytes: u64,
}

impl Resident {
    pub fn outside_bytes(self) -> u64 {
        self.bytes.saturating_sub(self.heap_bytes)
    }
}

impl Heap {
    pub fn merge(&mut self, other: &Self) {
        self.is_sampled |= other.is_sampled;
        self.resident = self.resident.max(other.resident);
    }
}

//! What probes have seen of calls.

use super::{Durations, LabelsId, LocationId, ThreadId};

/// The calls that one probe saw, from one call site in one thread, with the same labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimedCalls {
    pub probe: String,
    pub thread: ThreadId,
    pub site: Option<LocationId>,
    pub labels: Option<LabelsId>,
    pub figures: CallFigures,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallFigures {
    /// Of the calls that returned.
    pub durations: Durations,
    /// An estimate of how much of those durations the probes themselves took.
    pub overhead_ns: u64,
    /// Hits of a site that has no return, such as a line.
    pub untimed: u64,
    /// Calls that were not seen to return.
    pub unfinished: u64,
    /// Calls of which nothing is known but that they were made.
    pub lost: u64,
}

impl CallFigures {
    pub fn calls(&self) -> u64 {
        [self.untimed, self.unfinished, self.lost]
            .into_iter()
            .fold(self.durations.calls(), u64::saturating_add)
    }

    pub fn merge(&mut self, other: &Self) {
        self.durations.merge(&other.durations);
        self.overhead_ns = self.overhead_ns.saturating_add(other.overhead_ns);
        self.untimed = self.untimed.saturating_add(other.untimed);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.lost = self.lost.saturating_add(other.lost);
    }

    /// Whether the probes' mean cost is over a tenth of a call that took so long.
    pub fn is_inflated(&self, nanoseconds: u64) -> bool {
        let calls = self.durations.calls();
        calls > 0 && (self.overhead_ns / calls).saturating_mul(10) > nanoseconds
    }
}

/// One of the longest calls, with all its values. It is among the [`TimedCalls`] too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowCall {
    pub probe: String,
    pub thread: ThreadId,
    pub site: Option<LocationId>,
    pub labels: Option<LabelsId>,
    /// Since the run began.
    pub start_ns: u64,
    pub duration_ns: u64,
}

//! Counts what a file lost and what was passed over, so that the report can say so.

use std::collections::BTreeMap;

use arcprof_linux::perf::bindings::PERF_FORMAT_LOST;
use arcprof_linux::perf::{Record, SideBand};
use arcprof_profile::{Caveat, Run};

use crate::event::Events;
use crate::records::kind;

/// Marks the samples that a BPF filter dropped on purpose.
const FILTERED: u32 = 1 << 15;

#[derive(Default)]
pub struct Losses {
    /// What did not fit in the kernel's buffers.
    overflowed: u64,
    lost_samples: u64,
    throttles: u64,
    traces: u64,
    unknown_kinds: BTreeMap<u32, u64>,
    pub samples_of_no_event: u64,
    pub foreign_samples: u64,
}

impl Losses {
    /// Takes any record that adds nothing to the profile.
    pub fn note(&mut self, record: Record, side_band: SideBand) {
        match (side_band, record.kind) {
            (SideBand::Lost(count), _) => self.overflowed = self.overflowed.saturating_add(count),
            (SideBand::LostSamples(count), _) if !record.is(FILTERED) => {
                self.lost_samples = self.lost_samples.saturating_add(count);
            }
            (SideBand::Throttled { .. }, _) => self.throttles += 1,
            (_, kind::AUXTRACE) => self.traces += 1,
            (_, 1..=kind::LAST_OF_KERNEL | kind::FIRST_OF_PERF..=kind::LAST_OF_PERF) => {}
            (_, unknown) => *self.unknown_kinds.entry(unknown).or_default() += 1,
        }
    }

    pub fn report(&self, events: &Events, run: &mut Run) {
        // Where the kernel counts an event's losses, perf repeats the overflows as lost samples.
        let repeats = events
            .list
            .iter()
            .any(|event| event.format.read_format & u64::from(PERF_FORMAT_LOST) != 0);
        run.lost_samples = if repeats {
            self.overflowed.max(self.lost_samples)
        } else {
            self.overflowed.saturating_add(self.lost_samples)
        };
        let kinds: Vec<_> = self.unknown_kinds.keys().take(8).map(u32::to_string).collect();
        let (records, kinds) = (self.unknown_kinds.values().sum(), kinds.join(", "));
        let notes = [
            (self.throttles, Caveat::PerfThrottled { times: self.throttles }),
            (records, Caveat::UnknownRecords { records, kinds }),
            (self.traces, Caveat::HardwareTrace { blocks: self.traces }),
            (self.samples_of_no_event, Caveat::UnknownEvents { samples: self.samples_of_no_event }),
            (self.foreign_samples, Caveat::GuestSamples { samples: self.foreign_samples }),
        ];
        notes.into_iter().filter(|(count, _)| *count > 0).for_each(|(_, caveat)| run.warn(caveat));
    }
}

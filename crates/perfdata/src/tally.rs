//! Counts what a file lost and what was passed over, so that the report can say so.

use std::collections::BTreeMap;

use arcprof_profile::{Caveat, Run};

use crate::event::Events;
use crate::records::{Record, kind};
use crate::sample::format;

/// Marks the samples that a BPF filter dropped on purpose.
const FILTERED: u16 = 1 << 15;

#[derive(Default)]
pub struct Tally {
    /// What did not fit in the kernel's buffers.
    overflowed: u64,
    lost_samples: u64,
    throttles: u64,
    traces: u64,
    unknown_kinds: BTreeMap<u32, u64>,
    pub samples_of_no_event: u64,
    pub foreign_samples: u64,
}

impl Tally {
    /// Takes any record that adds nothing to the profile.
    pub fn note(&mut self, record: Record) -> Option<()> {
        let mut body = record.body;
        match record.kind {
            kind::LOST => self.overflowed = self.overflowed.saturating_add(body.after(8)?.u64()?),
            kind::LOST_SAMPLES if record.misc & FILTERED == 0 => {
                self.lost_samples = self.lost_samples.saturating_add(body.u64()?);
            }
            kind::THROTTLE => self.throttles += 1,
            kind::AUXTRACE => self.traces += 1,
            1..=kind::LAST_OF_KERNEL | kind::FIRST_OF_PERF..=kind::LAST_OF_PERF => {}
            unknown => *self.unknown_kinds.entry(unknown).or_default() += 1,
        }
        Some(())
    }

    pub fn report(&self, events: &Events, run: &mut Run) {
        // Where the kernel counts an event's losses, perf repeats the overflows as lost samples.
        let repeats = events.list.iter().any(|event| event.read_format & format::LOST != 0);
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

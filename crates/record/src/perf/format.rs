//! What the samples hold, and which event each is from.

use arcprof_linux::perf::{Ring, SampleFormat};
use perf_event_open_sys::bindings::*;

pub(super) const FORMAT: SampleFormat = SampleFormat::of(
    PERF_SAMPLE_IDENTIFIER
        | PERF_SAMPLE_IP
        | PERF_SAMPLE_TID
        | PERF_SAMPLE_TIME
        | PERF_SAMPLE_PERIOD
        | PERF_SAMPLE_CALLCHAIN
        | PERF_SAMPLE_REGS_USER
        | PERF_SAMPLE_STACK_USER,
    arcprof_isa::native::LAYOUT.mask,
);

pub(super) const FORMAT_WITHOUT_PERIOD: SampleFormat =
    SampleFormat { fields: FORMAT.fields & !(PERF_SAMPLE_PERIOD as u64), ..FORMAT };

/// When the oldest record in `ring` was made.
pub(super) fn next_time(ring: &Ring) -> Option<u64> {
    let (kind, size) = ring.peek()?;
    ring.peek_word(8 + FORMAT.time_offset(kind, size as u64 - 8)? as usize)
}

/// Which event a sample comes from.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// Its index among the kinds that were asked for.
    pub metric: usize,
    pub cpu: i32,
    /// Its scope's index among those that were added.
    pub scope: usize,
}

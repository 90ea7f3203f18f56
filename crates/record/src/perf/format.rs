//! What the samples hold, and which event each is from.

use arcprof_linux::perf::SampleFormat;
use perf_event_open_sys::bindings::*;

pub(super) const FORMAT: SampleFormat = SampleFormat::of(
    PERF_SAMPLE_IDENTIFIER
        | PERF_SAMPLE_IP
        | PERF_SAMPLE_TID
        | PERF_SAMPLE_TIME
        | PERF_SAMPLE_PERIOD
        | PERF_SAMPLE_CALLCHAIN
        | PERF_SAMPLE_RAW
        | PERF_SAMPLE_REGS_USER
        | PERF_SAMPLE_STACK_USER,
    arcprof_isa::native::LAYOUT.mask,
);

pub(super) const FORMAT_WITHOUT_PERIOD: SampleFormat =
    SampleFormat { fields: FORMAT.fields & !(PERF_SAMPLE_PERIOD as u64), ..FORMAT };

/// Which event a sample comes from.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// Its index among the kinds that were asked for.
    pub metric: usize,
    pub cpu: i32,
    /// Its scope's index among those that were added.
    pub scope: usize,
}

//! One thread's own clock event, each of whose samples stops the thread before it runs on in user
//! mode.

use std::io;
use std::os::fd::AsFd;

use arcprof_isa::native::LAYOUT;
use arcprof_linux::perf::bindings::*;
use arcprof_linux::perf::{Fields, PerfEvent, Record, Ring, Sample, SampleFormat};
use arcprof_linux::ptrace::Position;

/// glibc and musl keep it for themselves: their programs cannot block it or wait for it, and their
/// handlers pass over one that they have not sent.
pub(super) const SIGNAL: i32 = 33;

const FORMAT: SampleFormat = SampleFormat::of(
    PERF_SAMPLE_IP | PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER,
    LAYOUT.mask,
);
/// The most signals that can queue up while we do not answer.
pub(super) const MOST_UNANSWERED: u32 = 1024;
/// A thread stops at its first sample in user mode, but may have many in one system call.
const RING_SIZE: usize = 1 << 12;
const RING_SIZE_WITH_KERNEL: usize = 1 << 16;

/// A sample that lacks its user frames.
pub(super) struct Tick {
    /// On the monotonic clock.
    pub time_ns: u64,
    pub weight_ns: u64,
    /// Innermost first; empty in user mode.
    pub kernel: Vec<u64>,
    pub position: Option<Position>,
}

pub(super) struct Timer {
    event: PerfEvent,
    ring: Ring,
    period_ns: u64,
    next_weight_ns: u64,
    /// The samples that have been taken since more were last allowed.
    spent: u32,
    pub ticks: Vec<Tick>,
}

impl Timer {
    /// `clock` tells the kind of event, and the modes that it samples.
    pub fn start(tid: u32, clock: &perf_event_attr, period_ns: u64) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: clock.type_,
            config: clock.config,
            sample_type: FORMAT.fields,
            sample_regs_user: FORMAT.user_registers,
            ..Default::default()
        };
        // With a random phase, a thread that lives for less than a period gets its share.
        let first_ns = fastrand::u64(period_ns / 32..=period_ns);
        attributes.__bindgen_anon_1.sample_period = first_ns;
        attributes.set_disabled(1);
        attributes.set_exclude_hv(1);
        attributes.set_exclude_kernel(clock.exclude_kernel());
        attributes.set_exclude_callchain_kernel(clock.exclude_kernel());
        attributes.set_exclude_callchain_user(1);
        let event = PerfEvent::open(attributes, tid as i32, -1, 0)?;
        let size = if clock.exclude_kernel() == 1 { RING_SIZE } else { RING_SIZE_WITH_KERNEL };
        let ring = Ring::map(event.as_fd(), size)?;
        event.signal_samples(tid, SIGNAL)?;
        event.allow_samples(MOST_UNANSWERED)?;
        let (next_weight_ns, ticks) = (period_ns, Vec::new());
        Ok(Self { event, ring, period_ns: first_ns, next_weight_ns, spent: 0, ticks })
    }

    /// Moves new samples to `ticks`.
    pub fn read(&mut self) {
        while let Some(tick) = self.ring.pop(|record| parse(record, self.next_weight_ns)) {
            if let Some(tick) = tick {
                self.ticks.push(tick);
                self.next_weight_ns = self.period_ns;
                self.spent += 1;
            }
        }
    }

    /// Call it just after a sample, while the thread is stopped.
    pub fn go_on(&mut self, period_ns: u64) {
        if period_ns != self.period_ns && self.event.set_period(period_ns).is_ok() {
            (self.period_ns, self.next_weight_ns) = (period_ns, period_ns);
        }
        if self.spent > MOST_UNANSWERED / 4 {
            _ = self.event.allow_samples(std::mem::take(&mut self.spent));
        }
    }

    /// Sends no more signals, and returns the samples that are left.
    pub fn stop(mut self) -> Vec<Tick> {
        _ = self.event.set_enabled(false);
        self.read();
        self.ticks
    }
}

fn parse(record: &[u8], weight_ns: u64) -> Option<Tick> {
    let record = Record::take(&mut Fields::native(record))?;
    (record.kind == PERF_RECORD_SAMPLE).then_some(())?;
    let sample = Sample::read(&FORMAT, record.body)?;
    let kernel = sample.kernel_frames(record.mode()).collect();
    let registers = LAYOUT.registers(FORMAT.user_registers, sample.registers.words());
    Some(Tick { time_ns: sample.time, weight_ns, kernel, position: Position::of(&registers) })
}

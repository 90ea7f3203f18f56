//! The fields of a sample record.

use perf_event_open_sys::bindings::*;

use super::fields::Fields;
use super::record::Mode;
use crate::Task;

/// The parts of an event's attributes that say what its records hold.
#[derive(Clone, Copy, Default)]
pub struct SampleFormat {
    /// `sample_type`
    pub fields: u64,
    pub read_format: u64,
    pub branch_type: u64,
    pub user_registers: u64,
}

impl SampleFormat {
    pub const fn of(fields: u32, user_registers: u64) -> Self {
        Self { fields: fields as u64, read_format: 0, branch_type: 0, user_registers }
    }

    /// Whether its samples hold any of these fields.
    pub fn has(&self, fields: u32) -> bool {
        self.fields & u64::from(fields) != 0
    }

    /// Of those among these one-word fields that it has.
    pub fn size_of(&self, fields: u32) -> u64 {
        u64::from((self.fields & u64::from(fields)).count_ones()) * 8
    }

    /// Where the body of a record of this kind and size has its time, which follows its thread.
    pub fn time_offset(&self, kind: u32, size: u64) -> Option<u64> {
        const LAST: u32 =
            PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
        match kind {
            PERF_RECORD_SAMPLE => {
                Some(self.size_of(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID))
            }
            _ => size.checked_sub(self.size_of(LAST | PERF_SAMPLE_IDENTIFIER)),
        }
    }

    fn optional<T: Default>(&self, field: u32, read: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.has(field) { read() } else { Some(T::default()) }
    }
}

/// What a sample lacks is zero or empty.
pub struct Sample<'a> {
    pub event_id: u64,
    pub address: Option<u64>,
    pub task: Task,
    pub time: u64,
    pub period: Option<u64>,
    /// The id and running total of each counter that was read with it.
    pub counters: Vec<(u64, u64)>,
    pub chain: Fields<'a>,
    pub raw: &'a [u8],
    /// Three words each: from, to and flags.
    pub branches: Fields<'a>,
    pub is_32_bit: bool,
    pub registers: Fields<'a>,
    pub stack: &'a [u8],
}

impl<'a> Sample<'a> {
    /// Nothing after the user stack is of use here, so newer fields do no harm.
    pub fn read(format: &SampleFormat, mut fields: Fields<'a>) -> Option<Self> {
        let mut word = |field| fields.take_words(format.has(field).into());
        let event_id = word(PERF_SAMPLE_IDENTIFIER)?.u64().unwrap_or(0);
        let (address, task, time) = (
            word(PERF_SAMPLE_IP)?.u64(),
            word(PERF_SAMPLE_TID)?.task(),
            word(PERF_SAMPLE_TIME)?.u64(),
        );
        for unused in [PERF_SAMPLE_ADDR, PERF_SAMPLE_ID, PERF_SAMPLE_STREAM_ID, PERF_SAMPLE_CPU] {
            word(unused)?;
        }
        let period = word(PERF_SAMPLE_PERIOD)?.u64();
        let counters =
            format.optional(PERF_SAMPLE_READ, || counters(format.read_format, &mut fields))?;
        let chain = format.optional(PERF_SAMPLE_CALLCHAIN, || {
            fields.u64().and_then(|count| fields.take_words(count))
        })?;
        let raw = format
            .optional(PERF_SAMPLE_RAW, || fields.u32().and_then(|size| fields.take(size.into())))?;
        let branches =
            format.optional(PERF_SAMPLE_BRANCH_STACK, || branches(format, &mut fields))?;
        let abi = format.optional(PERF_SAMPLE_REGS_USER, || fields.u64())?;
        let registers = fields.take_words(if abi == 0 {
            0
        } else {
            format.user_registers.count_ones().into()
        })?;
        let stack = format.optional(PERF_SAMPLE_STACK_USER, || match fields.u64()? {
            0 => Some(&[][..]),
            room => Some(fields.take(room)?.take(fields.u64()?)?.rest),
        })?;
        Some(Self {
            event_id,
            address,
            task: task.unwrap_or(Task { pid: 0, tid: 0 }),
            time: time.unwrap_or(0),
            period,
            counters,
            chain,
            raw: raw.rest,
            branches,
            is_32_bit: abi == 1,
            registers,
            stack,
        })
    }

    /// The part of the chain that follows a `PERF_CONTEXT_` marker. It begins with the interrupted
    /// instruction.
    pub fn chain_after(&self, marker: u64) -> impl Iterator<Item = u64> + use<'a> {
        let entries = self.chain.words().skip_while(move |&entry| entry != marker);
        entries.skip(1).take_while(|&entry| entry < PERF_CONTEXT_MAX)
    }

    /// Innermost first. A sample in the kernel that has no chain still has its own address.
    pub fn kernel_frames(&self, mode: Mode) -> impl Iterator<Item = u64> + use<'a> {
        let mut chain = self.chain_after(PERF_CONTEXT_KERNEL).fuse();
        let innermost = chain.next().or(self.address.filter(|_| mode == Mode::Kernel));
        innermost.into_iter().chain(chain)
    }
}

fn counters(layout: u64, fields: &mut Fields) -> Option<Vec<(u64, u64)>> {
    let words = |bits: u32| u64::from((layout & u64::from(bits)).count_ones());
    let is_group = words(PERF_FORMAT_GROUP) > 0;
    let count = if is_group { fields.u64()? } else { 1 };
    let times = words(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
    // A group has its times before all values, and a single counter after its value.
    let (before, between) = if is_group { (times, 0) } else { (0, times) };
    fields.take_words(before)?;
    let mut counters = Vec::new();
    for _ in 0..count {
        let value = fields.u64()?;
        fields.take_words(between)?;
        counters.extend(fields.take_words(words(PERF_FORMAT_ID))?.u64().map(|id| (id, value)));
        fields.take_words(words(PERF_FORMAT_LOST))?;
    }
    Some(counters)
}

fn branches<'a>(format: &SampleFormat, fields: &mut Fields<'a>) -> Option<Fields<'a>> {
    let (has_index, has_counters) = (format.branch_type >> 17 & 1, format.branch_type >> 19 & 1);
    let count = fields.u64()?;
    fields.take_words(has_index)?;
    let branches = fields.take_words(count.checked_mul(3)?)?;
    fields.take_words(count * has_counters)?;
    Some(branches)
}

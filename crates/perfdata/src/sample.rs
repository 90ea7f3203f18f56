//! The fields of a sample record.

use arcprof_collect::Task;

use crate::event::{Event, field};
use crate::fields::Fields;

/// The bits of `read_format`.
pub mod format {
    pub const TIMES: u64 = 0b11;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// What a sample lacks is zero or empty.
pub struct Sample<'a> {
    pub address: Option<u64>,
    pub task: Task,
    pub time: u64,
    pub period: u64,
    /// The id and running total of each counter that was read with it.
    pub counters: Vec<(u64, u64)>,
    pub chain: Fields<'a>,
    /// Three words each: from, to and flags.
    pub branches: Fields<'a>,
    pub is_32_bit: bool,
    pub registers: Fields<'a>,
    pub stack: &'a [u8],
}

impl<'a> Sample<'a> {
    /// Nothing after the user stack is of use here, so newer fields do no harm.
    pub fn read(event: &Event, mut fields: Fields<'a>) -> Option<Self> {
        let mut word = |field| fields.take_words(event.has(field).into());
        word(field::IDENTIFIER)?;
        let (address, task, time) =
            (word(field::IP)?.u64(), word(field::TID)?.task(), word(field::TIME)?.u64());
        for unused in [field::ADDR, field::ID, field::STREAM_ID, field::CPU] {
            word(unused)?;
        }
        let period = word(field::PERIOD)?.u64().unwrap_or_else(|| event.period());
        let counters = optional(event, field::READ, || counters(event.read_format, &mut fields))?;
        let chain = optional(event, field::CALLCHAIN, || {
            fields.u64().and_then(|count| fields.take_words(count))
        })?;
        optional(event, field::RAW, || fields.u32().and_then(|size| fields.take(size.into())))?;
        let branches = optional(event, field::BRANCH_STACK, || branches(event, &mut fields))?;
        let abi = optional(event, field::REGS_USER, || fields.u64())?;
        let registers = fields.take_words(if abi == 0 {
            0
        } else {
            event.user_registers.count_ones().into()
        })?;
        let stack = optional(event, field::STACK_USER, || match fields.u64()? {
            0 => Some(&[][..]),
            reserved => Some(fields.take(reserved)?.take(fields.u64()?)?.rest),
        })?;
        Some(Self {
            address,
            task: task.unwrap_or(Task { pid: 0, tid: 0 }),
            time: time.unwrap_or(0),
            period,
            counters,
            chain,
            branches,
            is_32_bit: abi == 1,
            registers,
            stack,
        })
    }
}

fn optional<T: Default>(event: &Event, field: u64, read: impl FnOnce() -> Option<T>) -> Option<T> {
    if event.has(field) { read() } else { Some(T::default()) }
}

fn counters(layout: u64, fields: &mut Fields) -> Option<Vec<(u64, u64)>> {
    let words = |bits: u64| u64::from((layout & bits).count_ones());
    let is_group = layout & format::GROUP != 0;
    let count = if is_group { fields.u64()? } else { 1 };
    // A group has its times before all values, and a single counter after its value.
    let (before, between) =
        if is_group { (words(format::TIMES), 0) } else { (0, words(format::TIMES)) };
    fields.take_words(before)?;
    let mut counters = Vec::new();
    for _ in 0..count {
        let value = fields.u64()?;
        fields.take_words(between)?;
        counters.extend(fields.take_words(words(format::ID))?.u64().map(|id| (id, value)));
        fields.take_words(words(format::LOST))?;
    }
    Some(counters)
}

fn branches<'a>(event: &Event, fields: &mut Fields<'a>) -> Option<Fields<'a>> {
    let (has_index, has_counters) = (event.branch_type >> 17 & 1, event.branch_type >> 19 & 1);
    let count = fields.u64()?;
    fields.take_words(has_index)?;
    let branches = fields.take_words(count.checked_mul(3)?)?;
    fields.take_words(count * has_counters)?;
    Some(branches)
}

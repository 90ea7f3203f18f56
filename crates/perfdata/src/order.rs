//! Puts records in order of time. perf writes out one CPU's buffer after another, so a sample can
//! come before the mapping that it lies in.

use anyhow::Result;
use arcprof_linux::perf::{Fields, Record};

use crate::event::Events;
use crate::records::kind;

/// No more bytes than this wait to be sorted.
const LARGEST_BACKLOG: usize = 1 << 29;

struct Waiting {
    time: u64,
    /// Without its body.
    record: Record<'static>,
    body: Box<[u8]>,
}

impl Waiting {
    fn size(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }
}

pub struct TimeOrder<'a, F> {
    events: &'a Events,
    deliver: F,
    waiting: Vec<Waiting>,
    backlog: usize,
    latest: u64,
    /// The latest time before the last round. Once a round has visited every buffer, nothing
    /// older than this can follow.
    settled: u64,
    /// The latest time that had to be delivered before it was settled.
    forced: u64,
    was_in_order: bool,
}

impl<'a, F: FnMut(Record) -> Result<()>> TimeOrder<'a, F> {
    pub fn new(events: &'a Events, deliver: F) -> Self {
        let (waiting, backlog, latest, settled, forced) = Default::default();
        Self { events, deliver, waiting, backlog, latest, settled, forced, was_in_order: true }
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        if record.kind == kind::FINISHED_ROUND {
            let settled = std::mem::replace(&mut self.settled, self.latest);
            return self.deliver_until(settled);
        }
        let Some(time) = self.events.time_of(&record) else { return (self.deliver)(record) };
        self.latest = self.latest.max(time);
        self.was_in_order &= time >= self.forced;
        let Record { kind, misc, body, offset } = record;
        let record = Record { kind, misc, offset, body: Fields { rest: &[], ..body } };
        let waiting = Waiting { time, record, body: body.rest.into() };
        self.backlog += waiting.size();
        self.waiting.push(waiting);
        if self.backlog > LARGEST_BACKLOG {
            self.waiting.sort_by_key(|waiting| waiting.time);
            self.forced = self.waiting[self.waiting.len() / 2].time;
            self.deliver_until(self.forced)?;
        }
        Ok(())
    }

    /// Returns whether the backlog's limit left the order intact.
    pub fn finish(mut self) -> Result<bool> {
        self.deliver_until(u64::MAX).map(|()| self.was_in_order)
    }

    fn deliver_until(&mut self, time: u64) -> Result<()> {
        self.waiting.sort_by_key(|waiting| waiting.time);
        let count = self.waiting.partition_point(|waiting| waiting.time <= time);
        for waiting in self.waiting.drain(..count) {
            self.backlog -= waiting.size();
            let body = Fields { rest: &waiting.body, ..waiting.record.body };
            (self.deliver)(Record { body, ..waiting.record })?;
        }
        Ok(())
    }
}

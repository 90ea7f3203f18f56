//! The names that a JIT compiler gives its code, and when each holds: compilers reuse memory.

mod history;
mod jitdump;
mod perf_map;

use std::ops::Range;

use history::History;
pub use history::{Entry, Meaning};
use jitdump::Dump;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `/tmp/perf-PID.map`
    PerfMap,
    /// `jit-PID.dump`, which the compiler maps so as to be seen.
    Jitdump,
}

/// What a file has grown by.
pub struct Growth {
    pub format: Format,
    /// The file is a new one, or was written afresh.
    pub is_start: bool,
    pub bytes: Vec<u8>,
    /// It was written between these times, on the monotonic clock.
    pub written_ns: Range<u64>,
}

/// All that one process has listed.
#[derive(Default)]
pub struct Listing {
    map: History,
    /// The start of a line that is still being written.
    rest_of_map: Vec<u8>,
    dump: Option<Dump>,
}

impl Listing {
    /// Unless `trusts_clock`, the times of samples cannot be compared with those in a dump.
    pub fn add(&mut self, growth: Growth, trusts_clock: bool) {
        let Growth { format, is_start, bytes, written_ns } = growth;
        if format == Format::Jitdump {
            let dump = self.dump.get_or_insert_default();
            return dump.read(&bytes, is_start, written_ns, trusts_clock);
        }
        if is_start {
            self.rest_of_map.clear();
        }
        self.rest_of_map.extend(bytes);
        let length = self.rest_of_map.iter().rposition(|&it| it == b'\n').map_or(0, |at| at + 1);
        let lines = Vec::from_iter(self.rest_of_map.drain(..length));
        for (addresses, name) in perf_map::parse(&String::from_utf8_lossy(&lines)) {
            self.map.push(Entry { addresses, name: name.into(), written_ns: written_ns.clone() });
        }
    }

    /// Nothing more will be written.
    pub fn close(&mut self, time_ns: u64) {
        let (format, bytes) = (Format::PerfMap, b"\n".to_vec());
        let written_ns = self.map.last_written_ns().unwrap_or(0..time_ns);
        self.add(Growth { format, is_start: false, bytes, written_ns }, true);
        self.dump.iter_mut().for_each(|dump| dump.complete_until_ns = u64::MAX);
    }

    pub fn is_empty(&self) -> bool {
        self.map.is_empty() && self.dump.as_ref().is_none_or(|dump| dump.history.is_empty())
    }

    /// A compiler buffers its dump, so what it has loaded since this time may not be known yet.
    pub fn complete_until_ns(&self) -> u64 {
        self.dump.as_ref().map_or(u64::MAX, |dump| dump.complete_until_ns)
    }

    /// What was at the address at that time, and the times for which the answer is the same.
    pub fn at(&self, address: u64, time_ns: u64) -> (Meaning<'_>, Range<u64>) {
        match self.dump.as_ref().map(|dump| dump.history.at(address, time_ns)) {
            Some((Meaning::Unlisted, _)) | None => self.map.at(address, time_ns),
            Some(found) => found,
        }
    }
}

#[cfg(test)]
mod tests;

//! The names that a JIT compiler gives its code, and when each holds: compilers reuse memory.

mod history;
mod jitdump;
mod perf_map;
mod pile;

use std::ops::Range;
use std::path::PathBuf;

pub use history::{Entry, Meaning};
use jitdump::Dump;
use perf_map::Map;

/// A larger file is not read.
pub const LARGEST_LIST: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `/tmp/perf-PID.map`
    PerfMap,
    /// `jit-PID.dump`, which the compiler maps so as to be seen.
    Jitdump,
}

/// What a file has grown by.
pub struct Growth {
    pub path: PathBuf,
    pub format: Format,
    /// The file is a new one, or was written afresh.
    pub is_start: bool,
    /// `None` if it has passed [`LARGEST_LIST`].
    pub bytes: Option<Vec<u8>>,
    /// It was written between these times, on the monotonic clock.
    pub written_ns: Range<u64>,
}

/// All that one process has listed.
#[derive(Default)]
pub struct Listing {
    map: Map,
    dump: Option<Dump>,
    /// Why a list has been given up.
    pub fault: Option<String>,
}

impl Listing {
    /// Unless `trusts_clock`, the times of samples cannot be compared with those in a dump.
    pub fn add(&mut self, growth: Growth, trusts_clock: bool) {
        let Growth { path, format, is_start, bytes, written_ns } = growth;
        let (mut damage, is_too_large) = (None, bytes.is_none());
        match format {
            Format::Jitdump => {
                let dump = self.dump.get_or_insert_default();
                if is_start {
                    dump.restart();
                }
                match bytes {
                    Some(bytes) => damage = dump.read(&bytes, &written_ns, trusts_clock).err(),
                    None => dump.end(written_ns.end),
                }
            }
            Format::PerfMap => {
                if is_start || is_too_large {
                    self.map.restart();
                }
                match bytes {
                    Some(bytes) => self.map.read(&bytes, &written_ns),
                    None => self.map.history.end_names(written_ns),
                }
            }
        }
        let path = path.display();
        if let Some(offset) = damage {
            self.fault = Some(format!(
                "those in {path} end at byte {offset}, where it is damaged; record again"
            ));
        } else if is_too_large {
            self.fault = Some(format!(
                "those in {path} end once it is larger than {} GiB; restart the program",
                LARGEST_LIST >> 30
            ));
        }
    }

    /// Nothing more will be written.
    pub fn close(&mut self, time_ns: u64) {
        self.map.end_line(self.map.history.last_written_ns().unwrap_or(0..time_ns));
        self.dump.iter_mut().for_each(|dump| dump.complete_until_ns = u64::MAX);
    }

    pub fn is_empty(&self) -> bool {
        self.map.history.is_empty() && self.dump.as_ref().is_none_or(|dump| dump.history.is_empty())
    }

    /// A compiler buffers its dump, so what it has loaded since this time may not be known yet.
    pub fn complete_until_ns(&self) -> u64 {
        self.dump.as_ref().map_or(u64::MAX, |dump| dump.complete_until_ns)
    }

    /// What was at the address at that time, and the times for which the answer is the same.
    pub fn at(&self, address: u64, time_ns: u64) -> (Meaning<'_>, Range<u64>) {
        match self.dump.as_ref().map(|dump| dump.history.at(address, time_ns)) {
            None => self.map.history.at(address, time_ns),
            Some((Meaning::Unlisted, unlisted)) => {
                let (meaning, times) = self.map.history.at(address, time_ns);
                (meaning, times.start.max(unlisted.start)..times.end.min(unlisted.end))
            }
            Some(found) => found,
        }
    }
}

#[cfg(test)]
mod tests;

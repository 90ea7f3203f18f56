//! The records of a jitdump that tell where code is loaded and moved.
//!
//! The header and each record begin with their sizes. A record's kind and size are followed by its
//! time, and all numbers are in the byte order of the machine.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::history::{Entry, History};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const PREFIX_SIZE: usize = 16;
/// The times are those of the processor's counter.
const HAS_OWN_CLOCK: u64 = 1;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const CLOSE: u32 = 3;

#[derive(Default)]
pub(super) struct Dump {
    pub history: History,
    pub complete_until_ns: u64,
    /// The start of a record that is still being written.
    rest: Vec<u8>,
    state: State,
    /// By the numbers that the compiler has given its pieces of code.
    names: FxHashMap<u64, Box<str>>,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    BeforeHeader,
    Records {
        has_times: bool,
    },
    /// No record can be found after damage.
    Damaged,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Dump {
    pub fn read(&mut self, new: &[u8], is_start: bool, written_ns: Range<u64>, trusts_clock: bool) {
        if is_start {
            (self.rest, self.state) = Default::default();
        }
        let mut bytes = std::mem::take(&mut self.rest);
        bytes.extend_from_slice(new);
        let mut unread = &bytes[..];
        while let Some(size) = self.take(unread, &written_ns, trusts_clock) {
            unread = &unread[size..];
        }
        match self.state {
            State::Damaged => self.complete_until_ns = u64::MAX,
            _ => self.rest = unread.to_vec(),
        }
    }

    /// Reads the header or one record if all of it is there, and returns its size.
    fn take(&mut self, bytes: &[u8], written_ns: &Range<u64>, trusts_clock: bool) -> Option<usize> {
        let (size, is_sound) = match self.state {
            State::Damaged => return None,
            State::BeforeHeader => {
                let size = u32_at(bytes, 8)? as usize;
                (size, size >= HEADER_SIZE && u32_at(bytes, 0)? == MAGIC)
            }
            State::Records { .. } => {
                u32_at(bytes, 4).map(|it| (it as usize, it as usize >= PREFIX_SIZE))?
            }
        };
        if !is_sound {
            log::debug!("a jitdump is damaged; passing over the rest of it");
            self.state = State::Damaged;
            return None;
        }
        let record = bytes.get(..size)?;
        let State::Records { has_times } = self.state else {
            let has_times = trusts_clock && u64_at(record, 32)? & HAS_OWN_CLOCK == 0;
            self.state = State::Records { has_times };
            return Some(size);
        };
        // A time after that of our look is from another clock.
        let time_ns = u64_at(record, 8).filter(|&it| has_times && it > 0 && it <= written_ns.end);
        self.complete_until_ns = self.complete_until_ns.max(time_ns.unwrap_or(u64::MAX));
        self.note(record, time_ns.map_or(written_ns.clone(), |exact| exact..exact));
        Some(size)
    }

    fn note(&mut self, record: &[u8], written_ns: Range<u64>) -> Option<()> {
        let (start, size, name) = match u32_at(record, 0)? {
            LOAD => {
                let name = record.get(56..)?.split(|&byte| byte == 0).next()?;
                let name = Box::<str>::from(String::from_utf8_lossy(name));
                self.names.insert(u64_at(record, 48)?, name.clone());
                (u64_at(record, 32)?, u64_at(record, 40)?, name)
            }
            MOVE => {
                let name = self.names.get(&u64_at(record, 56)?)?.clone();
                (u64_at(record, 40)?, u64_at(record, 48)?, name)
            }
            CLOSE => {
                self.complete_until_ns = u64::MAX;
                return None;
            }
            _ => return None,
        };
        let addresses = start..start.checked_add(size)?;
        (!name.is_empty()).then(|| self.history.push(Entry { addresses, name, written_ns }))
    }
}

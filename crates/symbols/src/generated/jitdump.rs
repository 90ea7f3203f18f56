//! The records of a jitdump that tell where code is loaded and moved.
//!
//! The header and each record begin with their sizes. A record's kind and size are followed by its
//! time, and all numbers are in the byte order of the machine.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::history::{Entry, History, LONGEST_NAME};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const PREFIX_SIZE: usize = 16;
/// A record holds the code of one function. A larger size is damage, and would hide all that follows.
const LARGEST_RECORD: usize = 256 << 20;
const NAME_OFFSET: usize = 56;
/// The times are those of the processor's counter.
const HAS_OWN_CLOCK: u64 = 1;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const CLOSE: u32 = 3;

#[derive(Default)]
pub(super) struct Dump {
    pub history: History,
    pub complete_until_ns: u64,
    next: Record,
    state: State,
    /// By the numbers that the compiler has given its pieces of code.
    names: FxHashMap<u64, Arc<str>>,
}

/// The header or the record that is being read.
#[derive(Default)]
struct Record {
    /// In the file.
    offset: u64,
    /// As far as a name may reach.
    head: Vec<u8>,
    /// How much of it has come.
    length: usize,
    /// `None` until its prefix has come.
    size: Option<usize>,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    BeforeHeader,
    Records {
        has_times: bool,
    },
    /// No record can be found after damage.
    Ended,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Dump {
    pub fn restart(&mut self) {
        (self.next, self.state) = Default::default();
    }

    /// Nothing more can be read. What is lost may be as old as the last record, since dumps are buffered.
    pub fn end(&mut self, time_ns: u64) {
        self.history.end_names(0..time_ns);
        (self.state, self.complete_until_ns) = (State::Ended, u64::MAX);
    }

    /// An error is the offset of damage.
    pub fn read(
        &mut self,
        mut new: &[u8],
        written_ns: &Range<u64>,
        trusts_clock: bool,
    ) -> Result<(), u64> {
        while !new.is_empty() && !matches!(self.state, State::Ended) {
            let Record { head, length, size, .. } = &mut self.next;
            let piece;
            (piece, new) = new.split_at(new.len().min(size.unwrap_or(PREFIX_SIZE) - *length));
            let room = NAME_OFFSET + LONGEST_NAME + 1 - head.len();
            head.extend_from_slice(&piece[..piece.len().min(room)]);
            *length += piece.len();
            if *length == PREFIX_SIZE {
                self.next.size = self.stated_size();
                if self.next.size.is_none() {
                    self.end(written_ns.end);
                    return Err(self.next.offset);
                }
            }
            if self.next.size == Some(self.next.length) {
                let Record { offset, head, length, .. } = std::mem::take(&mut self.next);
                self.next.offset = offset + length as u64;
                self.take(&head, written_ns, trusts_clock);
            }
        }
        Ok(())
    }

    /// `None` if the prefix is damaged.
    fn stated_size(&self) -> Option<usize> {
        let prefix = &self.next.head;
        let (size, least) = match self.state {
            State::BeforeHeader if u32_at(prefix, 0)? != MAGIC => return None,
            State::BeforeHeader => (u32_at(prefix, 8)?, HEADER_SIZE),
            _ => (u32_at(prefix, 4)?, PREFIX_SIZE),
        };
        Some(size as usize).filter(|size| (least..=LARGEST_RECORD).contains(size))
    }

    fn take(&mut self, record: &[u8], written_ns: &Range<u64>, trusts_clock: bool) {
        let State::Records { has_times } = self.state else {
            let has_usual_clock = u64_at(record, 32).is_some_and(|it| it & HAS_OWN_CLOCK == 0);
            self.state = State::Records { has_times: trusts_clock && has_usual_clock };
            return;
        };
        // A time after that of our look is from another clock.
        let time_ns = u64_at(record, 8).filter(|&it| has_times && it > 0 && it <= written_ns.end);
        self.complete_until_ns = self.complete_until_ns.max(time_ns.unwrap_or(u64::MAX));
        self.note(record, time_ns.map_or(written_ns.clone(), |exact| exact..exact));
    }

    fn note(&mut self, record: &[u8], written_ns: Range<u64>) -> Option<()> {
        let (start, size, name) = match u32_at(record, 0)? {
            LOAD => {
                let name = CStr::from_bytes_until_nul(record.get(NAME_OFFSET..)?);
                let name = Arc::<str>::from(name.unwrap_or_default().to_string_lossy());
                self.names.insert(u64_at(record, 48)?, name.clone());
                (u64_at(record, 32)?, u64_at(record, 40)?, name)
            }
            MOVE => {
                let name = self.names.get(&u64_at(record, 56)?).cloned().unwrap_or_default();
                (u64_at(record, 40)?, u64_at(record, 48)?, name)
            }
            CLOSE => {
                self.complete_until_ns = u64::MAX;
                return None;
            }
            _ => return None,
        };
        let addresses = start..start.checked_add(size)?;
        self.history.push(Entry { addresses, name, written_ns });
        Some(())
    }
}

//! A thread as its hook has recorded it.

use arcprof_instrument::fetch::{Fetch, Length, Waits, Word};
use arcprof_patcher::RawHit;

use super::registers::{PC, SP, THREAD_POINTER, half_of};
use crate::live::machine::LiveMemory;
use crate::value::expr::{Machine, Reason, unreadable, word_of};

const NOT_RECORDED: &str = "it was not recorded; use --backend ptrace";
const GONE_ON: &str = "the thread did not wait for it to be read";

pub struct Recorded<'a> {
    pub hit: &'a RawHit<'a>,
    pub fetch: &'a Fetch,
    /// The link-time address of the site.
    pub anchor: u64,
    pub at_return: bool,
    /// If the thread was waiting.
    pub live: Option<LiveMemory<'a>>,
}

impl Recorded<'_> {
    #[inline]
    pub fn word(&self, wanted: Word) -> Option<u64> {
        let index = self.fetch.words.iter().position(|&word| word == wanted)?;
        self.hit.payload.get(index).map(|&word| u64::from_le_bytes(word))
    }

    /// 0 if nothing needs it.
    #[inline]
    pub fn bias(&self) -> u64 {
        self.word(Word::Address(self.anchor)).map_or(0, |address| address.wrapping_sub(self.anchor))
    }

    fn while_waiting<T>(
        &self,
        read: impl FnOnce(&LiveMemory) -> Result<T, Reason>,
    ) -> Option<Result<T, Reason>> {
        let result = read(self.live.as_ref()?);
        Some(if self.hit.is_waiting() { result } else { Err(GONE_ON.into()) })
    }

    fn failure(&self, address: u64) -> Reason {
        match self.fetch.waits {
            _ if !self.fetch.reads.is_empty() => unreadable(address),
            Waits::Always => GONE_ON.into(),
            _ => NOT_RECORDED.into(),
        }
    }
}

impl Machine for Recorded<'_> {
    fn register(&self, number: u16) -> Result<u128, Reason> {
        let half = |is_upper| self.word(half_of(number, is_upper)?);
        let value = match number {
            SP if self.at_return => Some(self.hit.frame),
            PC if self.at_return => Some(self.hit.return_address),
            PC => self.word(Word::Address(self.anchor)),
            THREAD_POINTER => self.word(Word::ThreadPointer),
            ..PC => self.word(Word::Register(number)),
            _ => {
                let (lower, upper) = (half(false), half(true));
                lower.or(upper).ok_or(NOT_RECORDED)?;
                return Ok(u128::from(upper.unwrap_or(0)) << 64 | u128::from(lower.unwrap_or(0)));
            }
        };
        Ok(value.ok_or(NOT_RECORDED)?.into())
    }

    fn load(&self, address: u64, size: u8) -> Result<u64, Reason> {
        if let Some(result) = self.while_waiting(|memory| memory.load(address, size)) {
            return result;
        }
        let mut blocks = self.fetch.blocks(self.hit.payload);
        let found = blocks.find_map(|(start, bytes)| {
            bytes.get(address.wrapping_sub(start) as usize..)?.get(..size.into())
        });
        let bytes = found.ok_or_else(|| self.failure(address))?;
        Ok(word_of(bytes))
    }

    fn text(
        &self,
        address: u64,
        limit: usize,
        terminated: bool,
    ) -> Result<(Vec<u8>, bool), Reason> {
        if let Some(result) = self.while_waiting(|memory| memory.text(address, limit, terminated)) {
            return result;
        }
        let blocks = self.fetch.blocks(self.hit.payload).zip(&self.fetch.reads);
        let texts = blocks.filter(|((start, bytes), read)| {
            (*start, read.length == Length::Terminated) == (address, terminated)
                && read.length != Length::Fixed
                && !bytes.is_empty()
        });
        let longest = texts.map(|((_, bytes), _)| bytes).max_by_key(|bytes| bytes.len());
        let bytes = longest.ok_or_else(|| self.failure(address))?;
        let whole = bytes.strip_suffix(&[0]).filter(|text| terminated && text.len() <= limit);
        Ok((whole.unwrap_or(&bytes[..bytes.len().min(limit)]).to_vec(), whole.is_some()))
    }

    fn stands_still(&self) -> bool {
        self.live.is_some() && self.hit.is_waiting()
    }
}

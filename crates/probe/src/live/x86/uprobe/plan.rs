//! What one uprobe fetches: the registers, words and strings from which its values are computed.

use crate::arch::x86;
use crate::definition::{Fetcher, LONGEST_LINE, MOST_ARGUMENTS};
use crate::value::expr::{Context, Expr, Machine, Reason, low_bits, unreadable};
use crate::value::shape::Shape;

const NOT_FETCHED: &str = "a uprobe cannot fetch it; use --backend ptrace";
/// Leaves room for padding, the probe's number and the last string.
const MOST_WORDS: usize = MOST_ARGUMENTS * 3 / 4;
const MOST_STRINGS: usize = 24;
/// The kernel takes a fault for a zero, except in a string. A string is fetched to vouch for the
/// words that lie this close after it.
const VOUCHED_BYTES: i64 = 256;

#[derive(Default)]
pub struct Plan {
    /// Registers and loads, each after those that its address needs.
    words: Vec<Word>,
    /// Their addresses and fetches.
    strings: Vec<(Expr, String)>,
    /// Why something that is wanted cannot be fetched.
    pub obstacle: Option<Reason>,
}

struct Word {
    source: Expr,
    fetch: String,
    /// The string that is faulty if this is.
    voucher: Option<usize>,
}

impl Plan {
    pub fn add_shape(&mut self, fetcher: Fetcher, shape: &Shape) {
        shape.visit_words(&mut |word| self.add_leaf(fetcher, word));
        shape.visit(&mut |part| match part {
            Shape::CString { address, .. } => drop(self.add_string(fetcher, address)),
            Shape::Str { .. } => {
                self.obstacle = Some("a uprobe cannot fetch a string by its length".into())
            }
            _ => {}
        });
    }

    pub fn add_word(&mut self, fetcher: Fetcher, word: &Expr) {
        word.visit(&mut |part| self.add_leaf(fetcher, part));
    }

    fn has_room(&mut self, fits: bool) -> bool {
        let fetches =
            self.words.iter().map(|word| &word.fetch).chain(self.strings.iter().map(|it| &it.1));
        let fits =
            fits && fetches.map(|fetch| fetch.len() + 12).sum::<usize>() < LONGEST_LINE - 600;
        if !fits {
            self.obstacle = Some("there is more than a uprobe can fetch".into());
        }
        fits
    }

    fn add_leaf(&mut self, fetcher: Fetcher, source: &Expr) {
        let is_leaf = matches!(source, Expr::Register(_) | Expr::UpperHalf(_) | Expr::Load { .. });
        if !is_leaf || self.words.iter().any(|word| word.source == *source) {
            return;
        }
        let Ok(fetch) = fetcher.word(source).map_err(|reason| self.obstacle = Some(reason)) else {
            return;
        };
        let voucher = match source {
            Expr::Load { address, .. }
                if !matches!(
                    address.split_offset().0,
                    Expr::Register(x86::SP) | Expr::Address(_)
                ) =>
            {
                let (base, offset) = address.split_offset();
                let vouches = |(start, _): &(Expr, String)| {
                    start.split_offset().0 == base
                        && (0..VOUCHED_BYTES).contains(&offset.wrapping_sub(start.split_offset().1))
                };
                let Some(index) = self
                    .strings
                    .iter()
                    .position(vouches)
                    .or_else(|| self.add_string(fetcher, address))
                else {
                    return;
                };
                Some(index)
            }
            _ => None,
        };
        if self.has_room(self.words.len() < MOST_WORDS) {
            self.words.push(Word { source: source.clone(), fetch, voucher });
        }
    }

    fn add_string(&mut self, fetcher: Fetcher, address: &Expr) -> Option<usize> {
        self.strings.iter().position(|(known, _)| known == address).or_else(|| {
            let fetch =
                fetcher.memory(address).map_err(|reason| self.obstacle = Some(reason)).ok()?;
            self.has_room(self.strings.len() < MOST_STRINGS).then(|| {
                self.strings.push((address.clone(), fetch));
                self.strings.len() - 1
            })
        })
    }

    /// How many words and strings its record has. Closing an event takes the kernel tens of
    /// milliseconds, so plans are padded to a few sizes, and those of one size share an event.
    pub fn size(&self) -> (usize, usize) {
        let padded = |count: usize, most: usize| {
            [4, 16].into_iter().find(|size| count <= *size).unwrap_or(most)
        };
        let strings = match self.strings.len() {
            0 => 0,
            1 => 2,
            count => padded(count + 1, MOST_STRINGS + 1),
        };
        (padded(self.words.len(), MOST_WORDS), strings)
    }

    /// The last string is always the thread's name, which goes missing if the others overflow.
    pub fn arguments(&self, number: usize) -> String {
        let (words, strings) = self.size();
        let word = |index| {
            format!(
                " w{index}={}:x64",
                self.words.get(index).map_or("\\0", |word: &Word| &word.fetch)
            )
        };
        let string = |index| {
            format!(
                " s{index}={}:string",
                self.strings.get(index).map_or("$comm", |it: &(Expr, String)| &it.1)
            )
        };
        [format!("n=\\{number}:u64")]
            .into_iter()
            .chain((0..words).map(word))
            .chain((0..strings).map(string))
            .collect()
    }
}

/// A hit as a uprobe recorded it.
pub struct Recorded<'a> {
    plan: &'a Plan,
    bias: u64,
    /// The whole record, from whose start the strings are counted.
    raw: &'a [u8],
    words: &'a [[u8; 8]],
    strings: &'a [[u8; 4]],
    /// The address of each word that is a load, as far as they are worked out.
    addresses: Vec<Option<u64>>,
}

impl<'a> Recorded<'a> {
    /// `fields` is the part of `raw` after the probe's number.
    pub fn new(plan: &'a Plan, bias: u64, raw: &'a [u8], fields: &'a [u8]) -> Option<Self> {
        let (word_count, string_count) = plan.size();
        let (words, rest) = fields.split_at_checked(word_count * 8)?;
        let (words, strings) = (words.as_chunks().0, rest.as_chunks().0.get(..string_count)?);
        let mut recorded = Self { plan, bias, raw, words, strings, addresses: Vec::new() };
        for (index, word) in plan.words.iter().enumerate() {
            if let Expr::Load { address, .. } = &word.source {
                let address = recorded.evaluate(address);
                recorded.addresses.resize(index, None);
                recorded.addresses.push(address);
            }
        }
        Some(recorded)
    }

    fn evaluate(&self, word: &Expr) -> Option<u64> {
        word.evaluate(&Context {
            machine: self,
            bias: self.bias,
            entries: &|_, _, _| Err(NOT_FETCHED.into()),
        })
        .ok()
    }

    /// Its bytes with their NUL, or none after a fault.
    fn bytes(&self, index: usize) -> &'a [u8] {
        let place = u32::from_ne_bytes(self.strings[index]) as usize;
        self.raw.get(place & 0xffff..).and_then(|rest| rest.get(..place >> 16)).unwrap_or_default()
    }

    /// The string, and whether it is whole.
    fn string(&self, index: usize, address: u64) -> Result<(&'a [u8], bool), Reason> {
        let had_room = (index + 1..self.strings.len()).any(|later| !self.bytes(later).is_empty());
        match self.bytes(index).split_last() {
            Some((_, text)) => Ok((text, had_room)),
            None if had_room => Err(unreadable(address)),
            None => Err("long strings left the uprobe no room for it; use --backend ptrace".into()),
        }
    }
}

impl Machine for Recorded<'_> {
    fn register(&self, number: u16) -> Result<u128, Reason> {
        let index = self
            .plan
            .words
            .iter()
            .position(|word| matches!(word.source, Expr::Register(it) if it == number));
        Ok(u64::from_ne_bytes(self.words[index.ok_or(NOT_FETCHED)?]).into())
    }

    fn load(&self, address: u64, size: u8) -> Result<u64, Reason> {
        let index = self.addresses.iter().position(|it| *it == Some(address)).ok_or(NOT_FETCHED)?;
        self.plan.words[index].voucher.map(|voucher| self.string(voucher, address)).transpose()?;
        Ok(low_bits(u64::from_ne_bytes(self.words[index]), u64::from(size) * 8))
    }

    fn text(
        &self,
        address: u64,
        limit: usize,
        terminated: bool,
    ) -> Result<(Vec<u8>, bool), Reason> {
        let index = self
            .plan
            .strings
            .iter()
            .position(|(start, _)| terminated && self.evaluate(start) == Some(address));
        let (text, is_whole) = self.string(index.ok_or(NOT_FETCHED)?, address)?;
        Ok((text[..text.len().min(limit)].to_vec(), is_whole && text.len() <= limit))
    }
}

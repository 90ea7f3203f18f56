//! What a hook must record for a site's values to be worked out later.

use arcprof_instrument::fetch::{Fetch, Length, Read, Source, Waits, Word};

use super::registers::{GENERAL, PC, SP, THREAD_POINTER, can_read_thread_pointer, half_of};
use crate::value::expr::Expr;
use crate::value::shape::{MOST_TEXT_BYTES, Shape};

/// Words of memory this near each other are read together, up to a length.
const LARGEST_GAP: i64 = 64;
const LONGEST_BLOCK: i64 = 2048;

/// Memory at a distance from `base`.
struct Block {
    base: Expr,
    bytes: std::ops::Range<i64>,
}

pub struct Fetcher<'a> {
    /// A link-time address in the module, from which the others are reckoned.
    anchor: u64,
    /// The stack and instruction pointers are then those after the return.
    at_return: bool,
    words: Vec<Word>,
    blocks: Vec<Block>,
    texts: Vec<&'a Shape>,
    pub waits: Waits,
    obstacle: Option<&'static str>,
}

impl<'a> Fetcher<'a> {
    pub fn new(anchor: u64, at_return: bool) -> Self {
        let (words, blocks, texts, waits, obstacle) = Default::default();
        Self { anchor, at_return, words, blocks, texts, waits, obstacle }
    }

    pub fn add_shape(&mut self, shape: &'a Shape) {
        shape.visit_words(&mut |word| self.add_leaf(word));
        shape.visit(&mut |part| {
            self.texts
                .extend(matches!(part, Shape::CString { .. } | Shape::Str { .. }).then_some(part))
        });
    }

    pub fn add_word(&mut self, word: &Expr) {
        word.visit(&mut |part| self.add_leaf(part));
    }

    /// All that an unwinder may need.
    pub fn add_registers(&mut self) {
        GENERAL.for_each(|number| self.add_leaf(&Expr::Register(number)));
        self.add_leaf(&Expr::Address(self.anchor));
    }

    fn add_leaf(&mut self, leaf: &Expr) {
        if let Expr::Load { address, size } = leaf {
            let (base, offset) = self.split(address);
            let (start, end) = (offset, offset.saturating_add((*size).into()));
            let is_near = |it: &&mut Block| {
                let whole = it.bytes.end.max(end).saturating_sub(it.bytes.start.min(start));
                it.base == base
                    && whole <= LONGEST_BLOCK.min(it.bytes.end - it.bytes.start + 8 + LARGEST_GAP)
            };
            match self.blocks.iter_mut().find(is_near) {
                Some(Block { bytes, .. }) => *bytes = bytes.start.min(start)..bytes.end.max(end),
                None => self.blocks.push(Block { base, bytes: start..end }),
            }
        }
        match self.word_for(leaf) {
            Ok(word) => self.words.extend(word.filter(|word| !self.words.contains(word))),
            Err(obstacle) => self.obstacle = Some(obstacle),
        }
    }

    fn word_for(&self, leaf: &Expr) -> Result<Option<Word>, &'static str> {
        let vector = |number, is_upper| {
            half_of(number, is_upper).ok_or("a value is in an x87 or a special register")
        };
        Ok(Some(match *leaf {
            Expr::Address(_) => Word::Address(self.anchor),
            Expr::Register(SP) if self.at_return => Word::Frame,
            Expr::Register(PC) if self.at_return => return Ok(None),
            Expr::Register(PC) => Word::Address(self.anchor),
            Expr::Register(THREAD_POINTER) if can_read_thread_pointer() => Word::ThreadPointer,
            Expr::Register(THREAD_POINTER) => return Err("a thread-local value takes Linux 5.9"),
            Expr::Register(number @ ..PC) => Word::Register(number),
            Expr::Register(number) => vector(number, false)?,
            Expr::UpperHalf(number) => vector(number, true)?,
            _ => return Ok(None),
        }))
    }

    fn split(&self, address: &Expr) -> (Expr, i64) {
        match address.split_offset() {
            (&Expr::Address(at), _) => {
                (Expr::Address(self.anchor), at.wrapping_sub(self.anchor) as i64)
            }
            (base, offset) => (base.clone(), offset),
        }
    }

    /// Where the record has this whole word, among the first `blocks`.
    fn source_of(&self, word: &Expr, blocks: usize) -> Option<Source> {
        if let Expr::Load { address, size: 8 } = word {
            let (base, offset) = self.split(address);
            let holds = |it: &Block| {
                it.base == base && it.bytes.start <= offset && offset <= it.bytes.end - 8
            };
            let index = self.blocks[..blocks].iter().position(holds)?;
            return Some(Source::Block(index, (offset - self.blocks[index].bytes.start) as u16));
        }
        let wanted = self.word_for(word).ok()??;
        self.words.iter().position(|&word| word == wanted).map(Source::Word)
    }

    /// `None` if an address takes more than a word and a constant to compute.
    fn reads(&self) -> Option<Vec<Read>> {
        let fixed = self.blocks.iter().enumerate().map(|(index, Block { base, bytes })| {
            let (base, most_bytes) =
                (self.source_of(base, index)?, (bytes.end - bytes.start) as u16);
            Some(Read { base, offset: bytes.start, most_bytes, length: Length::Fixed })
        });
        let texts = self.texts.iter().map(|text| {
            let (address, most_bytes, length) = match text {
                // One more byte tells whether it was cut.
                Shape::CString { address, capacity } => (
                    address,
                    capacity.unwrap_or(u64::MAX).min(MOST_TEXT_BYTES as u64 + 1),
                    Length::Terminated,
                ),
                Shape::Str { address, length } => {
                    let given = self.source_of(length, self.blocks.len());
                    (address, MOST_TEXT_BYTES as u64, Length::Given(given?))
                }
                _ => return None,
            };
            let (base, offset) = self.split(address);
            Some(Read {
                base: self.source_of(&base, self.blocks.len())?,
                offset,
                most_bytes: most_bytes as u16,
                length,
            })
        });
        fixed.chain(texts).collect()
    }

    /// What the hook cannot read by itself, the recorder reads while the thread waits.
    pub fn finish(self) -> Result<Fetch, &'static str> {
        self.obstacle.map_or(Ok(()), Err)?;
        let reads = self.reads().filter(|_| self.waits != Waits::Always);
        let fetch =
            reads.map(|reads| Fetch { words: self.words.clone(), reads, waits: self.waits });
        let waiting = Fetch { words: self.words, reads: Vec::new(), waits: Waits::Always };
        Ok(fetch.filter(Fetch::fits_in_record).unwrap_or(waiting))
    }
}

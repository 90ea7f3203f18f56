//! What one uprobe fetches: the registers and words from which its values are computed.
//!
//! The kernel gathers a hit in one page. It does not cut strings to fit, and one alone may be as
//! long as the page, so a plan has only words, and few enough. A word that cannot be read comes as
//! zero or as what the page held before, so they are fetched only from the stack and from globals.

use crate::definition::{Fetcher, LONGEST_LINE, MOST_ARGUMENTS};
use crate::value::expr::{Context, Expr, Machine, Reason, low_bits};
use crate::value::shape::Shape;

const NOT_FETCHED: &str = "a uprobe cannot fetch it; use --backend patch";
/// Leaves room in the line for padding and the probe's number.
const MOST_WORDS: usize = MOST_ARGUMENTS * 3 / 4;
/// Older kernels pass no more than this on to perf, which is half of the page.
const LARGEST_HIT: usize = 2048;
const _: () = assert!((MOST_WORDS + 4) * 8 <= LARGEST_HIT);
/// Farther from the stack pointer, there may be no stack.
const NEAR_STACK: u64 = 1 << 16;

#[derive(Default)]
pub struct Plan {
    /// Registers and loads, each after those that its address needs.
    words: Vec<Word>,
    /// Why something that is wanted cannot be fetched.
    pub obstacle: Option<Reason>,
    /// Why fetching it would do harm, or give a wrong value.
    pub hazard: Option<&'static str>,
}

struct Word {
    source: Expr,
    fetch: String,
}

impl Plan {
    pub fn add_shape(&mut self, fetcher: Fetcher, shape: &Shape) {
        shape.visit_words(&mut |word| self.add_leaf(fetcher, word));
        shape.visit(&mut |part| {
            if matches!(part, Shape::CString { .. } | Shape::Str { .. }) {
                self.hazard = Some("a long string would overflow the kernel's buffer for uprobes");
            }
        });
    }

    pub fn add_word(&mut self, fetcher: Fetcher, word: &Expr) {
        word.visit(&mut |part| self.add_leaf(fetcher, part));
    }

    fn add_leaf(&mut self, fetcher: Fetcher, source: &Expr) {
        let is_leaf = matches!(source, Expr::Register(_) | Expr::UpperHalf(_) | Expr::Load { .. });
        if !is_leaf || self.words.iter().any(|word| word.source == *source) {
            return;
        }
        if matches!(source, Expr::Load { address, .. } if !is_always_mapped(fetcher, address)) {
            self.hazard = Some("a uprobe cannot tell a bad pointer from a good one");
        }
        let Ok(fetch) = fetcher.word(source).map_err(|reason| self.obstacle = Some(reason)) else {
            return;
        };
        let length: usize = self.words.iter().map(|word| word.fetch.len() + 12).sum();
        if self.words.len() < MOST_WORDS && length < LONGEST_LINE - 1200 {
            self.words.push(Word { source: source.clone(), fetch });
        } else {
            self.hazard = Some("there are more values than a uprobe can fetch");
        }
    }

    /// How many words its record has. Closing an event takes the kernel tens of milliseconds, so
    /// plans are padded to a few sizes, and those of one size share an event.
    pub fn size(&self) -> usize {
        [4, 16, 32].into_iter().find(|size| self.words.len() <= *size).unwrap_or(MOST_WORDS)
    }

    pub fn arguments(&self, number: usize) -> String {
        let word = |index| {
            let fetch = self.words.get(index).map_or("\\0", |word: &Word| &word.fetch);
            format!(" w{index}={fetch}:x64")
        };
        [format!("n=\\{number}:u64")].into_iter().chain((0..self.size()).map(word)).collect()
    }
}

fn is_always_mapped(fetcher: Fetcher, address: &Expr) -> bool {
    let frame_base = || fetcher.module.cfi().frame_address(fetcher.address).map(|it| it.0);
    match address.split_offset() {
        (Expr::Address(_), _) => true,
        (&Expr::Register(base), offset) => {
            offset.unsigned_abs() < NEAR_STACK
                && (base == fetcher.module.arch.stack_pointer() || frame_base() == Some(base))
        }
        _ => false,
    }
}

/// A hit as a uprobe recorded it.
pub struct Recorded<'a> {
    plan: &'a Plan,
    words: &'a [[u8; 8]],
    /// The address of each word that is a load, as far as they are worked out.
    addresses: Vec<Option<u64>>,
}

impl<'a> Recorded<'a> {
    /// `fields` is the part of the record after the probe's number.
    pub fn new(plan: &'a Plan, bias: u64, fields: &'a [u8]) -> Option<Self> {
        let words = fields.as_chunks().0.get(..plan.size())?;
        let mut recorded = Self { plan, words, addresses: Vec::new() };
        for (index, word) in plan.words.iter().enumerate() {
            if let Expr::Load { address, .. } = &word.source {
                let context = Context {
                    machine: &recorded,
                    bias,
                    entries: &|_, _, _| Err(NOT_FETCHED.into()),
                };
                let address = address.evaluate(&context).ok();
                recorded.addresses.resize(index, None);
                recorded.addresses.push(address);
            }
        }
        Some(recorded)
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
        Ok(low_bits(u64::from_ne_bytes(self.words[index]), u64::from(size) * 8))
    }

    fn text(&self, _: u64, _: usize, _: bool) -> Result<(Vec<u8>, bool), Reason> {
        Err(NOT_FETCHED.into())
    }
}

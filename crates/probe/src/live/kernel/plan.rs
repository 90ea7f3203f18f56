//! What the kernel fetches at one place: words, from which values are computed later, and strings.
//!
//! A word that cannot be read comes as whatever the kernel's buffer held before. A string that
//! cannot be read is marked. So memory behind a pointer is also fetched as a string, its witness.

use std::cmp::Reverse;
use std::sync::LazyLock;

use nix::sys::utsname::uname;

use crate::definition::{Fetcher, LONGEST_LINE};
use crate::value::expr::{Expr, Reason};
use crate::value::shape::Shape;

const MOST_WORDS: usize = 96;
/// Each takes a probe of its own, since two long ones would not fit in the kernel's buffer.
const MOST_TEXTS: usize = 16;
const TOO_MANY: &str = "there are more values than a probe in the kernel can fetch";
pub const NOT_FETCHED: &str = "the kernel's probes cannot fetch it";
const NO_ROOM: &str = "following a pointer safely takes Linux 5.16";
pub const PAGE: u64 = 4096;
/// A thread's stack has at least this much above its outermost function.
const STACK_ABOVE: i64 = 128;

static HAS_ROOM_FOR_TEXTS: LazyLock<bool> = LazyLock::new(|| {
    uname().is_ok_and(|kernel| has_room_for_texts(&kernel.release().to_string_lossy()))
});

/// Before 5.16, a string of 2 KB overflows perf's buffer, and the kernel's warning may be a panic.
fn has_room_for_texts(release: &str) -> bool {
    let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(5), Some(16))
}

#[derive(Default)]
pub struct Plan {
    /// Registers and loads, each after those that its address needs.
    pub words: Vec<Word>,
    pub texts: Vec<Text>,
    /// Why something that is wanted is not fetched.
    pub obstacle: Option<Reason>,
}

pub struct Word {
    pub source: Expr,
    fetch: String,
    /// In bytes, as is its place among the record's words.
    pub size: usize,
    pub offset: usize,
    /// Among the texts.
    pub witness: Option<usize>,
}

pub struct Text {
    pub address: Expr,
    pub fetch: String,
}

impl Plan {
    pub fn add_shape(&mut self, fetcher: Fetcher, shape: &Shape) {
        shape.visit_words(&mut |word| self.add_leaf(fetcher, word));
        shape.visit(&mut |part| {
            if let Shape::CString { address, .. } = part
                && let Err(reason) = self.add_text(fetcher, address)
            {
                self.leave_out(reason);
            }
        });
    }

    pub fn add_word(&mut self, fetcher: Fetcher, word: &Expr) {
        word.visit(&mut |part| self.add_leaf(fetcher, part));
    }

    fn leave_out(&mut self, reason: Reason) {
        let is_only = self.obstacle.as_ref().is_none_or(|known| *known == reason);
        self.obstacle = Some(if is_only { reason } else { NOT_FETCHED.into() });
    }

    fn add_leaf(&mut self, fetcher: Fetcher, source: &Expr) {
        let (address, size) = match source {
            _ if self.words.iter().any(|word| word.source == *source) => return,
            Expr::Register(_) => (None, 8),
            Expr::Load { address, size } => (Some(&**address), size.next_power_of_two().into()),
            _ => return,
        };
        let word = fetcher.word(source).and_then(|fetch| {
            let length: usize = self.words.iter().map(|word| word.fetch.len() + 10).sum();
            if self.words.len() == MOST_WORDS || length > LONGEST_LINE - 600 {
                return Err(TOO_MANY.into());
            }
            let doubtful = address.filter(|address| !is_always_mapped(fetcher, address));
            let witness = doubtful.map(|address| self.witness_for(fetcher, address)).transpose()?;
            Ok(Word { source: source.clone(), fetch, size, offset: 0, witness })
        });
        match word {
            Ok(word) => self.words.push(word),
            Err(reason) => self.leave_out(reason),
        }
    }

    /// One serves all the members of a struct that lie near it.
    fn witness_for(&mut self, fetcher: Fetcher, address: &Expr) -> Result<usize, Reason> {
        let (base, offset) = address.split_offset();
        let is_near = |&index: &usize| {
            let (other, distance) = self.texts[index].address.split_offset();
            other == base && distance.abs_diff(offset) < PAGE
        };
        let known = self.words.iter().filter_map(|word| word.witness).find(is_near);
        known.map_or_else(|| self.add_text(fetcher, address), Ok)
    }

    fn add_text(&mut self, fetcher: Fetcher, address: &Expr) -> Result<usize, Reason> {
        match self.texts.iter().position(|text| text.address == *address) {
            Some(index) => Ok(index),
            None if !*HAS_ROOM_FOR_TEXTS => Err(NO_ROOM.into()),
            None if self.texts.len() == MOST_TEXTS => Err(TOO_MANY.into()),
            None => {
                self.texts.push(Text { address: address.clone(), fetch: fetcher.memory(address)? });
                Ok(self.texts.len() - 1)
            }
        }
    }

    /// Gives the words their places, and returns the size and the fetch of each field. The probes
    /// of one event must have the same fields, so they are sorted by size and padded.
    pub fn lay_out(&mut self) -> Vec<(usize, String)> {
        let mut words = Vec::from_iter(&mut self.words);
        words.sort_by_key(|word| Reverse(word.size));
        let whole = words.iter().filter(|word| word.size == 8).count();
        let padded = [4, 16].into_iter().find(|count| whole <= *count).unwrap_or(whole);
        let mut fields = vec![(8, String::from("\\0")); padded - whole];
        for word in words {
            word.offset = fields.iter().map(|(size, _)| size).sum();
            fields.push((word.size, word.fetch.clone()));
        }
        fields
    }
}

fn is_always_mapped(fetcher: Fetcher, address: &Expr) -> bool {
    let (&Expr::Register(base), offset) = address.split_offset() else {
        return matches!(address, Expr::Address(_));
    };
    let frame = fetcher.module.cfi().frame_address(fetcher.address).filter(|it| it.0 == base);
    base == fetcher.module.arch.stack_pointer()
        && (0..frame.map_or(0, |it| it.1).saturating_add(STACK_ABOVE)).contains(&offset)
}

#[test]
fn strings_are_fetched_only_where_the_longest_fits() {
    let releases = ["4.18.0-553.el8", "5.4.0", "5.15.0-91-generic", "5.16-rc1", "6.1.0-59", "odd"];
    assert_eq!(releases.map(has_room_for_texts), [false, false, false, true, true, false]);
}

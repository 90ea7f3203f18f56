//! A set of addresses in the code, with a bit for each.

use std::ops::Range;

pub struct AddressSet {
    start: u64,
    words: Vec<u64>,
}

impl AddressSet {
    pub fn new(span: &Range<u64>) -> Self {
        Self { start: span.start, words: vec![0; (span.end - span.start).div_ceil(64) as usize] }
    }

    pub fn insert(&mut self, address: u64) {
        let offset = address.wrapping_sub(self.start);
        if let Some(word) = self.words.get_mut((offset / 64) as usize) {
            *word |= 1 << (offset % 64);
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        self.words.get((offset / 64) as usize).is_some_and(|word| word >> (offset % 64) & 1 != 0)
    }
}

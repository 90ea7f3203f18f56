//! Where each block's copy starts, by its offset in the original.

use rustc_hash::FxHashMap;

const CHUNK: u32 = 32;

/// Nearly all blocks come in order, and are looked up in order too, which a hash table would scatter.
#[derive(Clone, Default)]
pub struct Heads {
    ordered: Vec<(u32, u32)>,
    /// For each chunk of the original, the index of the first block that does not lie before it.
    firsts: Vec<u32>,
    others: FxHashMap<u32, u32>,
}

impl Heads {
    pub fn insert(&mut self, original: u32, copy: u32) {
        if self.ordered.last().is_some_and(|&(last, _)| original <= last) {
            self.others.insert(original, copy);
        } else {
            self.firsts.resize((original / CHUNK + 1) as usize, self.ordered.len() as u32);
            self.ordered.push((original, copy));
        }
    }

    pub fn get(&self, original: u32) -> Option<u32> {
        let first = *self.firsts.get((original / CHUNK) as usize)?;
        match self.ordered[first as usize..].iter().find(|&&(start, _)| start >= original) {
            Some(&(start, copy)) if start == original => Some(copy),
            _ => self.others.get(&original).copied(),
        }
    }
}

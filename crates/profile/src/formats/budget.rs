//! Bounds the memory that a compressed file of Protocol Buffers may turn into.
//!
//! Its expanded size tells too little: two bytes can be a row that takes hundreds in memory. So a
//! message is weighed before it is decoded.

use std::cell::Cell;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// Any file may take this much, and this much more for each of its bytes. A recording takes about
/// fifty times its size.
const FREE: u64 = 512 << 20;
const PER_BYTE: u64 = 1000;
const ROW: u64 = 128;

/// What a field holds. A message says so of each of its own, by tag.
#[derive(Clone, Copy)]
pub enum Field {
    Text,
    Numbers,
    Message(fn(u32) -> Field),
}

#[derive(Debug, thiserror::Error)]
#[error("it would take over 512 MiB of memory and over {PER_BYTE} times its size")]
pub struct OverBudget;

pub struct Budget(Cell<u64>);

impl Budget {
    pub fn for_file(size: usize) -> Self {
        Self(Cell::new(FREE + size as u64 * PER_BYTE))
    }

    /// A message longer than this need not be expanded to be refused.
    pub fn longest_message(&self) -> u64 {
        self.0.get() / 4
    }

    /// Pays for `bytes` of a field. Damage is left for the decoder to explain.
    pub fn spend(&self, field: Field, mut bytes: &[u8]) -> Result<(), OverBudget> {
        let cost = match field {
            Field::Text => 32 + 4 * bytes.len() as u64,
            Field::Numbers => 16 * bytes.len() as u64,
            Field::Message(kind_of) => {
                while let Some((tag, contents)) = next_field(&mut bytes) {
                    self.spend(kind_of(tag), contents)?;
                }
                ROW
            }
        };
        self.pay(cost)
    }

    /// For a format that is weighed while it is read.
    pub fn spend_rows(&self, rows: usize) -> Result<(), OverBudget> {
        self.pay(ROW * rows as u64)
    }

    fn pay(&self, cost: u64) -> Result<(), OverBudget> {
        self.0.set(self.0.get().checked_sub(cost).ok_or(OverBudget)?);
        Ok(())
    }
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (tag, wire_type) = decode_key(bytes).ok()?;
    let whole = *bytes;
    skip_field(wire_type, tag, bytes, DecodeContext::default()).ok()?;
    let mut contents = &whole[..whole.len() - bytes.len()];
    if wire_type == WireType::LengthDelimited {
        decode_varint(&mut contents).ok()?;
    }
    Some((tag, contents))
}

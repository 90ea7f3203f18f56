//! Expands the records that `perf record -z` packs into others.

use std::fs::File;

use anyhow::Result;
use arcprof_linux::perf::{Fields, Record};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::records::{self, BUFFER_SIZE, Data, damaged, kind};

/// Any file may expand to this much, and to this much more for each compressed byte. Copies of
/// stacks, which are mostly alike, shrink about five hundredfold.
const FREE: u64 = 1 << 30;
const PER_BYTE: u64 = 8192;
/// However short a record is, it takes time to sort and memory in the timeline.
const PER_RECORD: u64 = 256;

/// As [`records::read`], but with the contents of compressed records in their place.
pub fn read_expanded(
    file: &File,
    data: &Data,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<u64> {
    let mut expander = Expander { decoder: Decoder::new()?, pending: Vec::new(), budget: FREE };
    let unread = records::read(file, data, |record| {
        let mut body = record.body;
        let packed = match record.kind {
            kind::COMPRESSED => Some(body),
            // The newer kind is padded, so it states its size.
            kind::COMPRESSED2 => body.u64().and_then(|size| body.take(size)),
            _ => return visit(record),
        };
        expander.expand(
            packed.ok_or_else(|| records::too_short(record))?,
            record.offset,
            &mut visit,
        )
    })?;
    Ok(unread + expander.pending.len() as u64)
}

/// All compressed records are one zstd stream, so a record may begin in one and end in the next.
struct Expander {
    decoder: Decoder<'static>,
    pending: Vec<u8>,
    budget: u64,
}

impl Expander {
    fn expand(
        &mut self,
        packed: Fields,
        offset: u64,
        visit: &mut impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let mut input = InBuffer::around(packed.rest);
        loop {
            let (kept, taken) = (self.pending.len(), input.pos());
            self.pending.reserve(BUFFER_SIZE);
            let mut output = OutBuffer::around_pos(&mut self.pending, kept);
            let outcome = self.decoder.run(&mut input, &mut output);
            outcome.map_err(|cause| damaged(offset, &format!("compressed data: {cause}")))?;
            self.budget += (input.pos() - taken) as u64 * PER_BYTE;
            if self.pending.len() == kept && input.pos() == packed.rest.len() {
                return Ok(());
            }
            let mut expanded = Fields { rest: &self.pending, ..packed };
            while let Some(record) = records::take(&mut expanded, offset)? {
                let left = self.budget.checked_sub(PER_RECORD + record.size());
                self.budget = left.ok_or_else(|| {
                    damaged(offset, "it expands to over 1 GiB and over 8,192 times its size")
                })?;
                visit(record)?;
            }
            self.pending.drain(..self.pending.len() - expanded.rest.len());
        }
    }
}

//! Splits the data section into records.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, anyhow};

use arcprof_linux::perf::{Fields, Record};

/// The kinds of record that perf adds to the kernel's.
pub mod kind {
    pub const LAST_OF_KERNEL: u32 = 21;
    pub const FIRST_OF_PERF: u32 = 64;
    pub const ATTRIBUTES: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    pub const LAST_OF_PERF: u32 = 84;
}

const HEAD_SIZE: usize = 8;
pub const BUFFER_SIZE: usize = 1 << 17;

/// Where the records are.
#[derive(Default)]
pub struct Data {
    pub bytes: Range<u64>,
    pub is_big_endian: bool,
    /// Nothing states its length, so it may end anywhere.
    pub is_open_ended: bool,
}

/// Splits a record off the front. `Ok(None)` if it is not all there.
pub fn take<'a>(fields: &mut Fields<'a>, offset: u64) -> Result<Option<Record<'a>>> {
    if fields.after(6).and_then(|mut size| size.u16()).is_some_and(|size| size < HEAD_SIZE as u16) {
        return Err(damaged(offset, "a record smaller than its header"));
    }
    Ok(Record::take(fields).map(|record| Record { offset, ..record }))
}

pub fn too_short(record: Record) -> anyhow::Error {
    damaged(record.offset, &format!("a record of kind {} that lacks fields", record.kind))
}

/// The size of the data that follows the record without being counted in it.
fn attachment(Record { kind, mut body, .. }: Record) -> Option<u64> {
    match kind {
        kind::TRACING_DATA => Some(u64::from(body.u32()?).next_multiple_of(8)),
        kind::AUXTRACE => body.u64(),
        _ => Some(0),
    }
}

pub fn damaged(offset: u64, cause: &str) -> anyhow::Error {
    anyhow!("it is damaged at byte {offset} ({cause}); copy or record it again")
}

/// A part of a file in memory, in which records are read where they lie.
struct Window<'a> {
    file: &'a File,
    end: u64,
    buffer: Vec<u8>,
    held: Range<u64>,
}

impl Window<'_> {
    /// The bytes must lie before the end, and be no more than a record's.
    fn at(&mut self, offset: u64, length: usize) -> Result<&[u8]> {
        if offset < self.held.start || offset + length as u64 > self.held.end {
            let size = (self.end - offset).min(BUFFER_SIZE as u64);
            self.file.read_exact_at(&mut self.buffer[..size as usize], offset)?;
            self.held = offset..offset + size;
        }
        Ok(&self.buffer[(offset - self.held.start) as usize..][..length])
    }
}

/// Visits the records as they are stored. Returns how many bytes at the end are not a whole one.
pub fn read(file: &File, data: &Data, mut visit: impl FnMut(Record) -> Result<()>) -> Result<u64> {
    let Range { start: mut offset, end } = data.bytes;
    let mut window = Window { file, end, buffer: vec![0; BUFFER_SIZE], held: 0..0 };
    let is_big_endian = data.is_big_endian;
    while end - offset >= HEAD_SIZE as u64 {
        let head = window.at(offset, HEAD_SIZE)?;
        let size = Fields { rest: &head[6..], is_big_endian }.u16().unwrap_or(0);
        let Some(room) = (end - offset).checked_sub(size.into()) else { break };
        let bytes = window.at(offset, usize::from(size).max(HEAD_SIZE))?;
        let Some(record) = take(&mut Fields { rest: bytes, is_big_endian }, offset)? else {
            break;
        };
        let Some(attached) = attachment(record).filter(|&size| size <= room) else { break };
        visit(record)?;
        offset += u64::from(size) + attached;
    }
    if offset < end && !data.is_open_ended {
        return Err(damaged(offset, "a record that runs past the end of the data"));
    }
    Ok(end - offset)
}

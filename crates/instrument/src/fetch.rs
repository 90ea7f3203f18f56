//! What a hook records: words from registers, and blocks of memory that those lead to.

use std::mem::offset_of;

use crate::assembler::Assembler;
use crate::ring::{Hook, LARGEST_RECORD, Record};
use crate::routines::{Program, Step};

const BLOCK_HEADER: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// A general one, by its DWARF number.
    Register(u16),
    /// A half of xmm0 to xmm15, or of v0 to v31.
    Vector { number: u8, is_upper: bool },
    /// On x86-64 it takes `rdfsbase`.
    ThreadPointer,
    /// Where this link-time address is.
    Address(u64),
    /// The same for the hook's own.
    Here,
    /// The stack pointer after the return.
    Frame,
}

/// A word of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Word(usize),
    /// So many bytes into an earlier block of fixed length.
    Block(usize, u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Fixed,
    /// It ends after a NUL.
    Terminated,
    Given(Source),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    pub base: Source,
    pub offset: i64,
    pub most_bytes: u16,
    pub length: Length,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waits {
    #[default]
    Never,
    /// At a return, unless the call is known to have been quick.
    IfSlow,
    Always,
}

#[derive(Clone, Debug, Default)]
pub struct Fetch {
    pub words: Vec<Word>,
    /// Those of fixed length come first.
    pub reads: Vec<Read>,
    /// Whether the thread stands still until the recorder has seen the hit, and can read its memory.
    pub waits: Waits,
}

impl Fetch {
    pub fn fits_in_record(&self) -> bool {
        self.block_offset(self.reads.len()) as u64 <= LARGEST_RECORD
    }

    /// In a record in which the blocks before it have their greatest lengths.
    fn block_offset(&self, index: usize) -> usize {
        let room = |read: &Read| BLOCK_HEADER + usize::from(read.most_bytes).next_multiple_of(8);
        size_of::<Record>()
            + 8 * self.words.len()
            + self.reads[..index].iter().map(room).sum::<usize>()
    }

    fn offset_of(&self, source: Source) -> u16 {
        match source {
            Source::Word(index) => (size_of::<Record>() + 8 * index) as u16,
            Source::Block(index, offset) => {
                (self.block_offset(index) + BLOCK_HEADER) as u16 + offset
            }
        }
    }

    /// The address of each block in what follows a record's header, and the bytes that were read.
    pub fn blocks<'a>(&'a self, payload: &'a [[u8; 8]]) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut rest = payload.get(self.words.len()..).unwrap_or_default();
        self.reads.iter().map_while(move |read| {
            let ([address, length], after) = rest.split_first_chunk()?;
            let bytes = after.as_flattened().get(..u64::from_le_bytes(*length) as usize)?;
            let room =
                if read.length == Length::Fixed { read.most_bytes.into() } else { bytes.len() };
            rest = after.get(room.div_ceil(8)..)?;
            Some((u64::from_le_bytes(*address), bytes))
        })
    }
}

impl Assembler {
    /// Writes what the routine needs to know of a hook, and gives its offset.
    pub fn program(&mut self, hook: Hook, fetch: &Fetch, notes_start: bool) -> u32 {
        fn put(row: &mut [u8], offset: usize, bytes: &[u8]) {
            row[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        let flags = match fetch.waits {
            _ if hook == Hook::TailCall => Program::WAITS | Program::ONCE,
            Waits::Never => 0,
            Waits::IfSlow => Program::WAITS_IF_SLOW,
            Waits::Always => Program::WAITS,
        } | if notes_start { Program::NOTES_START } else { 0 };
        let most_words = (fetch.block_offset(fetch.reads.len()) / 8) as u16;
        self.align(8);
        let (offset, row) = (self.here(), &mut [0; size_of::<Program>()]);
        put(row, offset_of!(Program, hook), &hook.number().to_le_bytes());
        put(row, offset_of!(Program, most_words), &most_words.to_le_bytes());
        put(row, offset_of!(Program, steps), &(fetch.reads.len() as u16).to_le_bytes());
        put(row, offset_of!(Program, words), &[fetch.words.len() as u8]);
        put(row, offset_of!(Program, flags), &[flags]);
        self.raw(row);
        for read in &fetch.reads {
            let row = &mut [0; size_of::<Step>()];
            put(row, offset_of!(Step, offset), &read.offset.to_le_bytes());
            put(row, offset_of!(Step, base_at), &fetch.offset_of(read.base).to_le_bytes());
            put(row, offset_of!(Step, most_bytes), &read.most_bytes.to_le_bytes());
            if let Length::Given(source) = read.length {
                put(row, offset_of!(Step, length_at), &fetch.offset_of(source).to_le_bytes());
            }
            put(row, offset_of!(Step, is_fixed), &[(read.length == Length::Fixed).into()]);
            put(
                row,
                offset_of!(Step, is_terminated),
                &[(read.length == Length::Terminated).into()],
            );
            self.raw(row);
        }
        offset
    }
}

//! What a hook records: words from registers, and blocks of memory that those lead to.

use std::mem::offset_of;

use crate::ring::{Hook, LARGEST_RECORD, Record};
use crate::routines::{self, Program, Step};
use crate::x86_64::assembler::{Assembler, CALL, Role};
use crate::x86_64::counting::RED_ZONE;

const BLOCK_HEADER: usize = 16;
const STACK_POINTER: u16 = 7;
/// The processor's numbers of the registers, by DWARF's.
const ENCODINGS: [u8; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// By its DWARF number, below 16.
    Register(u16),
    /// A half of xmm0 to xmm15.
    Vector { number: u8, is_upper: bool },
    /// It takes `rdfsbase`.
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

    /// Records a hit, and changes no register, flag or word of the red zone. `frame` is a register
    /// other than rax, and what to add to it.
    pub fn hit(&mut self, address: u64, program: u32, words: &[Word], frame: Option<(u16, i32)>) {
        const PUSH_RAX: u8 = 0x50;
        self.mark(Role::CountingAside, address);
        self.move_stack(-RED_ZONE);
        // push rax; lahf; seto al; push rax
        self.raw(&[PUSH_RAX, 0x9f, 0x0f, 0x90, 0xc0, PUSH_RAX]);
        let mut pushed = RED_ZONE + 16;
        for &word in words.iter().rev() {
            match word {
                Word::Register(0) => self.on_stack(&[0x48, 0x8b], 0, pushed - RED_ZONE - 8),
                Word::Register(number) => self.load_address(Some((number, 0)), pushed),
                Word::Vector { .. } => {}
                Word::ThreadPointer => self.raw(&[0xf3, 0x48, 0x0f, 0xae, 0xc0]),
                Word::Address(address) => self.outward(&[0x48, 0x8d, 0x05], address),
                Word::Here => self.outward(&[0x48, 0x8d, 0x05], address),
                Word::Frame => self.load_address(frame, pushed),
            }
            self.raw(&[PUSH_RAX]);
            pushed += 8;
            if let Word::Vector { number, is_upper } = word {
                // movlps or movhps [rsp], xmm
                self.raw(if number < 8 { &[] } else { &[0x44] });
                self.on_stack(&[0x0f, if is_upper { 0x17 } else { 0x13 }], number & 7, 0);
            }
        }
        self.push(program);
        self.load_address(frame, pushed + 8);
        self.inward(CALL, routines::START + routines::INDEX.hit);
        self.move_stack(8 * (words.len() as i32 + 1));
        // pop rax; add al, 127; sahf; pop rax
        self.raw(&[0x58, 0x04, 0x7f, 0x9e, 0x58]);
        self.move_stack(RED_ZONE);
    }

    /// Into rax, with `pushed` bytes of ours on the stack; 0 for none.
    fn load_address(&mut self, address: Option<(u16, i32)>, pushed: i32) {
        let Some((register, offset)) = address else { return self.raw(&[0x31, 0xc0]) };
        let number = ENCODINGS[usize::from(register)];
        self.raw(&[0x48 | number >> 3, 0x8d, 0x84, 0x20 | number & 7]);
        self.raw(&(offset + if register == STACK_POINTER { pushed } else { 0 }).to_le_bytes());
    }
}

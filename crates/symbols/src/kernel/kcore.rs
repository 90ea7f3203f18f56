//! The memory of the running kernel, which root can read as a core file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};

/// The headers and notes take a few pages.
const HEAD_SIZE: usize = 1 << 16;

pub struct Kcore {
    file: File,
    /// Each with its offset in the file.
    segments: Vec<(Range<u64>, u64)>,
    /// The lines of `KEY=VALUE` that the kernel leaves for the readers of crash dumps.
    facts: String,
}

impl Kcore {
    pub fn open() -> io::Result<Self> {
        let file = File::open("/proc/kcore")?;
        let mut head = vec![0; elf_head_size(&file)?];
        file.read_exact_at(&mut head, 0)?;
        let mut kcore = Self { file, segments: Vec::new(), facts: String::new() };
        kcore.read_head(&head).map_err(io::Error::other)?;
        Ok(kcore)
    }

    fn read_head(&mut self, head: &[u8]) -> object::Result<()> {
        let order = Endianness::default();
        for segment in elf::FileHeader64::parse(head)?.program_headers(order, head)? {
            let (start, (offset, size)) = (segment.p_vaddr(order), segment.file_range(order));
            if segment.p_type(order) == elf::PT_LOAD {
                self.segments.push((start..start.saturating_add(size), offset));
            }
            let notes = segment.notes(order, head).ok().flatten().into_iter().flatten();
            for note in notes.map_while(Result::ok).filter(|note| note.name() == b"VMCOREINFO") {
                self.facts = String::from_utf8_lossy(note.desc()).into_owned();
            }
        }
        Ok(())
    }

    fn fact(&self, key: &str) -> Option<u64> {
        let value = self.facts.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        u64::from_str_radix(value?, 16).ok()
    }

    /// How far this boot has moved the kernel from where it was linked.
    pub fn slide(&self) -> Option<u64> {
        self.fact("KERNELOFFSET")
    }

    /// From `_stext` to the end of the kernel's image.
    pub fn image(&self) -> Option<Range<u64>> {
        let start = self.fact("SYMBOL(_stext)")?;
        Some(start..self.segment_at(start)?.0.end)
    }

    /// The kernel's image may lie inside a larger segment.
    fn segment_at(&self, address: u64) -> Option<&(Range<u64>, u64)> {
        let holding = self.segments.iter().filter(|(addresses, _)| addresses.contains(&address));
        holding.min_by_key(|(addresses, _)| addresses.end - addresses.start)
    }

    pub fn read(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let (addresses, offset) = self.segment_at(address)?;
        let mut bytes = vec![0; usize::try_from(size).ok()?];
        self.file.read_exact_at(&mut bytes, offset + (address - addresses.start)).ok()?;
        Some(bytes)
    }
}

/// Up to the end of the notes, which the first program header describes. Memory follows them.
fn elf_head_size(file: &File) -> io::Result<usize> {
    const OFFSET: usize = size_of::<elf::FileHeader64<Endianness>>() + 8;
    const SIZE: usize = OFFSET + 24;
    let mut start = [0; SIZE + 8];
    file.read_exact_at(&mut start, 0)?;
    let word = |at: usize| usize::from_ne_bytes(*start[at..].first_chunk().unwrap_or(&[0; _]));
    Ok(word(OFFSET).saturating_add(word(SIZE)).min(HEAD_SIZE))
}

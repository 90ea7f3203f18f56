//! Finds the table, and where its parts lie in each of its layouts.

use std::cell::RefCell;

use arcprof_profile::ModuleAddress;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::image::{Image, segments, u32_at};
use crate::{Binary, dynamic};

const TABLE_SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// An external linker merges the table of a PIE into `.data.rel.ro`, but keeps these.
const OTHER_SECTIONS: [&str; 3] = [".go.buildinfo", ".note.go.buildid", ".noptrdata"];
/// How many look-alikes of the header are tried. A program may carry others as data.
const MOST_HEADERS: usize = 16;
/// The largest programs have about a million.
const MOST_FUNCTIONS: u64 = 1 << 24;

/// Each value of a function's table, with the end of the code that it holds for.
type Values = Vec<(ModuleAddress, i32)>;

/// Named after the release that brought it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    Go1_2,
    Go1_16,
    Go1_18,
    Go1_20,
}

impl Version {
    fn from_magic(magic: &[u8]) -> Option<Self> {
        match magic {
            [0xfb, 0xff, 0xff, 0xff] => Some(Self::Go1_2),
            [0xfa, 0xff, 0xff, 0xff] => Some(Self::Go1_16),
            [0xf0, 0xff, 0xff, 0xff] => Some(Self::Go1_18),
            [0xf1, 0xff, 0xff, 0xff] => Some(Self::Go1_20),
            _ => None,
        }
    }
}

/// The addresses of the table's parts.
pub(super) struct Layout {
    pub image: Image,
    pub version: Version,
    /// Steps of the program counter are stored in this unit.
    pub quantum: u64,
    pub function_count: u64,
    /// Pairs of a function's entry and the offset of its record, then the end of the last.
    pub index: u64,
    pub records: u64,
    pub names: u64,
    /// The offsets of the files' names, for one compilation unit after another.
    pub file_offsets: u64,
    pub file_names: u64,
    pub pc_values: u64,
    /// The runtime's `moduledata`.
    pub module: u64,
    /// What entries are relative to since Go 1.18.
    pub text: u64,
    /// By the function's entry and the table's offset.
    pub long_values: RefCell<FxHashMap<(ModuleAddress, u32), Values>>,
}

impl Layout {
    pub fn find(binary: &Binary) -> Option<Self> {
        binary.with_object(|object| object.is_little_endian()).then_some(())?;
        // Each word that is read is sought among them.
        (binary.segment_count() <= dynamic::MOST_SEGMENTS).then_some(())?;
        let named = binary.with_object(|object| {
            let section = TABLE_SECTIONS.iter().find_map(|name| object.section_by_name(name))?;
            section.file_range().map(|_| section.address())
        });
        if let Some(header) = named {
            return Self::at(binary, header);
        }
        let may_be_go = OTHER_SECTIONS.iter().any(|name| binary.has_section(name));
        (may_be_go || dynamic::lacks_sections(binary)).then_some(())?;
        let is_magic = |bytes: &[u8]| Version::from_magic(bytes).is_some();
        let magics = segments(binary).into_iter().flat_map(|it| it.positions(4, is_magic));
        let headers = magics.filter(|&address| read_header(binary, address).is_some());
        headers.take(MOST_HEADERS).find_map(|header| Self::at(binary, header))
    }

    fn at(binary: &Binary, header: u64) -> Option<Self> {
        let ((version, quantum), image) = (read_header(binary, header)?, Image::new(binary));
        let words = header.checked_add(8)?;
        let part = |index| header.checked_add(image.word_at(binary, words, index)?);
        let function_count = image.word_at(binary, words, 0)?;
        (function_count <= MOST_FUNCTIONS.min(binary.bytes().len() as u64 / 8)).then_some(())?;
        let (index, [names, file_offsets, file_names, pc_values, records]) = match version {
            Version::Go1_2 => {
                let index = words.checked_add(image.word)?;
                let files = u32_at(binary, index, (2 * function_count + 1) * image.word)?;
                (index, [header, header.checked_add(files.into())?, header, header, header])
            }
            _ => {
                let at = if version == Version::Go1_16 { 2 } else { 3 };
                let parts = [part(at)?, part(at + 1)?, part(at + 2)?, part(at + 3)?, part(at + 4)?];
                (parts[4], parts)
            }
        };
        // The words of `moduledata` that point to the index, and to the start and end of the code.
        let (to_index, to_start) = if version == Version::Go1_2 { (3, 10) } else { (16, 20) };
        let is_module = |&module: &u64| image.word_at(binary, module, to_index) == Some(index);
        let module = image.holders(binary, header).find(is_module)?;
        let [start, end, text] = [0, 1, 2].map(|it| image.word_at(binary, module, to_start + it));
        let layout = Self {
            image,
            version,
            quantum,
            function_count,
            index,
            records,
            names,
            file_offsets,
            file_names,
            pc_values,
            module,
            text: text?,
            long_values: RefCell::default(),
        };
        // Where a linker has moved parts of the code apart, the table's offsets are not addresses.
        let span = (layout.entry(binary, 0), layout.entry(binary, function_count));
        if span != (start, end) || layout.check_index(binary).is_none() {
            log::debug!("{}: its Go table does not fit its code", binary.path().display());
            return None;
        }
        Some(layout)
    }

    /// Functions must lie apart and fit in the file, so that work for each byte of them stays linear.
    fn check_index(&self, binary: &Binary) -> Option<()> {
        let start = self.entry(binary, 0)?;
        let follow = |before, position| self.entry(binary, position).filter(|&next| before <= next);
        let end = (1..=self.function_count).try_fold(start, follow)?;
        (end - start <= binary.bytes().len() as u64).then_some(())
    }

    /// Where the function at this position starts, or for the position after the last, ends.
    pub fn entry(&self, binary: &Binary, position: u64) -> Option<u64> {
        let base = if self.version >= Version::Go1_18 { self.text } else { 0 };
        base.checked_add(self.index_field(binary, 2 * position)?)
    }

    /// The address of the fields that follow the entry in a function's record.
    pub fn record(&self, binary: &Binary, position: u64) -> Option<u64> {
        let entry_size = if self.version >= Version::Go1_18 { 4 } else { self.image.word };
        let record = self.records.checked_add(self.index_field(binary, 2 * position + 1)?)?;
        record.checked_add(entry_size)
    }

    fn index_field(&self, binary: &Binary, field: u64) -> Option<u64> {
        match self.version >= Version::Go1_18 {
            true => u32_at(binary, self.index, 4 * field).map(u64::from),
            false => self.image.word_at(binary, self.index, field),
        }
    }
}

/// The version and the quantum.
fn read_header(binary: &Binary, address: u64) -> Option<(Version, u64)> {
    let (magic, rest) = binary.bytes_at(ModuleAddress(address), 8)?.split_at(4);
    let &[0, 0, quantum @ (1 | 2 | 4), 4 | 8] = rest else { return None };
    Some((Version::from_magic(magic)?, quantum.into()))
}

//! The tables that the dynamic loader reads. They are found through the program headers, so a
//! file without section headers has them too.

use std::ops::Range;

use object::read::elf::{
    Dyn, ElfFile, FileHeader, GnuHashTable, HashTable, ProgramHeader, Rel, Rela, Sym,
};
use object::read::{StringTable, SymbolIndex};
use object::{Object, ObjectSegment, Pod, elf, pod};

use crate::Binary;

/// Only damage makes more, which would have the same bytes searched again and again.
pub const MOST_SEGMENTS: usize = 16;

pub struct DynamicSymbol<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub size: u64,
    pub info: elf::SymbolInfo,
}

pub struct Relocation<'a> {
    /// The address of the word that the loader writes.
    pub slot: u64,
    pub symbol: Option<&'a [u8]>,
    /// `None` where the slot itself holds it, which is the way of 32-bit x86.
    pub addend: Option<i64>,
    /// Whether it is in `DT_JMPREL`, whose slots only PLT stubs jump through.
    pub is_for_stub: bool,
}

/// Whether its section headers were removed, or never were in the memory that it was read from.
pub fn lacks_sections(binary: &Binary) -> bool {
    binary.with_object(|it| {
        it.format() == object::BinaryFormat::Elf && it.sections().next().is_none()
    })
}

/// The addresses of its executable segments, as far as the file holds them.
pub fn code_segments(binary: &Binary) -> Vec<Range<u64>> {
    binary.with_object(|object| {
        let code = object.segments().filter(|segment| segment.permissions().executable());
        let extents = code.map(|it| it.address()..it.address().saturating_add(it.file_range().1));
        extents.take(MOST_SEGMENTS).collect()
    })
}

/// Evaluates `$body` with the `Tables` of a binary of either word size, if it has them.
macro_rules! with_tables {
    ($binary:expr, |$tables:ident| $body:expr) => {
        $binary.with_object(|object| match object {
            object::File::Elf32(file) => Tables::read(file, $binary.bytes()).map(|$tables| $body),
            object::File::Elf64(file) => Tables::read(file, $binary.bytes()).map(|$tables| $body),
            _ => None,
        })
    };
}

/// The symbols that it defines.
pub fn symbols(binary: &Binary) -> Vec<DynamicSymbol<'_>> {
    with_tables!(binary, |tables| tables.definitions()).unwrap_or_default()
}

/// Visits the relocations whose slots are `wanted`.
pub fn relocations<'a>(
    binary: &'a Binary,
    wanted: impl Fn(u64) -> bool,
    mut visit: impl FnMut(Relocation<'a>),
) {
    with_tables!(binary, |tables| tables.relocations(&wanted, &mut visit));
}

/// The address of `.got.plt`.
pub fn plt_got(binary: &Binary) -> Option<u64> {
    with_tables!(binary, |tables| tables.value(elf::DT_PLTGOT))?
}

struct Tables<'a, H: FileHeader> {
    endian: H::Endian,
    data: &'a [u8],
    segments: &'a [H::ProgramHeader],
    entries: &'a [H::Dyn],
}

impl<'a, H: FileHeader> Tables<'a, H> {
    /// `data` is that of `file`, but outlives it.
    fn read(file: &ElfFile<H>, data: &'a [u8]) -> Option<Self> {
        let endian = file.endian();
        let segments = H::parse(data).ok()?.program_headers(endian, data).ok()?;
        let entries = segments.iter().find_map(|it| it.dynamic(endian, data).ok()?)?;
        let entries = entries.split(|entry| entry.d_tag(endian) == elf::DT_NULL).next()?;
        Some(Self { endian, data, segments, entries })
    }

    fn value(&self, tag: elf::DynamicTag) -> Option<u64> {
        Some(self.entries.iter().find(|it| it.d_tag(self.endian) == tag)?.val(self.endian))
    }

    /// From the address that `tag` gives to the end of its segment.
    fn bytes_from(&self, tag: elf::DynamicTag) -> Option<&'a [u8]> {
        let address = self.value(tag)?;
        let mut loaded = self.segments.iter().filter(|it| it.p_type(self.endian) == elf::PT_LOAD);
        loaded.find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr(self.endian).into())?;
            let bytes = segment.data(self.endian, self.data).ok()?;
            bytes.get(usize::try_from(offset).ok()?..).filter(|rest| !rest.is_empty())
        })
    }

    fn sized(&self, tag: elf::DynamicTag, size: elf::DynamicTag) -> Option<&'a [u8]> {
        self.bytes_from(tag)?.get(..usize::try_from(self.value(size)?).ok()?)
    }

    /// Names symbols, until their names dwarf the file, which only damage makes them do.
    fn namer(&self) -> impl FnMut(&H::Sym) -> Option<&'a [u8]> {
        let strings: StringTable =
            StringTable::new(self.sized(elf::DT_STRTAB, elf::DT_STRSZ).unwrap_or_default());
        let mut room = 8 * self.data.len();
        move |symbol| {
            (room > 0).then_some(())?;
            let name = symbol.name(self.endian, strings).ok();
            room = room.saturating_sub(name.map_or(self.data.len(), <[u8]>::len));
            name
        }
    }

    /// The table's size is not recorded, so this runs on to the end of its segment.
    fn unbounded_symbols(&self) -> &'a [H::Sym] {
        rows(self.bytes_from(elf::DT_SYMTAB))
    }

    fn symbol_count(&self) -> Option<usize> {
        let gnu = || {
            let table = GnuHashTable::<H>::parse(self.endian, self.bytes_from(elf::DT_GNU_HASH)?);
            table.ok()?.symbol_table_length(self.endian)
        };
        let plain = || {
            let table = HashTable::<H>::parse(self.endian, self.bytes_from(elf::DT_HASH)?);
            Some(table.ok()?.symbol_table_length())
        };
        gnu().or_else(plain).map(|count| count as usize)
    }

    fn definitions(&self) -> Vec<DynamicSymbol<'a>> {
        let (endian, mut name) = (self.endian, self.namer());
        let symbols = self.unbounded_symbols().iter().take(self.symbol_count().unwrap_or(0));
        let defined = symbols.filter(|it| !it.is_undefined(endian) && !it.is_absolute(endian));
        let read = |symbol: &H::Sym| {
            let (address, size) = (symbol.st_value(endian).into(), symbol.st_size(endian).into());
            Some(DynamicSymbol { name: name(symbol)?, address, size, info: symbol.st_info() })
        };
        defined.filter_map(read).collect()
    }

    fn relocations(&self, wanted: impl Fn(u64) -> bool, mut visit: impl FnMut(Relocation<'a>)) {
        let (endian, symbols, mut name) = (self.endian, self.unbounded_symbols(), self.namer());
        let stubs_have_addends = self.value(elf::DT_PLTREL) == Some(elf::DT_RELA.0 as u64);
        for (tag, size, has_addends) in [
            (elf::DT_RELA, elf::DT_RELASZ, true),
            (elf::DT_REL, elf::DT_RELSZ, false),
            (elf::DT_JMPREL, elf::DT_PLTRELSZ, stubs_have_addends),
        ] {
            let mut report = |slot: H::Word, index: Option<SymbolIndex>, addend| {
                let slot = Some(slot.into()).filter(|&slot| wanted(slot))?;
                let symbol = match index {
                    Some(index) => Some(name(symbols.get(index.0)?)?),
                    None => None,
                };
                visit(Relocation { slot, symbol, addend, is_for_stub: tag == elf::DT_JMPREL });
                Some(())
            };
            if has_addends {
                for row in rows::<H::Rela>(self.sized(tag, size)) {
                    let addend = Some(row.r_addend(endian).into());
                    report(row.r_offset(endian), row.symbol(endian, false), addend);
                }
            } else {
                for row in rows::<H::Rel>(self.sized(tag, size)) {
                    report(row.r_offset(endian), row.symbol(endian), None);
                }
            }
        }
    }
}

fn rows<T: Pod>(bytes: Option<&[u8]>) -> &[T] {
    let bytes = bytes.unwrap_or_default();
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(rows, _)| rows)
}

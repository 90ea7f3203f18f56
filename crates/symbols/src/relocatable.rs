//! Links a kernel module in memory, so that it can be read like any other binary.
//!
//! A `.ko` file has all its sections at address 0. Here its lasting code gets the offsets that the
//! kernel's loader gives it, so an address is the same whether it comes from the file or from a
//! running kernel.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation, RelocationFlags, RelocationKind,
    RelocationTarget, SectionFlags, elf,
};

use crate::expansion::largest_expansion;

/// Where the code starts that the kernel frees once a module has started. Data follows it.
pub const INIT_CODE: u64 = 0x400_0000;
const LARGEST_MODULE: u64 = 1 << 30;
/// Twice what `xz -9` needs.
const XZ_MEMORY_KIB: u32 = 128 << 10;
/// The room for each symbol that the module takes from elsewhere.
pub(crate) const IMPORT_SIZE: u64 = 16;

/// The layout of ELF64.
const SECTION_TABLE_FIELD: usize = 0x28;
const SECTION_HEADER_SIZE: usize = 64;
const SECTION_FLAGS: usize = 8;
const SECTION_ADDRESS: usize = 16;
const SECTION_OFFSET: usize = 24;
const SECTION_SIZE: usize = 32;
const SYMBOL_SIZE: usize = 24;
const SYMBOL_VALUE: usize = 8;

/// `snd_hda` for `/lib/modules/…/snd-hda.ko.xz`, as the kernel calls it.
pub fn module_name(path: &Path) -> Option<String> {
    let (name, suffix) = path.file_name()?.to_str()?.rsplit_once(".ko")?;
    (suffix.is_empty() || suffix.starts_with('.')).then(|| name.replace('-', "_"))
}

pub(crate) fn is_module(object: &object::File) -> bool {
    object.kind() == ObjectKind::Relocatable
        && object.section_by_name(".gnu.linkonce.this_module").is_some()
}

/// `None` unless `bytes` are packed with xz, gzip or zstd.
pub(crate) fn unpacked(bytes: &[u8]) -> Result<Option<Vec<u8>>> {
    let reader: Box<dyn Read> = match bytes {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(bytes, false, XZ_MEMORY_KIB))
        }
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(ruzstd::decoding::StreamingDecoder::new(bytes)?),
        _ => return Ok(None),
    };
    let (mut whole, most) = (Vec::new(), largest_size(bytes));
    reader.take(most + 1).read_to_end(&mut whole)?;
    ensure!(whole.len() as u64 <= most, "it expands past the limit of {} MiB", most >> 20);
    Ok(Some(whole))
}

fn largest_size(stored: &[u8]) -> u64 {
    LARGEST_MODULE.min(largest_expansion(stored))
}

/// A copy of the file in which sections and symbols have their addresses, and code, data and debug
/// information refer to those. `None` unless it is a 64-bit module.
pub(crate) fn linked(bytes: &[u8]) -> Result<Option<Vec<u8>>> {
    let is_relocatable = matches!(bytes.get(16..18), Some([1, 0] | [0, 1]));
    let parsed = is_relocatable.then(|| object::File::parse(bytes).ok()).flatten();
    let Some(object) = parsed.filter(|object| is_module(object) && object.is_64()) else {
        return Ok(None);
    };
    ensure!(bytes.len() as u64 <= LARGEST_MODULE, "it is above the limit of 1 GiB for a module");
    let mut copy = Image { bytes: bytes.to_vec(), is_little_endian: object.is_little_endian() };
    link(&object, &mut copy, largest_size(bytes)).context("its sections are damaged")?;
    Ok(Some(copy.bytes))
}

fn link(object: &object::File, copy: &mut Image, most: u64) -> Option<()> {
    let (sections, end) = lay_out(object)?;
    let symbols = place_symbols(object, &sections, end, copy)?;
    let table = usize::try_from(copy.get(SECTION_TABLE_FIELD, 8)?).ok()?;
    for section in object.sections() {
        let (index, name) = (section.index().0, section.name().unwrap_or_default());
        let header = table.checked_add(index * SECTION_HEADER_SIZE)?;
        copy.set(header + SECTION_ADDRESS, 8, sections[index])?;
        let is_wanted = has_flag(&section, elf::SHF_ALLOC) || name.starts_with(".debug_");
        let Some((mut start, mut size)) = section.file_range().filter(|_| is_wanted) else {
            continue;
        };
        if has_flag(&section, elf::SHF_COMPRESSED) {
            let stored = section.compressed_data().ok()?;
            (start, size) = (copy.bytes.len() as u64, stored.uncompressed_size);
            (start.checked_add(size)? <= most).then_some(())?;
            copy.bytes.extend_from_slice(&stored.decompress().ok()?);
            for (field, value) in
                [(SECTION_FLAGS, 0), (SECTION_OFFSET, start), (SECTION_SIZE, size)]
            {
                copy.set(header + field, 8, value)?;
            }
        }
        for (offset, relocation) in section.relocations().filter(|(offset, _)| *offset < size) {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
            let target = symbols.get(symbol.0)?.wrapping_add_signed(relocation.addend());
            let at = usize::try_from(start.checked_add(offset)?).ok()?;
            let place = sections[index].wrapping_add(offset);
            let is_aarch64 = object.architecture() == object::Architecture::Aarch64;
            match is_aarch64 && has_flag(&section, elf::SHF_EXECINSTR) {
                true => relocate_branch(copy, at, &relocation, target.wrapping_sub(place))?,
                false => relocate_number(copy, at, &relocation, target, place)?,
            }
        }
    }
    Some(())
}

fn has_flag(section: &object::Section, flag: elf::SectionFlags) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(flag))
}

/// The address of each section by its index, and the end of the last.
fn lay_out(object: &object::File) -> Option<(Vec<u64>, u64)> {
    let mut addresses = vec![0; object.sections().count() + 1];
    let mut loaded: Vec<_> = object.sections().filter(|it| has_flag(it, elf::SHF_ALLOC)).collect();
    let group = |section: &object::Section| match has_flag(section, elf::SHF_EXECINSTR) {
        true => u8::from(section.name().is_ok_and(|name| name.starts_with(".init"))),
        false => 2,
    };
    loaded.sort_by_key(group);
    let mut next = 0;
    for section in &loaded {
        let lowest = if group(section) == 0 { next } else { INIT_CODE.max(next) };
        let address = lowest.checked_next_multiple_of(section.align().max(1))?;
        *addresses.get_mut(section.index().0)? = address;
        next = address.checked_add(section.size())?;
    }
    Some((addresses, INIT_CODE.max(next)))
}

/// Returns the address of each symbol by its index. Those of other modules get places from `end`
/// on, so that the calls to them have names.
fn place_symbols(
    object: &object::File,
    sections: &[u64],
    end: u64,
    copy: &mut Image,
) -> Option<Vec<u64>> {
    let mut addresses = vec![0];
    let Some(table) = object.section_by_name(".symtab") else { return Some(addresses) };
    let table = usize::try_from(table.file_range()?.0).ok()?;
    let mut import = end.checked_next_multiple_of(IMPORT_SIZE)?;
    for symbol in object.symbols() {
        let address = match symbol.section_index() {
            Some(index) => sections.get(index.0)?.wrapping_add(symbol.address()),
            None if symbol.is_undefined() => {
                import = import.checked_add(IMPORT_SIZE)?;
                import
            }
            None => symbol.address(),
        };
        copy.set(table.checked_add(symbol.index().0 * SYMBOL_SIZE + SYMBOL_VALUE)?, 8, address)?;
        addresses.push(address);
    }
    Some(addresses)
}

fn relocate_number(
    copy: &mut Image,
    at: usize,
    relocation: &Relocation,
    target: u64,
    place: u64,
) -> Option<()> {
    let size = usize::from(relocation.size() / 8);
    match relocation.kind() {
        _ if !matches!(relocation.size(), 32 | 64) => Some(()),
        RelocationKind::Absolute => copy.set(at, size, target),
        RelocationKind::Relative | RelocationKind::PltRelative => {
            copy.set(at, size, target.wrapping_sub(place))
        }
        _ => Some(()),
    }
}

/// Of aarch64's instructions only `b` and `bl` are completed, which are all that a listing names.
fn relocate_branch(
    copy: &mut Image,
    at: usize,
    relocation: &Relocation,
    distance: u64,
) -> Option<()> {
    const DISTANCE: u32 = (1 << 26) - 1;
    let kinds = [elf::R_AARCH64_CALL26, elf::R_AARCH64_JUMP26];
    if kinds.iter().any(|&r_type| relocation.flags() == RelocationFlags::Elf { r_type }) {
        let word = copy.bytes.get_mut(at..)?.first_chunk_mut()?;
        let opcode = u32::from_le_bytes(*word) & !DISTANCE;
        *word = (opcode | ((distance >> 2) as u32 & DISTANCE)).to_le_bytes();
    }
    Some(())
}

struct Image {
    bytes: Vec<u8>,
    is_little_endian: bool,
}

impl Image {
    fn get(&self, at: usize, size: usize) -> Option<u64> {
        let bytes = self.bytes.get(at..)?.get(..size)?.iter();
        let add = |sum: u64, &byte| sum << 8 | u64::from(byte);
        Some(if self.is_little_endian { bytes.rfold(0, add) } else { bytes.fold(0, add) })
    }

    fn set(&mut self, at: usize, size: usize, value: u64) -> Option<()> {
        let bytes = self.bytes.get_mut(at..)?.get_mut(..size)?;
        bytes.copy_from_slice(&value.to_le_bytes()[..size]);
        if !self.is_little_endian {
            bytes.reverse();
        }
        Some(())
    }
}

//! What the dynamic loader writes into each slot of the GOT.

use arcprof_profile::ModuleAddress;
use object::elf;
use object::read::elf::{ElfFile, FileHeader, Rel, Rela, SectionHeader, Sym};
use rustc_hash::FxHashMap;

use crate::{Binary, dynamic};

pub enum SlotTarget {
    /// A symbol, which may be in another module.
    Named(String),
    /// An address in this module. For a stub's slot it is that of an ifunc's resolver.
    Local(u64),
}

/// The target of each slot that is `wanted`. A static program has them too, for its ifuncs.
pub fn slot_targets(binary: &Binary, wanted: impl Fn(u64) -> bool) -> FxHashMap<u64, SlotTarget> {
    let mut targets = FxHashMap::default();
    let mut note = |slot: u64, symbol: Option<&[u8]>, addend: Option<i64>| {
        // Without an addend, which is the way of 32-bit x86, the slot itself holds the address.
        let stored = || {
            let word = binary.bytes_at(ModuleAddress(slot), 4)?;
            Some(u32::from_le_bytes(*word.first_chunk()?).into())
        };
        let target = match symbol {
            Some(name) => Some(SlotTarget::Named(String::from_utf8_lossy(name).into_owned())),
            None => addend.map(|addend| addend as u64).or_else(stored).map(SlotTarget::Local),
        };
        targets.extend(target.map(|target| (slot, target)));
    };
    if dynamic::lacks_sections(binary) {
        dynamic::relocations(binary, &wanted, |it| note(it.slot, it.symbol, it.addend));
    }
    binary.with_object(|object| match object {
        object::File::Elf32(file) => in_sections(file, wanted, note),
        object::File::Elf64(file) => in_sections(file, wanted, note),
        _ => {}
    });
    targets
}

/// Gives `note` each relocation's slot, symbol and addend.
fn in_sections<H: FileHeader>(
    file: &ElfFile<H>,
    wanted: impl Fn(u64) -> bool,
    mut note: impl FnMut(u64, Option<&[u8]>, Option<i64>),
) {
    let (endian, data, symbols) = (file.endian(), file.data(), file.elf_dynamic_symbol_table());
    let name = |index| symbols.symbol(index)?.name(endian, symbols.strings());
    let sections = file.elf_section_table().iter();
    for section in sections.filter(|section| section.sh_flags(endian).contains(elf::SHF_ALLOC)) {
        let with_addends = section.rela(endian, data).ok().flatten().map_or(&[][..], |it| it.0);
        let without = section.rel(endian, data).ok().flatten().map_or(&[][..], |it| it.0);
        let with_addends = with_addends.iter().map(|it| {
            (it.r_offset(endian).into(), it.symbol(endian, false), Some(it.r_addend(endian).into()))
        });
        let without =
            without.iter().map(|it| (it.r_offset(endian).into(), it.symbol(endian), None));
        for (slot, symbol, addend) in with_addends.chain(without).filter(|it| wanted(it.0)) {
            if let Ok(symbol) = symbol.map(name).transpose() {
                note(slot, symbol, addend);
            }
        }
    }
}

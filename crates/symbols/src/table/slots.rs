//! What the dynamic loader writes into each slot of the GOT.

use object::read::elf::{ElfFile, FileHeader, Rel, Rela, SectionHeader, Sym};
use object::{SymbolIndex, elf};
use rustc_hash::FxHashMap;

use crate::Binary;

pub enum SlotTarget {
    /// A symbol, which may be in another module.
    Named(String),
    /// An address in this module. For a stub's slot it is that of an ifunc's resolver.
    Local(u64),
}

/// The target of each slot that is `wanted`. A static program has them too, for its ifuncs.
pub fn slot_targets(binary: &Binary, wanted: impl Fn(u64) -> bool) -> FxHashMap<u64, SlotTarget> {
    binary.with_object(|object| match object {
        object::File::Elf32(file) => read(binary, file, wanted),
        object::File::Elf64(file) => read(binary, file, wanted),
        _ => FxHashMap::default(),
    })
}

fn read<H: FileHeader>(
    binary: &Binary,
    file: &ElfFile<H>,
    wanted: impl Fn(u64) -> bool,
) -> FxHashMap<u64, SlotTarget> {
    let (endian, data, symbols) = (file.endian(), file.data(), file.elf_dynamic_symbol_table());
    let target = |slot: u64, symbol: Option<SymbolIndex>, addend: Option<i64>| match symbol {
        Some(index) => {
            let name = symbols.symbol(index).ok()?.name(endian, symbols.strings()).ok()?;
            Some(SlotTarget::Named(String::from_utf8_lossy(name).into_owned()))
        }
        // Without an addend, which is the way of 32-bit x86, the slot itself holds the address.
        None => addend
            .map(|addend| addend as u64)
            .or_else(|| {
                let word = binary.bytes_at(arcprof_profile::ModuleAddress(slot), 4)?;
                Some(u32::from_le_bytes(*word.first_chunk()?).into())
            })
            .map(SlotTarget::Local),
    };
    let mut targets = FxHashMap::default();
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
            targets.extend(target(slot, symbol, addend).map(|target| (slot, target)));
        }
    }
    targets
}

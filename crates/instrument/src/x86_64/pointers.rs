//! The addresses that a file's data holds, since code may jump to any of them.

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use object::elf::FileHeader64;
use object::read::elf::RelrIterator;
use object::{LittleEndian, Object, ObjectKind, ObjectSection, SectionKind};

/// In a program with fixed addresses nothing marks them, so every aligned word is taken for one.
pub fn for_each_pointer(binary: &Binary, mut visit: impl FnMut(u64)) {
    binary.with_object(|object| {
        for (_, relocation) in object.dynamic_relocations().into_iter().flatten() {
            visit(relocation.addend() as u64);
        }
        let is_fixed = object.kind() == ObjectKind::Executable;
        for section in object.sections() {
            let bytes = || section.data().unwrap_or_default();
            if section.name() == Ok(".relr.dyn") {
                let entries = object::pod::slice_from_all_bytes(bytes()).unwrap_or_default();
                RelrIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, entries)
                    .filter_map(|place| binary.bytes_at(ModuleAddress(place), 8))
                    .flat_map(words)
                    .for_each(&mut visit);
            } else if is_fixed
                && matches!(section.kind(), SectionKind::Data | SectionKind::ReadOnlyData)
            {
                let before_first = (section.address().wrapping_neg() % 8) as usize;
                words(bytes().get(before_first..).unwrap_or_default()).for_each(&mut visit);
            }
        }
    });
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

//! A program or library to be probed, and what its ELF tables and machine code tell.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{Symbol, SymbolKind};
use arcprof_symbols::unwind::UnwindTable;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{
    Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, SymbolFlags, elf,
};
use rustc_hash::FxHashMap;

use crate::arch::Arch;
use crate::value::expr::Expr;

const GO_SECTIONS: [&str; 3] = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];

pub struct Module {
    pub(crate) binary: Arc<Binary>,
    pub(crate) symbols: ModuleSymbols,
    pub(crate) arch: Arch,
    /// Whether it has Go code. Stripping and linking into a C program keep these sections.
    pub(crate) is_go: bool,
    text: Range<ModuleAddress>,
    cfi: UnwindTable,
    /// On ppc64le, how far into each function the calls from its own module enter.
    local_entries: OnceCell<FxHashMap<u64, u64>>,
    pub(crate) jump_targets: RefCell<FxHashMap<u64, bool>>,
    pub(crate) branches: OnceCell<Vec<(u64, u64, bool)>>,
}

/// A word that the loader fills with an address.
pub struct Slot {
    pub address: u64,
    /// Empty where the address is in the module itself.
    pub symbol: String,
    pub target: u64,
}

impl Module {
    pub fn new(binary: impl Into<Arc<Binary>>, search: &DebugSearch) -> Result<Self> {
        let binary = binary.into();
        let (arch, text) = (Arch::of(&binary)?, binary.text());
        let is_linked = binary.with_object(|object| object.format() == object::BinaryFormat::Elf)
            && !text.is_empty();
        ensure!(
            is_linked,
            "{} has no linked ELF code; name the program or library itself, and the folder of its debug file with --debug-dir",
            binary.path().display()
        );
        let (symbols, cfi) = (
            ModuleSymbols::load(binary.clone(), search),
            UnwindTable::new(binary.clone(), search.clone()),
        );
        let (local_entries, jump_targets, branches) = Default::default();
        let is_go = GO_SECTIONS.iter().any(|section| binary.has_section(section));
        Ok(Self { binary, symbols, arch, is_go, text, cfi, local_entries, jump_targets, branches })
    }

    pub(crate) fn name(&self) -> String {
        self.binary.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn cfi(&self) -> &UnwindTable {
        &self.cfi
    }

    /// False for the addresses that linkers give to discarded code.
    pub(crate) fn is_code(&self, address: u64) -> bool {
        address > 1 && self.text.contains(&ModuleAddress(address))
    }

    /// The symbols that are functions in their own right: no stubs, cold parts or resolvers.
    pub(crate) fn functions(&self) -> impl Iterator<Item = &Symbol> {
        let is_part = |name: &str| name.contains(".cold") || name.ends_with(".resolver");
        self.symbols
            .table
            .symbols()
            .iter()
            .filter(move |it| it.kind != SymbolKind::Stub && !is_part(&it.name))
    }

    /// The nearest symbol that holds `address`, which may be a cold part.
    pub(crate) fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        let (table, address) = (&self.symbols.table, ModuleAddress(address));
        let owner = table.find(address)?;
        if (owner.start..owner.end()).contains(&address) {
            return Some(owner);
        }
        table.symbols()[..table.symbols().partition_point(|it| it.start <= address)].last()
    }

    pub(crate) fn code_of(&self, symbol: &Symbol) -> &[u8] {
        self.binary.bytes_at(symbol.start, symbol.size).unwrap_or_default()
    }

    /// The first address that every call of the function at `start` reaches.
    pub(crate) fn local_entry(&self, start: u64) -> u64 {
        let read = |object: &object::File| {
            let symbols = object.symbols().chain(object.dynamic_symbols());
            let entries = symbols.filter_map(|symbol| match symbol.flags() {
                SymbolFlags::Elf { st_other, .. } => {
                    Some((symbol.address(), 1 << (st_other.0 >> 5)))
                        .filter(|(_, distance)| *distance >= 4)
                }
                _ => None,
            });
            entries.collect()
        };
        let entries = (self.arch == Arch::Ppc64le)
            .then(|| self.local_entries.get_or_init(|| self.binary.with_object(read)));
        start + entries.and_then(|entries| entries.get(&start)).unwrap_or(&0)
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        self.binary.with_object(|object| {
            let slots = object.dynamic_relocations().into_iter().flatten().filter_map(
                |(address, relocation)| {
                    let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
                    let RelocationTarget::Symbol(index) = relocation.target() else {
                        return Some(Slot {
                            address,
                            symbol: String::new(),
                            target: relocation.addend() as u64,
                        });
                    };
                    let is_table_entry =
                        [elf::R_X86_64_GLOB_DAT, elf::R_AARCH64_GLOB_DAT, elf::R_PPC64_ADDR64]
                            .contains(&r_type);
                    let symbol = object
                        .dynamic_symbol_table()?
                        .symbol_by_index(index)
                        .ok()
                        .filter(|_| is_table_entry)?;
                    Some(Slot {
                        address,
                        symbol: symbol.name().ok()?.into(),
                        target: symbol.address(),
                    })
                },
            );
            slots.collect()
        })
    }

    /// The address of a global variable. The loader may have bound it to another module's copy.
    pub(crate) fn variable(&self, name: &str) -> Option<Expr> {
        let bound =
            self.slots().into_iter().find(|slot| slot.symbol == name && self.arch != Arch::Ppc64le);
        bound.map(|slot| Expr::Address(slot.address).load(8)).or_else(|| {
            let is_it = |it: &object::Symbol| {
                it.name().is_ok_and(|own| own.split('@').next() == Some(name))
            };
            self.find_data(is_it).map(|(_, address)| Expr::Address(address))
        })
    }

    /// The name and address of a variable in the symbol tables.
    pub(crate) fn find_data(
        &self,
        is_it: impl Fn(&object::Symbol) -> bool,
    ) -> Option<(String, u64)> {
        self.binary.with_object(|object| {
            let mut symbols = object.symbols().chain(object.dynamic_symbols());
            let found = symbols.find(|it| {
                it.kind() == object::SymbolKind::Data && it.is_definition() && is_it(it)
            })?;
            Some((found.name().ok()?.to_owned(), found.address()))
        })
    }
}

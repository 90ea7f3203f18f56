//! A program or library to be probed, and what its ELF tables and machine code tell.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arcprof_profile::ModuleAddress;
use arcprof_profile::text::BUILD_WITH_LINES;
use arcprof_symbols::table::{Symbol, SymbolKind};
use arcprof_symbols::unwind::UnwindTable;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{
    Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, SymbolFlags, elf,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::Arch;
use crate::kernel::part::KernelPart;
use crate::value::expr::{Expr, SHARED_NAME};

const GO_SECTIONS: [&str; 3] = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];

pub struct Module {
    pub(crate) binary: Arc<Binary>,
    pub(crate) symbols: ModuleSymbols,
    pub(crate) arch: Arch,
    /// Whether it has Go code. Stripping and linking into a C program keep these sections.
    pub(crate) is_go: bool,
    /// Only for the kernel and its modules.
    pub(crate) kernel: Option<KernelPart>,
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

pub struct DataSymbol {
    pub address: u64,
    size: u64,
    is_global: bool,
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
        Ok(Self::assemble(ModuleSymbols::load(binary.clone(), search), binary, arch, search))
    }

    /// A vmlinux, or a module's file.
    pub fn of_kernel(binary: Binary, search: &DebugSearch) -> Result<Self> {
        let part = KernelPart::of_file(&binary);
        Ok(Self::new(binary, search)?.in_kernel(part))
    }

    /// Of which there is only a list of functions; `binary` holds nothing.
    pub(crate) fn of_symbols(binary: Binary, functions: Vec<Symbol>) -> Result<Self> {
        let (arch, symbols) =
            (Arch::of(&binary)?, ModuleSymbols::from_symbols(binary.describe(), functions));
        Ok(Self::assemble(symbols, binary.into(), arch, &DebugSearch::default()))
    }

    pub(crate) fn in_kernel(self, part: KernelPart) -> Self {
        Self { kernel: Some(part), ..self }
    }

    fn assemble(
        symbols: ModuleSymbols,
        binary: Arc<Binary>,
        arch: Arch,
        search: &DebugSearch,
    ) -> Self {
        let (text, cfi) = (binary.text(), UnwindTable::new(binary.clone(), search.clone()));
        let (kernel, local_entries, jump_targets, branches) = Default::default();
        let is_go = GO_SECTIONS.iter().any(|section| binary.has_section(section));
        Self {
            binary,
            symbols,
            arch,
            is_go,
            kernel,
            text,
            cfi,
            local_entries,
            jump_targets,
            branches,
        }
    }

    pub(crate) fn name(&self) -> String {
        match &self.kernel {
            Some(part) => part.module.clone().unwrap_or("kernel".into()),
            None => self.binary.path().file_name().unwrap_or_default().to_string_lossy().into(),
        }
    }

    /// How to get the debug information that it lacks.
    pub(crate) fn debug_remedy(&self) -> &'static str {
        match &self.kernel {
            None => BUILD_WITH_LINES,
            Some(KernelPart { module: None, .. }) => {
                "install the kernel's debug package, or name its vmlinux with -k"
            }
            Some(_) => "install the kernel's debug package, or name the module's file with -m",
        }
    }

    /// What a link-time address in its debug information stands for.
    pub(crate) fn address(&self, address: u64) -> Expr {
        self.kernel.as_ref().map_or(Expr::Address(address), |part| part.address(address))
    }

    pub(crate) fn cfi(&self) -> &UnwindTable {
        &self.cfi
    }

    /// False for the addresses that linkers give to discarded code.
    pub(crate) fn is_code(&self, address: u64) -> bool {
        (address > 1 || self.kernel.is_some()) && self.text.contains(&ModuleAddress(address))
    }

    /// Whether a program begins there, so that nothing has called it.
    pub(crate) fn is_start(&self, address: u64) -> bool {
        self.kernel.is_none() && address == self.binary.entry().0
    }

    /// The symbols that are functions in their own right: no stubs, cold parts or resolvers.
    pub(crate) fn functions(&self) -> impl Iterator<Item = &Symbol> {
        let is_part = |name: &str| {
            memchr::memchr(b'.', name.as_bytes()).is_some()
                && (name.contains(".cold") || name.ends_with(".resolver"))
        };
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

    /// The first address that every call reaches, of the function that starts at `address`. Debug
    /// information may have it start only after the no-ops of a patchable entry.
    pub(crate) fn call_entry(&self, address: u64) -> u64 {
        let padded = self.symbol_at(address).filter(|it| self.is_padding(it.start.0..address));
        self.after_global_entry(padded.map_or(address, |symbol| symbol.start.0))
    }

    /// The same, but not before `address`: that is where debug information describes the entry.
    pub(crate) fn local_entry(&self, address: u64) -> u64 {
        self.call_entry(address).max(address)
    }

    fn is_padding(&self, Range { start, end }: Range<u64>) -> bool {
        const LONGEST: u64 = 256;
        let is_idle = |word: &[u8; 4]| match (self.arch, u32::from_le_bytes(*word)) {
            // `nop`, and the landing pad `bti c`.
            (Arch::Aarch64, word) => matches!(word, 0xd503_201f | 0xd503_245f),
            (_, word) => word == 0x6000_0000,
        };
        // A debug file has no code to tell by.
        let code = || {
            self.binary
                .bytes_at(ModuleAddress(start), end - start)
                .filter(|_| self.binary.has_code())
        };
        self.arch != Arch::X86_64
            && (1..=LONGEST).contains(&end.wrapping_sub(start))
            && code().map_or(end - start <= 12, |code| code.as_chunks().0.iter().all(is_idle))
    }

    fn after_global_entry(&self, start: u64) -> u64 {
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

    /// The address of a global variable, and its size or 0. The loader may have bound it to
    /// another module's copy.
    pub(crate) fn variable(&self, name: &str) -> Option<(Expr, u64)> {
        let all = self.variables_named(name);
        let (own, size) = match (all.iter().find(|it| it.is_global), &all[..]) {
            (Some(meant), _) | (_, [meant]) => (Some(self.address(meant.address)), meant.size),
            (_, []) => (None, 0),
            _ => (Some(Expr::missing(SHARED_NAME)), 0),
        };
        let address = match &self.kernel {
            Some(part) => own.or_else(|| part.listed_variable(name)),
            None => {
                let is_it = |slot: &Slot| slot.symbol == name && self.arch != Arch::Ppc64le;
                let bound = self.slots().into_iter().find(is_it);
                bound.map(|slot| Expr::Address(slot.address).load(8)).or(own)
            }
        };
        Some((address?, size))
    }

    /// Each once, though both symbol tables may have it.
    pub(crate) fn variables_named(&self, name: &str) -> Vec<DataSymbol> {
        let mut addresses = FxHashSet::default();
        self.binary.with_object(|object| {
            let is_it = |it: &object::Symbol| {
                it.name().is_ok_and(|own| own.split('@').next() == Some(name))
            };
            let all =
                object.symbols().chain(object.dynamic_symbols()).filter(is_data).filter(is_it);
            let distinct = all.filter(|it| addresses.insert(it.address()));
            Vec::from_iter(distinct.map(|it| DataSymbol {
                address: it.address(),
                size: it.size(),
                is_global: it.is_global(),
            }))
        })
    }

    /// The name and address of a variable in the symbol tables.
    pub(crate) fn find_data(
        &self,
        is_it: impl Fn(&object::Symbol) -> bool,
    ) -> Option<(String, u64)> {
        self.binary.with_object(|object| {
            let found =
                object.symbols().chain(object.dynamic_symbols()).filter(is_data).find(is_it)?;
            Some((found.name().ok()?.to_owned(), found.address()))
        })
    }
}

fn is_data(symbol: &object::Symbol) -> bool {
    symbol.kind() == object::SymbolKind::Data && symbol.is_definition()
}

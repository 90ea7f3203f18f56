//! The code symbols of a binary.

use arcprof_profile::ModuleAddress;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use super::symbol::{Binding, Symbol, SymbolKind};
use super::{go, plt};
use crate::binary::{Binary, is_code};
use crate::dynamic;

const DESCRIPTOR_SIZE: u64 = 24;

/// The symbols of both tables, Go functions that they lack, and the PLT stubs.
pub fn read(binary: &Binary) -> Vec<Symbol> {
    read_with(binary, None)
}

/// The same, with those of the module's debug file.
pub fn read_with(module: &Binary, debug_file: Option<&Binary>) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    for file in debug_file.into_iter().chain([module]) {
        file.with_object(|object| {
            let (mut unit, before, mut fits) = (0, symbols.len(), file.names_fit());
            for symbol in object.symbols().chain(object.dynamic_symbols()) {
                if !fits(&symbol) {
                    log::debug!(
                        "{}: its symbol names are damaged, and left out",
                        file.path().display()
                    );
                    return symbols.truncate(before);
                }
                unit += u32::from(symbol.kind() == object::SymbolKind::File);
                symbols.extend(code_symbol(module, object, &symbol, unit));
            }
        });
    }
    if dynamic::lacks_sections(module) {
        symbols.extend(exports(module));
    }
    symbols.extend(go::functions(module, &symbols));
    let stubs = plt::stubs(module, &symbols);
    symbols.extend(stubs);
    symbols
}

fn kind_of(info: elf::SymbolInfo) -> Option<SymbolKind> {
    match info.st_type() {
        elf::STT_FUNC => Some(SymbolKind::Function),
        elf::STT_GNU_IFUNC => Some(SymbolKind::Indirect),
        elf::STT_NOTYPE => Some(SymbolKind::Label),
        _ => None,
    }
}

/// The dynamic symbols of a file without section headers.
fn exports(binary: &Binary) -> impl Iterator<Item = Symbol> {
    let (segments, is_arm) =
        (dynamic::code_segments(binary), binary.architecture() == Architecture::Arm);
    dynamic::symbols(binary).into_iter().filter_map(move |symbol| {
        let start = symbol.address & !u64::from(is_arm);
        let limit = segments.iter().find(|segment| segment.contains(&start))?.end;
        Some(Symbol {
            name: String::from_utf8_lossy(symbol.name).into_owned(),
            start: ModuleAddress(start),
            size: symbol.size.min(limit - start),
            limit: ModuleAddress(limit),
            binding: match symbol.info.st_bind() {
                elf::STB_LOCAL => Binding::Local,
                elf::STB_WEAK => Binding::Weak,
                _ => Binding::Global,
            },
            kind: kind_of(symbol.info).filter(|_| !symbol.name.is_empty())?,
            unit: 0,
        })
    })
}

fn code_symbol(
    module: &Binary,
    object: &object::File,
    symbol: &object::Symbol,
    unit: u32,
) -> Option<Symbol> {
    let kind = match symbol.flags() {
        SymbolFlags::Elf { st_info, .. } => kind_of(st_info)?,
        _ if symbol.kind() == object::SymbolKind::Text => SymbolKind::Function,
        _ if symbol.is_global() => SymbolKind::Label,
        _ => return None,
    };
    let mut section = object.section_by_index(symbol.section_index()?).ok()?;
    let mut start = symbol.address() & !u64::from(object.architecture() == Architecture::Arm);
    let mut size = symbol.size();
    if object.architecture() == Architecture::PowerPc64 && section.name() == Ok(".opd") {
        // In the first PowerPC ABI a function's symbol is that of a descriptor, which points to the code.
        start = u64::from_be_bytes(*module.bytes_at(ModuleAddress(start), 8)?.first_chunk()?);
        section = object.sections().find(|it| start.wrapping_sub(it.address()) < it.size())?;
        // Older compilers give the descriptor's size and not the code's.
        size = if size == DESCRIPTOR_SIZE { 0 } else { size };
    }
    let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
    let name = name.split('@').next()?;
    // `$x` and the like mark what kind of bytes follow; they name nothing.
    let is_marker = kind == SymbolKind::Label && (name.starts_with('$') || name.starts_with(".L"));
    if !is_code(&section) || name.is_empty() || is_marker || start < section.address() {
        return None;
    }
    let (name, kind) = match stub_target(name) {
        Some(target) => (format!("{target}@plt"), SymbolKind::Stub),
        None => (name.to_owned(), kind),
    };
    let limit = section.address().saturating_add(section.size());
    Some(Symbol {
        name,
        start: ModuleAddress(start),
        size: size.min(limit.saturating_sub(start)),
        limit: ModuleAddress(limit),
        binding: match (symbol.is_local(), symbol.is_weak()) {
            (true, _) => Binding::Local,
            (_, true) => Binding::Weak,
            _ => Binding::Global,
        },
        kind,
        unit,
    })
}

/// Reads the symbols that mold, and GNU ld for PowerPC, give to stubs.
fn stub_target(name: &str) -> Option<&str> {
    let by_mold = name.strip_suffix("$plt").or_else(|| name.strip_suffix("$pltgot"));
    by_mold.or_else(|| name.get(8..)?.strip_prefix(".plt_call."))
}

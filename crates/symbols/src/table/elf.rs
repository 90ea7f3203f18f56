//! The code symbols of an ELF file.

use arcprof_profile::ModuleAddress;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use super::{Binding, Symbol, SymbolKind, plt};
use crate::binary::{Binary, is_code};

/// The symbols of both tables, and the PLT stubs.
pub fn read(binary: &Binary) -> Vec<Symbol> {
    binary.with_object(|object| {
        let mut unit = 0;
        let mut symbols = Vec::new();
        for symbol in object.symbols().chain(object.dynamic_symbols()) {
            unit += u32::from(symbol.kind() == object::SymbolKind::File);
            symbols.extend(code_symbol(object, &symbol, unit));
        }
        let stubs = plt::stubs(object, &symbols);
        symbols.extend(stubs);
        symbols
    })
}

fn code_symbol(object: &object::File, symbol: &object::Symbol, unit: u32) -> Option<Symbol> {
    let SymbolFlags::Elf { st_info, .. } = symbol.flags() else { return None };
    let kind = match st_info.st_type() {
        elf::STT_FUNC => SymbolKind::Function,
        elf::STT_GNU_IFUNC => SymbolKind::Indirect,
        elf::STT_NOTYPE => SymbolKind::Label,
        _ => return None,
    };
    let section = object.section_by_index(symbol.section_index()?).ok()?;
    let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
    let name = name.split('@').next()?;
    // `$x` and the like mark what kind of bytes follow; they name nothing.
    let is_marker = kind == SymbolKind::Label && (name.starts_with('$') || name.starts_with(".L"));
    if !is_code(&section) || name.is_empty() || is_marker {
        return None;
    }
    let thumb_bit = u64::from(object.architecture() == Architecture::Arm);
    Some(Symbol {
        name: name.to_owned(),
        start: ModuleAddress(symbol.address() & !thumb_bit),
        size: symbol.size(),
        limit: ModuleAddress(section.address().saturating_add(section.size())),
        binding: match (symbol.is_local(), symbol.is_weak()) {
            (true, _) => Binding::Local,
            (_, true) => Binding::Weak,
            _ => Binding::Global,
        },
        kind,
        unit,
    })
}

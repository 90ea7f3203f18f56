//! The symbols of files that Linux on the usual processors does not have: PE, Mach-O, and
//! PowerPC64's function descriptors.

use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{Binding, Symbol, SymbolKind, read_with};
use arcprof_symbols::{Binary, DebugSearch};
use object::{Architecture, BinaryFormat, Object, ObjectSection, ObjectSymbol, SectionKind};

use super::code::Facts;

/// `None` for an ordinary ELF file.
pub fn symbols(binary: &Binary, search: &DebugSearch, facts: &mut Facts) -> Option<Vec<Symbol>> {
    let (format, architecture) =
        binary.with_object(|object| (object.format(), object.architecture()));
    let is_elf = format == BinaryFormat::Elf;
    if is_elf && !(architecture == Architecture::PowerPc64 && binary.has_section(".opd")) {
        return None;
    }
    let is_stripped = binary.with_object(|object| object.symbols().next().is_none());
    let separate = is_stripped.then(|| search.find(binary)).flatten();
    if is_elf {
        // Older compilers name the code of the descriptor `f` as `.f` too.
        let mut symbols = read_with(binary, separate.as_ref());
        symbols.retain(|entry| !entry.name.starts_with('.'));
        return Some(symbols);
    }
    let source = separate.as_ref().unwrap_or(binary);
    let mut symbols = source.with_object(|object| code_symbols(source, object));
    facts.find_landmarks(&symbols);
    // Without sizes, only its lack of a type tells a label inside a function from a function.
    symbols.retain(|symbol| (symbol.kind, symbol.binding) != (SymbolKind::Label, Binding::Local));
    facts.has_underscores = format == BinaryFormat::MachO || architecture == Architecture::I386;
    if facts.has_underscores {
        symbols.iter_mut().for_each(drop_underscore);
    }
    Some(symbols)
}

/// PE defines a weak function under the name `.weak.FUNCTION.OTHER`.
pub fn without_weak_mark(name: &str) -> &str {
    name.strip_prefix(".weak.")
        .map_or(name, |rest| rest.rsplit_once('.').map_or(rest, |(name, _)| name))
}

pub fn drop_underscore(symbol: &mut Symbol) {
    if symbol.name.len() > 1 && symbol.name.starts_with('_') {
        symbol.name.remove(0);
    }
}

fn named(symbol: &object::Symbol) -> Option<Symbol> {
    let binding = match (symbol.is_local(), symbol.is_weak()) {
        (true, _) => Binding::Local,
        (_, true) => Binding::Weak,
        _ => Binding::Global,
    };
    let name = without_weak_mark(&String::from_utf8_lossy(symbol.name_bytes().ok()?)).to_owned();
    (!name.is_empty()).then(|| Symbol { name, binding, ..Symbol::default() })
}

/// Weak symbols without a type, such as `data_start`, which `nm` shows as code wherever they lie.
pub fn weak_labels(binary: &Binary) -> Vec<Symbol> {
    let label = |symbol: object::Symbol| {
        let is_label = symbol.is_weak()
            && !symbol.is_undefined()
            && symbol.kind() == object::SymbolKind::Unknown;
        let start = ModuleAddress(symbol.address());
        is_label.then(|| Some(Symbol { start, kind: SymbolKind::Label, ..named(&symbol)? }))?
    };
    binary.with_object(|object| {
        object.symbols().take_while(binary.names_fit()).filter_map(label).collect()
    })
}

fn code_symbols(binary: &Binary, object: &object::File) -> Vec<Symbol> {
    let mut unit = 0;
    let code_symbol = |symbol: object::Symbol| {
        unit += u32::from(symbol.kind() == object::SymbolKind::File);
        let section = object.section_by_index(symbol.section_index()?).ok()?;
        (section.kind() == SectionKind::Text && symbol.address() >= section.address())
            .then_some(())?;
        let kind = match symbol.kind() {
            object::SymbolKind::Text => SymbolKind::Function,
            object::SymbolKind::Section | object::SymbolKind::File => return None,
            _ => SymbolKind::Label,
        };
        let start = ModuleAddress(symbol.address());
        let limit = ModuleAddress(section.address().saturating_add(section.size()));
        Some(Symbol { start, limit, kind, unit, ..named(&symbol)? })
    };
    object.symbols().take_while(binary.names_fit()).filter_map(code_symbol).collect()
}

//! Everything that is known about one module's code.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use arcprof_profile::{Caveat, Module, ModuleAddress, SymbolQuality};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::demangle::is_legacy_rust;
use crate::dwarf::DebugInfo;
use crate::go::GoTable;
use crate::identity::VDSO;
use crate::table::{self, Symbol, SymbolKind, SymbolTable};
use crate::unwind::UnwindTable;
use crate::{Binary, DebugSearch, branches, debug_file};

/// What a command shows of the code. Debug information is read only as far as that needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wanted {
    /// The functions of the machine code, and the places of those that share a name.
    Functions,
    /// Also each function's place, the lines, and the functions that were inlined.
    #[default]
    Lines,
}

/// Symbols that were read for one part of a command, and that the next can take over.
#[derive(Clone, Default)]
pub struct Loaded(Arc<Mutex<Vec<ModuleSymbols>>>);

impl Loaded {
    /// Drops any from before, so that reading many files takes no more memory than reading one.
    pub fn keep(&self, symbols: Vec<ModuleSymbols>) {
        _ = self.0.lock().map(|mut kept| *kept = symbols);
    }

    /// The symbols that were read from that very file.
    pub fn take(&self, binary: &Binary) -> Option<ModuleSymbols> {
        let is_its = |symbols: &mut ModuleSymbols| {
            symbols.binary.as_ref().is_some_and(|own| {
                (own.describe(), own.bytes().len()) == (binary.describe(), binary.bytes().len())
            })
        };
        self.0.lock().ok()?.extract_if(.., is_its).next()
    }
}

pub struct ModuleSymbols {
    pub module: Module,
    pub binary: Option<Arc<Binary>>,
    pub table: SymbolTable,
    pub debug: Option<DebugInfo>,
    pub(crate) go: Option<GoTable>,
    /// Bounds the functions that have no symbol.
    pub(crate) unwind: Option<UnwindTable>,
    pub(crate) wanted: Wanted,
    /// For the hash of each name, whether several symbols have it.
    is_name_shared: OnceCell<FxHashMap<u64, bool>>,
}

impl ModuleSymbols {
    pub fn load(binary: Arc<Binary>, search: &DebugSearch) -> Self {
        Self::read(binary, Some(search), true)
    }

    /// Only its functions. Without a `search`, only those that the file itself names.
    pub fn without_lines(binary: Arc<Binary>, search: Option<&DebugSearch>) -> Self {
        Self::read(binary, search, false)
    }

    fn read(binary: Arc<Binary>, search: Option<&DebugSearch>, wants_lines: bool) -> Self {
        let is_complete =
            (binary.has_section(".debug_info") || !wants_lines) && binary.has_section(".symtab");
        let separate =
            search.filter(|_| !is_complete).and_then(|it| it.find(&binary)).map(Arc::new);
        let embedded = separate.is_none().then(|| debug_file::embedded(&binary).map(Arc::new));
        let separate = separate.or(embedded.flatten());
        let files = || separate.iter().chain([&binary]);
        let lines = |search| files().find_map(|file| DebugInfo::load_for(&binary, file, search));
        let debug = search.filter(|_| wants_lines).and_then(lines);
        let is_stripped = !files().any(|file| file.has_section(".symtab"));
        let go = wants_lines.then(|| GoTable::read(&binary)).flatten();
        let symbols = match (&debug, is_stripped) {
            _ if go.as_ref().is_some_and(|go| go.covers_all_code(&binary)) => SymbolQuality::Lines,
            (Some(_), _) => SymbolQuality::Lines,
            (None, false) => SymbolQuality::Functions,
            (None, true) => SymbolQuality::Exports,
        };
        let source = separate.as_ref().unwrap_or(&binary).path().display();
        let names = match symbols {
            SymbolQuality::Lines => "names and lines",
            SymbolQuality::Functions => "no debug information was found, so only names",
            _ => "it is stripped and no debug file was found, so only exported names",
        };
        if wants_lines {
            log::debug!("{}: {names} come from {source}", binary.path().display());
        }
        let unwind = UnwindTable::new(binary.clone(), search.cloned().unwrap_or_default());
        let mut listed = table::read_with(&binary, separate.as_deref());
        table::reach::limit(&mut listed, &binary, is_stripped.then_some(&unwind));
        if binary.path() == VDSO {
            listed.extend(table::vdso::bodies(&listed, &binary, &unwind));
        }
        let (table, unwind) = (SymbolTable::new(listed), Some(unwind));
        Self {
            module: Module { symbols, ..binary.describe() },
            binary: Some(binary),
            table,
            debug,
            go,
            unwind,
            wanted: Wanted::Lines,
            is_name_shared: OnceCell::new(),
        }
    }

    /// A module whose file is not at hand, with whatever symbols are known from elsewhere.
    pub fn from_symbols(module: Module, symbols: Vec<Symbol>) -> Self {
        let quality =
            if symbols.is_empty() { SymbolQuality::Missing } else { SymbolQuality::Functions };
        let module = Module { symbols: quality, ..module };
        Self {
            module,
            binary: None,
            table: SymbolTable::new(symbols),
            debug: None,
            go: None,
            unwind: None,
            wanted: Wanted::Lines,
            is_name_shared: OnceCell::new(),
        }
    }

    pub fn wanting(self, wanted: Wanted) -> Self {
        Self { wanted, ..self }
    }

    /// Parses the DWARF around `addresses`. That is most of the work of naming them, and several
    /// modules can do it at once.
    pub fn prepare(&self, addresses: impl IntoIterator<Item = ModuleAddress>) {
        if let Some(debug) = self.debug.as_ref().filter(|_| self.wanted == Wanted::Lines) {
            addresses.into_iter().for_each(|address| debug.frames(address, |_| ()));
        }
    }

    /// The debug information, if it adds something that is wanted to the function of this symbol.
    pub(crate) fn debug_for_function(&self, symbol: Option<&Symbol>) -> Option<&DebugInfo> {
        self.debug.as_ref().filter(|debug| match symbol {
            _ if self.wanted == Wanted::Lines => true,
            // The symbols of a generic function's copies do not say what they are for.
            Some(symbol) if is_legacy_rust(&symbol.name) => true,
            Some(symbol) => {
                (self.table.starting_at(symbol.start).len() > 1 || self.has_namesake(symbol))
                    && !debug.is_costly()
            }
            None => !debug.is_costly() || self.table.symbols().iter().all(Symbol::is_export),
        })
    }

    fn has_namesake(&self, symbol: &Symbol) -> bool {
        let hash = |symbol: &Symbol| FxBuildHasher.hash_one(&symbol.name);
        let is_shared = self.is_name_shared.get_or_init(|| {
            let mut is_shared = FxHashMap::default();
            is_shared.reserve(self.table.symbols().len());
            for symbol in self.table.symbols() {
                is_shared.entry(hash(symbol)).and_modify(|it| *it = true).or_insert(false);
            }
            is_shared
        });
        is_shared.get(&hash(symbol)) == Some(&true)
    }

    /// Why some of the names and lines so far were incomplete.
    pub fn warnings(&self) -> Vec<Caveat> {
        self.debug.as_ref().map(DebugInfo::warnings).unwrap_or_default()
    }

    fn entered_at(&self, address: ModuleAddress) -> Option<&Symbol> {
        self.table.find(address).filter(|symbol| symbol.start == address)
    }

    /// The function or stub that the call which returns to `after` names directly.
    pub fn called_before(&self, after: ModuleAddress) -> Option<&Symbol> {
        self.entered_at(branches::call_target(self.binary.as_ref()?, after)?)
    }

    /// The direct jumps from `function` to the entries of others, as (address, target).
    pub fn tail_calls(&self, function: &Symbol) -> Vec<(ModuleAddress, &Symbol)> {
        let jumps = self
            .binary
            .iter()
            .flat_map(|binary| branches::jumps(binary, function.start, function.size));
        let outward = jumps.filter(|(_, target)| *target != function.start);
        outward.filter_map(|(address, target)| Some((address, self.entered_at(target)?))).collect()
    }

    /// The function that a stub for `name` leads to, if this module exports it. `Some(None)` means
    /// that it does, but that an ifunc or several versions leave the address open.
    pub fn export(&self, name: &str) -> Option<Option<&Symbol>> {
        let mut exports = self.table.named(name).filter(|symbol| symbol.is_export());
        let first = exports.next()?;
        let is_certain = first.kind != SymbolKind::Indirect && exports.next().is_none();
        Some(self.entered_at(first.start).filter(|_| is_certain))
    }
}

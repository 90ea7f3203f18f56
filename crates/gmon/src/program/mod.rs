//! The program that a gmon file belongs to: its symbols, its machine code and its landmarks.

mod calls;
mod code;
mod formats;
mod instructions;
mod listing;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arcprof_profile::{Module, ModuleKind, SymbolQuality};
use arcprof_symbols::table::{Symbol, SymbolTable, read_elf};
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};

pub use calls::Call;
pub(crate) use code::shape_of;
use code::text_of;
pub use code::{Code, Facts};
pub(crate) use instructions::Instructions;

pub struct Program {
    pub symbols: ModuleSymbols,
    pub facts: Facts,
    /// The symbols in their own order, unless they are an ELF file's, which can be read again.
    pub(crate) listed: Option<Vec<Symbol>>,
}

impl Program {
    /// An ELF, PE or Mach-O file, with its separate debug file if it has one.
    pub fn open(path: &Path, search: &DebugSearch) -> Result<Self> {
        Ok(Self::of(Arc::new(Binary::open(path)?), search))
    }

    pub(crate) fn of(binary: Arc<Binary>, search: &DebugSearch) -> Self {
        let mut facts = Facts::of(&binary);
        let mut symbols = ModuleSymbols::load(binary.clone(), search);
        symbols.module.text = text_of(&binary);
        let listed = formats::symbols(&binary, search, &mut facts);
        if let Some(listed) = &listed {
            symbols.table = SymbolTable::new(listed.clone());
            if !listed.is_empty() {
                symbols.module.symbols = symbols.module.symbols.max(SymbolQuality::Functions);
            }
        }
        facts.find_landmarks(symbols.table.symbols());
        Self { symbols, facts, listed }
    }

    /// Takes the names from the output of `nm`, and all else from `binary` if that is the program
    /// listed. gprof wants an image even then, so scripts give it any.
    pub fn from_listing(path: &Path, binary: Option<Self>) -> Result<Self> {
        let read = || listing::parse(&String::from_utf8_lossy(&std::fs::read(path)?));
        let listing = read().with_context(|| format!("cannot read {}", path.display()))?;
        let binary = binary.filter(|binary| listing.describes(binary.code()));
        let mut program = binary.unwrap_or_else(|| {
            log::debug!("{} describes no binary that was named; using it alone", path.display());
            let mut program = Self::unknown(path, ModuleKind::Executable);
            program.symbols.module.text = listing.text.clone();
            program.facts.starts = listing.starts();
            program
        });
        program.facts.has_underscores = listing.has_underscores;
        program.facts.find_landmarks(&listing.symbols);
        program.symbols.table = SymbolTable::new(listing.symbols.clone());
        let quality = &mut program.symbols.module.symbols;
        *quality = SymbolQuality::Functions.max(*quality);
        Ok(Self { listed: Some(listing.symbols), ..program })
    }

    /// A module of which nothing is at hand.
    pub(crate) fn unknown(path: &Path, kind: ModuleKind) -> Self {
        let module = Module { path: path.to_owned(), kind, ..Module::default() };
        let symbols = ModuleSymbols::from_symbols(module, Vec::new());
        Self { symbols, facts: Facts::default(), listed: None }
    }

    /// The symbols that `nm` shows as code. gprof's choice among aliases goes by their order.
    pub fn symbols_in_file_order(&self) -> Vec<Symbol> {
        let binary = self.symbols.binary.as_ref().filter(|binary| binary.has_section(".symtab"));
        match (&self.listed, binary) {
            (Some(listed), _) => listed.clone(),
            (None, Some(binary)) => {
                let mut symbols = read_elf(binary);
                symbols.extend(formats::weak_labels(binary));
                symbols
            }
            (None, None) => self.symbols.table.symbols().to_vec(),
        }
    }

    pub fn is_stripped(&self) -> bool {
        self.symbols.binary.is_some() && self.symbols.module.symbols < SymbolQuality::Functions
    }

    pub fn code(&self) -> Code<'_> {
        let ModuleSymbols { module, table, binary, .. } = &self.symbols;
        Code { module, table, binary: binary.as_deref(), facts: &self.facts }
    }
}

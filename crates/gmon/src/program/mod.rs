//! The program that a gmon file belongs to: its symbols, its machine code and its landmarks.

mod calls;
mod formats;
mod instructions;
mod listing;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arcprof_profile::{Module, ModuleAddress, ModuleKind, SymbolQuality};
use arcprof_symbols::table::{Symbol, SymbolTable, read_elf};
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{Object, ObjectSection, ObjectSegment};

pub use calls::Call;
use calls::InstructionSet;
pub(crate) use instructions::Instructions;

use crate::format::Shape;

pub struct Program {
    pub symbols: ModuleSymbols,
    pub facts: Facts,
    /// The symbols in their own order, unless they are an ELF file's, which can be read again.
    pub(crate) listed: Option<Vec<Symbol>>,
}

#[derive(Default)]
pub struct Facts {
    /// Whether the platform puts `_` before every C name. The symbols here have lost it.
    pub has_underscores: bool,
    pub(crate) shape: Option<Shape>,
    /// Whether it is always loaded where it was linked.
    pub(crate) is_fixed: bool,
    /// Where start-up code begins the profiled range.
    pub(crate) starts: Vec<u64>,
    /// Where start-up code ends it.
    pub(crate) etext: Option<u64>,
    /// Where linkers would put `etext`.
    pub(crate) ends: Vec<u64>,
    instruction_set: Option<InstructionSet>,
}

/// The part of a [`Program`] that threads can share.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub module: &'a Module,
    pub table: &'a SymbolTable,
    pub(crate) binary: Option<&'a Binary>,
    pub(crate) facts: &'a Facts,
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

pub(crate) fn shape_of(binary: &Binary) -> Shape {
    binary.with_object(|object| Shape {
        is_64: object.is_64(),
        is_big_endian: !object.is_little_endian(),
    })
}

/// A separate debug file says where the code lies, but has none of its bytes.
fn lacks_code(binary: &Binary) -> bool {
    binary.has_section(".symtab")
        && !binary.has_section(".text")
        && binary.with_object(|object| object.section_by_name(".text").is_some())
}

fn text_of(binary: &Binary) -> Range<ModuleAddress> {
    if !lacks_code(binary) {
        return binary.text();
    }
    let span = binary.with_object(|object| {
        let code = object.segments().filter(|segment| segment.permissions().executable());
        let ranges =
            code.map(|segment| segment.address()..segment.address().saturating_add(segment.size()));
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    });
    ModuleAddress(span.start)..ModuleAddress(span.end)
}

impl Facts {
    fn of(binary: &Binary) -> Self {
        let text = text_of(binary);
        binary.with_object(|object| {
            let is_elf = object.format() == object::BinaryFormat::Elf;
            let image = object.segments().map(|segment| segment.address()).min();
            let code = object.sections().filter(|part| part.kind() == object::SectionKind::Text);
            let code_end = code.map(|part| part.address().saturating_add(part.size())).max();
            Self {
                shape: Some(shape_of(binary)),
                is_fixed: is_elf && object.kind() == object::ObjectKind::Executable,
                starts: image.into_iter().chain([text.start.0]).collect(),
                ends: code_end.into_iter().chain([text.end.0]).collect(),
                instruction_set: InstructionSet::of(object.architecture())
                    .filter(|_| !lacks_code(binary)),
                ..Self::default()
            }
        })
    }

    fn find_landmarks(&mut self, symbols: &[Symbol]) {
        for symbol in symbols {
            match symbol.name.as_str() {
                "_start" | "__start" | "start" | "eprol" | "_eprol" | "__eprol" => {
                    self.starts.push(symbol.start.0);
                }
                "etext" | "_etext" | "__etext" => self.etext = Some(symbol.start.0),
                _ => {}
            }
        }
    }
}

impl<'a> Code<'a> {
    /// Whether anything is known of the module, beyond a name.
    pub(crate) fn is_known(&self) -> bool {
        self.binary.is_some() || !self.table.symbols().is_empty()
    }

    pub(crate) fn holds(&self, address: u64) -> bool {
        self.module.text.contains(&ModuleAddress(address))
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<&'a Symbol> {
        self.table.find(ModuleAddress(address))
    }

    /// The function that a call to `target` enters. PowerPC64's local calls skip 8 bytes of it.
    pub fn entered_by(&self, target: u64) -> Option<&'a Symbol> {
        let skipped =
            if matches!(self.facts.instruction_set, Some(InstructionSet::PowerPc)) { 8 } else { 0 };
        self.function_at(target)
            .filter(|function| [0, skipped].contains(&target.wrapping_sub(function.start.0)))
    }

    /// On ARM, the lowest bit of a return address says whether the code is Thumb.
    pub(crate) fn without_mode_bit(&self, address: u64) -> u64 {
        address & !u64::from(matches!(self.facts.instruction_set, Some(InstructionSet::Arm)))
    }

    /// Whether [`Self::call_returning_to`] can tell anything.
    pub fn can_read_calls(&self) -> bool {
        self.facts.instruction_set.is_some()
    }

    /// The call, if the bytes before `address` read as one. They are not known to start an
    /// instruction, so it takes a target that is a function's entry to be sure.
    pub fn call_returning_to(&self, address: u64) -> Option<Call> {
        let binary = self.binary?;
        let start = address.saturating_sub(calls::LONGEST).max(self.module.text.start.0);
        let before = binary.bytes_at(ModuleAddress(start), address.checked_sub(start)?)?;
        self.facts.instruction_set?.call_ending(before, address, self.facts.shape?)
    }
}

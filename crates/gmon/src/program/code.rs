//! What is known of a program's code, wherever its symbols came from.

use std::ops::Range;

use arcprof_profile::{Module, ModuleAddress};
use arcprof_symbols::Binary;
use arcprof_symbols::table::{Symbol, SymbolTable};
use object::{Object, ObjectSection, ObjectSegment};

use super::calls::{self, Call, InstructionSet};
use crate::format::Shape;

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
    pub(super) instruction_set: Option<InstructionSet>,
}

/// The part of a program that threads can share.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub module: &'a Module,
    pub table: &'a SymbolTable,
    pub(crate) binary: Option<&'a Binary>,
    pub(crate) facts: &'a Facts,
}

pub(crate) fn shape_of(binary: &Binary) -> Shape {
    binary.with_object(|object| Shape {
        is_64: object.is_64(),
        is_big_endian: !object.is_little_endian(),
    })
}

/// A separate debug file says where the code lies, but has none of its bytes.
pub(super) fn lacks_code(binary: &Binary) -> bool {
    binary.has_section(".symtab")
        && !binary.has_section(".text")
        && binary.with_object(|object| object.section_by_name(".text").is_some())
}

pub(super) fn text_of(binary: &Binary) -> Range<ModuleAddress> {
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
    pub(super) fn of(binary: &Binary) -> Self {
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

    pub(super) fn find_landmarks(&mut self, symbols: &[Symbol]) {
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

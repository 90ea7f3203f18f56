//! A module's DWARF: the lines and inlined functions at an address, and its units.
//!
//! Nothing is decompressed until the first question, and only the units that are asked about are
//! parsed. That keeps the C library's and the kernel's debug files cheap.

mod declaration;
mod lines;
mod scopes;
mod sections;
mod spans;
mod store;
mod type_units;
mod units;

use std::cell::OnceCell;
use std::sync::Arc;

use arcprof_profile::{Caveat, ModuleAddress};
use gimli::AttributeValue;

pub use declaration::{Declaration, MOST_LINKS};
pub use lines::{FileLine, LineRow, file_path, stretches};
pub use store::Reader;
pub use units::Units;

use crate::{Binary, DebugSearch};
use store::{Detail, Store};
use units::Index;

#[derive(Default)]
struct Indexes<'data> {
    for_lines: OnceCell<Index<'data>>,
    for_variables: OnceCell<Index<'data>>,
}

self_cell::self_cell!(
    struct Parsed {
        owner: Store,
        #[not_covariant]
        dependent: Indexes,
    }
);

pub struct DebugInfo(Parsed);

/// One function at an address, and the line that it has reached.
pub struct SourceFrame<'a> {
    pub file: Option<&'a str>,
    pub line: u32,
    pub is_inlined: bool,
    /// The same for all the addresses of one function, or of one inlined copy.
    pub key: Option<(usize, usize)>,
    /// Reads the function's name and declaration, which is worth caching by `key`.
    pub declaration: &'a dyn Fn() -> Declaration,
}

impl DebugInfo {
    /// The DWARF of `module` that is in `file`, if it has any.
    pub(crate) fn load_for(
        module: &Arc<Binary>,
        file: &Arc<Binary>,
        search: &DebugSearch,
    ) -> Option<Self> {
        file.has_section(".debug_info").then(|| {
            let store = Store::new(module.clone(), file.clone(), search.clone());
            Self(Parsed::new(store, |_| Indexes::default()))
        })
    }

    /// Lends out the complete DWARF, location lists included.
    pub fn with_units<T>(&self, read: impl for<'a, 'data> FnOnce(Units<'a, 'data>) -> T) -> T {
        self.0.with_dependent(|store, indexes| {
            let index = indexes.for_variables.get_or_init(|| Index::new(store, Detail::Variables));
            read(Units { store, index })
        })
    }

    fn with_lines<T>(&self, read: impl for<'a, 'data> FnOnce(Units<'a, 'data>) -> T) -> T {
        self.0.with_dependent(|store, indexes| {
            let for_lines = || indexes.for_lines.get_or_init(|| Index::new(store, Detail::Lines));
            read(Units { store, index: indexes.for_variables.get().unwrap_or_else(for_lines) })
        })
    }

    /// Visits the frames at `address`, innermost first. Damaged DWARF yields fewer or none.
    pub fn frames(
        &self,
        ModuleAddress(address): ModuleAddress,
        mut visit: impl FnMut(SourceFrame),
    ) {
        self.with_lines(|units| {
            let (number, parsed, mut place, function) =
                units.holding(address).find_map(|(number, parsed)| {
                    let place = units.lines(parsed).at(address);
                    let function = units.function_at(parsed, address);
                    (place.is_some() || function.is_some())
                        .then_some((number, parsed, place, function))
                })?;
            let unit = units.unit_ref(parsed);
            let inlined = function.map(|it| it.inlined_at(unit, address)).unwrap_or_default();
            let inlined = inlined.iter().rev().map(|call| (Some(call.entry), Some(call.site)));
            for (entry, site) in inlined.chain([(function.map(|it| it.entry), None)]) {
                visit(SourceFrame {
                    file: place.and_then(|place| units.lines(parsed).path(unit, place.file)),
                    line: place.map_or(0, |place| place.line),
                    is_inlined: site.is_some(),
                    key: entry.map(|entry| (number, entry.0)),
                    declaration: &|| {
                        entry.map(|it| Declaration::read(units, unit, it)).unwrap_or_default()
                    },
                });
                place = site;
            }
            Some(())
        });
    }

    /// That of the function whose machine code holds `address`. The line table is not read.
    pub(crate) fn declaration(&self, ModuleAddress(address): ModuleAddress) -> Option<Declaration> {
        self.with_lines(|units| {
            let (_, parsed) = units.holding(address).next()?;
            let function = units.function_at(parsed, address)?;
            Some(Declaration::read(units, units.unit_ref(parsed), function.entry))
        })
    }

    /// Whether even the first question takes a good part of a second, in every run.
    pub(crate) fn is_costly(&self) -> bool {
        sections::is_costly(&self.0.borrow_owner().main, ".debug_info")
    }

    /// The names of the functions that the source file of the code at `address` defines.
    pub(crate) fn defined_near(&self, address: ModuleAddress) -> Option<Vec<String>> {
        self.with_lines(|units| {
            let (_, parsed) = units.holding(address.0).next()?;
            let unit = units.unit_ref(parsed);
            let language =
                unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_language);
            // An assembler describes every alias as a function.
            let is_assembly =
                language == Some(AttributeValue::Language(gimli::DW_LANG_Mips_Assembler));
            let entries = units.scopes(parsed).defined().filter(|_| !is_assembly);
            let name = |entry| Declaration::read(units, unit, entry).name;
            Some(entries.filter_map(name).collect())
        })
    }

    /// The MD5 sum of the source file at `path`, if the unit at `address` has one, as Clang's do.
    pub fn source_checksum(&self, address: ModuleAddress, path: &str) -> Option<[u8; 16]> {
        self.with_lines(|units| {
            let unit = units.at(address)?;
            let header = unit.line_program.as_ref()?.header();
            let mut indices = 0..header.file_names().len() as u64;
            let index = indices.find(|&index| file_path(unit, index).as_deref() == Some(path))?;
            Some(*header.file(index)?.md5()).filter(|sum| header.file_has_md5() && *sum != [0; 16])
        })
    }

    /// Why some of the answers so far were incomplete.
    pub fn warnings(&self) -> Vec<Caveat> {
        self.0.borrow_owner().warnings.borrow().clone()
    }
}

//! Names for the data that instructions refer to.

use arcprof_profile::ModuleAddress;
use object::{Object, ObjectSection, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::slots::{SlotTarget, slot_targets};
use super::{lookup::SymbolTable, symbol::Symbol};
use crate::Binary;
use crate::relocatable::IMPORT_SIZE;

pub struct DataNames {
    variables: SymbolTable,
    /// By address, what each slot of the GOT points to.
    slots: FxHashMap<u64, SlotTarget>,
}

impl DataNames {
    pub fn read(binary: &Binary) -> Self {
        let is_module = binary.is_kernel_module();
        let (variables, tables) = binary.with_object(|object| {
            let symbols =
                object.symbols().chain(object.dynamic_symbols()).take_while(binary.names_fit());
            // What a kernel module takes from elsewhere has been given places of its own.
            let is_import = |it: &object::Symbol| it.is_undefined() && is_module;
            let variables = symbols.filter(|it| {
                (it.kind() == object::SymbolKind::Data && it.is_definition()) || is_import(it)
            });
            let variables = variables.filter_map(|symbol| {
                let name = symbol.name().ok()?.split('@').next()?.to_owned();
                let (start, size) = (ModuleAddress(symbol.address()), symbol.size());
                let size = if is_import(&symbol) { IMPORT_SIZE } else { size };
                Some(Symbol { name, start, size, ..Symbol::default() })
            });
            let tables = [".got", ".got.plt"].map(|name| {
                let section = object.section_by_name(name);
                section.map_or(0..0, |it| it.address()..it.address().saturating_add(it.size()))
            });
            (SymbolTable::new(variables.collect()), tables)
        });
        let slots = slot_targets(binary, |slot| tables.iter().any(|table| table.contains(&slot)));
        Self { variables, slots }
    }

    pub fn variable(&self, address: ModuleAddress) -> Option<&Symbol> {
        self.variables.find(address)
    }

    /// The mangled name of what the GOT slot at `address` points to.
    pub fn slot<'a>(&'a self, address: ModuleAddress, code: &'a SymbolTable) -> Option<&'a str> {
        match self.slots.get(&address.0)? {
            SlotTarget::Named(name) => Some(name),
            &SlotTarget::Local(target) => {
                let symbol =
                    code.find(ModuleAddress(target)).or(self.variable(ModuleAddress(target)))?;
                (symbol.start.0 == target).then_some(&symbol.name)
            }
        }
    }
}

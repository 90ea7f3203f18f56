//! Finds the copies of functions in a unit, and their names.

use std::cell::OnceCell;
use std::rc::Rc;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::demangle;
use gimli::{DW_AT_entry_pc, DW_AT_low_pc, DW_AT_ranges};
use rustc_hash::FxHashMap;

use super::die::{Die, has_attribute};
use super::functions::{Function, Instance, UnitCode};
use super::{Dwarf, cached};

impl<'a, 'd> Dwarf<'a, 'd> {
    pub fn code(&self, root: Die<'a, 'd>) -> Rc<UnitCode<'a, 'd>> {
        let root = root.unit_root();
        cached(&self.code, root.key(), || {
            Rc::new(UnitCode { root, instances: self.instances(root), rows: OnceCell::new() })
        })
    }

    /// The out-of-line function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<Instance<'a, 'd>> {
        let code = self.code(Die::root(self.units, self.units.at(ModuleAddress(address))?));
        code.instances_at(address).next().cloned()
    }

    fn instances(&self, root: Die<'a, 'd>) -> Vec<Instance<'a, 'd>> {
        let mut found: Vec<Instance> = Vec::new();
        // The depth of each function around the walk, and its index if its code exists.
        let mut around: Vec<(isize, Option<usize>)> = Vec::new();
        root.walk(|die, abbreviation, depth| {
            let is_inlined = match abbreviation.tag() {
                gimli::DW_TAG_subprogram => false,
                gimli::DW_TAG_inlined_subroutine => true,
                _ => return,
            };
            around.truncate(around.partition_point(|(outer, _)| *outer < depth));
            let parent = around.iter().rev().find_map(|(_, index)| Some(&found[(*index)?]));
            let has_code =
                has_attribute(abbreviation, &[DW_AT_low_pc, DW_AT_ranges, DW_AT_entry_pc]);
            let entry = has_code.then(|| die.entry_address()).flatten();
            let instance = entry.filter(|&entry| self.module.is_code(entry)).and_then(|entry| {
                let function = self.function(die);
                if !is_inlined {
                    return Some(Instance { function, die, entry, outer: die, outer_entry: entry });
                }
                let parent = parent.filter(|parent| !continues(die, &function, parent))?;
                Some(Instance { function, die, entry, ..*parent })
            });
            around.push((depth, instance.as_ref().map(|_| found.len())));
            found.extend(instance);
        });
        found
    }

    fn function(&self, copy: Die<'a, 'd>) -> Rc<Function<'a, 'd>> {
        let origin = copy.origin();
        cached(&self.functions, origin.key(), || {
            let mangled = origin.linkage_name();
            let readable =
                mangled.as_deref().map(demangle).filter(|name| Some(&**name) != mangled.as_deref());
            let name = readable.map_or_else(|| self.qualified_name(origin), Into::into);
            Rc::new(Function { origin, name, mangled })
        })
    }

    /// Its name within its namespaces and classes.
    pub fn qualified_name(&self, die: Die<'a, 'd>) -> String {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C89, DW_LANG_C99};
        let name = die.name().unwrap_or_default();
        if matches!(die.language(), Some(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11)) {
            return name;
        }
        let declaration = die.lineage().last().unwrap_or(die);
        let root = declaration.unit_root();
        let scopes = cached(&self.scopes, root.key(), || Rc::new(scopes(root)));
        scopes.get(&declaration.offset.0).map_or(name.clone(), |scope| format!("{scope}{name}"))
    }
}

/// GCC splits a function in two and may inline the second part back, as if it called itself from
/// its own declaration. That is no new call.
fn continues(die: Die, function: &Function, parent: &Instance) -> bool {
    let (origin, place) = (function.origin, |name| die.own(name).and_then(|it| it.udata_value()));
    origin.key() == parent.function.origin.key()
        && place(gimli::DW_AT_call_line).is_none_or(|line| line == origin.declared_line())
        && place(gimli::DW_AT_call_column) == origin.number(gimli::DW_AT_decl_column)
}

/// The prefix, such as `ns::Class::`, of each function, variable and type that has one, by offset.
fn scopes(root: Die) -> FxHashMap<usize, Rc<str>> {
    let (mut prefixes, mut around) = (FxHashMap::default(), Vec::<(isize, Rc<str>)>::new());
    root.walk(|die, abbreviation, depth| {
        around.truncate(around.partition_point(|(outer, _)| *outer < depth));
        let prefix = around.last().map(|(_, prefix)| prefix.clone());
        match abbreviation.tag() {
            gimli::DW_TAG_namespace
            | gimli::DW_TAG_module
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_structure_type
            | gimli::DW_TAG_union_type
            | gimli::DW_TAG_enumeration_type => {
                prefixes.extend(prefix.clone().map(|prefix| (die.offset.0, prefix)));
                let prefix =
                    die.name().map(|name| format!("{}{name}::", prefix.unwrap_or_default()));
                around.extend(prefix.map(|prefix| (depth, prefix.into())));
            }
            gimli::DW_TAG_subprogram | gimli::DW_TAG_variable | gimli::DW_TAG_member => {
                prefixes.extend(prefix.map(|prefix| (die.offset.0, prefix)));
            }
            _ => {}
        }
    });
    prefixes
}

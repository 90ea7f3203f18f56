//! What the debug information says of functions, lines, variables and types.
#![allow(non_upper_case_globals, reason = "gimli spells its constants as the standard does")]

mod candidates;
pub mod die;
pub mod frame;
pub mod functions;
mod instances;
mod location;
mod types;
pub mod variables;

use std::cell::RefCell;
use std::rc::Rc;

use arcprof_symbols::dwarf::Units;
use rustc_hash::FxHashMap;

use crate::module::Module;
use crate::value::types::Type;
use die::{Die, Key};
use functions::{Function, UnitCode};

type Cache<T> = RefCell<FxHashMap<Key, Rc<T>>>;

/// A module's units, with what has been learnt from them so far.
pub struct Dwarf<'a, 'd> {
    pub module: &'a Module,
    units: Units<'a, 'd>,
    code: Cache<UnitCode<'a, 'd>>,
    functions: Cache<Function<'a, 'd>>,
    scopes: Cache<FxHashMap<usize, Rc<str>>>,
    types: Cache<Type>,
    targets: RefCell<Vec<Die<'a, 'd>>>,
    /// Of types that some unit only declares, by tag and qualified name.
    definitions: RefCell<FxHashMap<(gimli::DwTag, String), Option<Die<'a, 'd>>>>,
}

impl<'a, 'd> Dwarf<'a, 'd> {
    pub fn new(module: &'a Module, units: Units<'a, 'd>) -> Self {
        let (code, functions, scopes, types, targets, definitions) = Default::default();
        Self { module, units, code, functions, scopes, types, targets, definitions }
    }

    pub fn roots(&self) -> impl Iterator<Item = Die<'a, 'd>> + use<'a, 'd> {
        let units = self.units;
        units.iter().map(move |unit| Die::root(units, unit))
    }
}

fn cached<T>(cache: &Cache<T>, key: Key, make: impl FnOnce() -> Rc<T>) -> Rc<T> {
    let known = cache.borrow().get(&key).cloned();
    known.unwrap_or_else(|| {
        let made = make();
        cache.borrow_mut().insert(key, made.clone());
        made
    })
}

//! Which code is counted.

mod code_file;
mod selection;

use std::ops::Range;
use std::path::Path;

use anyhow::{Error, Result, anyhow, ensure};
use arcprof_profile::names::{Fit, NoSuchFunction, Pattern, names_module};
use arcprof_symbols::table::{Symbol, SymbolKind};
use arcprof_symbols::{ModuleSymbols, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

pub use code_file::CodeFile;
pub use selection::*;

/// With nothing set, it is every module of every process.
#[derive(Clone, Default)]
pub struct Scope {
    /// Looked for in `modules`, or in every module if there are none.
    pub functions: Vec<String>,
    pub modules: Vec<String>,
    /// Link-time addresses in `modules`, or in the executable if there are none.
    pub range: Option<Range<u64>>,
}

impl Scope {
    /// As a profile keeps it.
    pub(crate) fn recorded(&self) -> arcprof_profile::Scope {
        arcprof_profile::Scope {
            functions: self.functions.iter().cloned().collect(),
            modules: self.modules.iter().cloned().collect(),
            range: self.range.as_ref().map(|range| (range.start, range.end)),
            ..Default::default()
        }
    }
}

/// Applies a scope to each file as it appears, and remembers what it has found.
pub struct Selector {
    scope: Scope,
    found_functions: FxHashMap<String, Fit>,
    found_modules: FxHashSet<String>,
    /// Functions that were named and are ifuncs, each with its module.
    pub ifuncs: Vec<(String, String)>,
}

impl Selector {
    pub fn new(scope: Scope) -> Self {
        let (found_functions, found_modules) = Default::default();
        Self { scope, found_functions, found_modules, ifuncs: Vec::new() }
    }

    pub fn is_everything(&self) -> bool {
        self.scope.functions.is_empty()
            && self.scope.modules.is_empty()
            && self.scope.range.is_none()
    }

    /// Whether it is a range with no module, which means the command's own executable.
    pub fn is_in_executable(&self) -> bool {
        self.scope.range.is_some() && self.scope.modules.is_empty()
    }

    pub fn searches(&self, path: &Path, is_executable: bool) -> bool {
        match &self.scope.modules[..] {
            [] => is_executable || !self.is_in_executable(),
            modules => modules.iter().any(|name| names_module(name, path)),
        }
    }

    pub fn select(
        &mut self,
        file: &mut CodeFile,
        is_executable: bool,
    ) -> Result<Option<Selection>> {
        let binary = file.binary.clone();
        if !self.searches(binary.path(), is_executable) {
            return Ok(None);
        }
        let named = self.scope.modules.iter().filter(|name| names_module(name, binary.path()));
        self.found_modules.extend(named.cloned());
        let symbols = file.symbols();
        let functions = self.find_functions(symbols);
        let choice = match self.scope.range.clone() {
            Some(range) => Choice::Range(range),
            None if self.scope.functions.is_empty() => Choice::Range(0..u64::MAX),
            None if functions.is_empty() => return Ok(None),
            None => Choice::Functions(functions),
        };
        let (selection, text) = (Selection::new(binary.clone(), symbols, &choice), binary.text());
        if selection.ranges.is_empty() && self.scope.range.is_none() {
            return Ok(None);
        }
        ensure!(
            !selection.ranges.is_empty(),
            "the scope is empty: it holds none of the code of {}, which lies at {:#x}-{:#x}; \
             give addresses as nm prints them, and name their file with --module",
            binary.path().display(),
            text.start.0,
            text.end.0
        );
        Ok(Some(selection))
    }

    fn find_functions(&mut self, symbols: &ModuleSymbols) -> FxHashSet<u64> {
        let mut starts = FxHashSet::default();
        if self.scope.functions.is_empty() {
            return starts;
        }
        let candidates = functions(symbols);
        for wanted in &self.scope.functions {
            let named = candidates.iter().map(|(symbol, name)| (*symbol, &**name, &*symbol.name));
            let Some((fit, found)) = Pattern::new(wanted).best(named) else { continue };
            // Once there is a `parse`, another module's `detail::parse` is not what was meant.
            if self
                .found_functions
                .get(wanted)
                .is_some_and(|&best| fit > Fit::Undecorated.max(best))
            {
                continue;
            }
            self.found_functions.entry(wanted.clone()).or_insert(fit);
            for symbol in found {
                starts.insert(symbol.start.0);
                if symbol.kind == SymbolKind::Indirect {
                    self.ifuncs.push((wanted.clone(), symbols.module.name().into()));
                }
            }
        }
        starts
    }

    /// The names that no file has answered to so far, modules first.
    pub fn missing(&self) -> impl Iterator<Item = &String> {
        let modules = self.scope.modules.iter().filter(|name| !self.found_modules.contains(*name));
        modules.chain(
            self.scope.functions.iter().filter(|name| !self.found_functions.contains_key(*name)),
        )
    }

    /// For each name that has not been found so far, a sentence that says so.
    pub fn suspicions(&self, files: &mut [CodeFile]) -> impl Iterator<Item = String> {
        self.missing().map(|wanted| {
            format!(
                "so far, {}\nThe command goes on, since a library or program that it loads later may have `{wanted}`.",
                self.absence(wanted, files)
            )
        })
    }

    /// Explains the first name that was never found.
    pub fn complaint(&self, files: &mut [CodeFile]) -> Option<Error> {
        let wanted = self.missing().next()?;
        let hint = match self.scope.functions.contains(wanted) {
            true => {
                "\nA function needs a symbol, and one that is always inlined has none. \
                     For stripped code use --module or --range."
            }
            false => "",
        };
        Some(anyhow!("{}{hint}", self.absence(wanted, files)))
    }

    /// What `files` have in the place of a name that is missing.
    fn absence(&self, wanted: &String, files: &mut [CodeFile]) -> String {
        if self.scope.modules.contains(wanted) && !self.found_modules.contains(wanted) {
            let names = files.iter().map(|file| file.binary.describe().name().into_owned());
            let names = names.collect::<Vec<_>>().join(", ");
            return format!(
                "no module named `{wanted}` has been loaded; the command has used: {names}"
            );
        }
        let searched = files.iter_mut().filter(|file| self.searches(file.binary.path(), false));
        let candidates: Vec<_> = searched.flat_map(|file| functions(file.symbols())).collect();
        NoSuchFunction::new(wanted, candidates.iter().map(|(_, name)| &**name)).to_string()
    }
}

/// The names of functions, aliases included, each with its readable form.
fn functions(symbols: &ModuleSymbols) -> Vec<(&Symbol, String)> {
    let table = &symbols.table;
    let starts_function = |symbol: &&Symbol| {
        table.find(symbol.start).is_some_and(|owner| owner.start == symbol.start)
    };
    let found = table.symbols().iter().filter(starts_function);
    found.map(|symbol| (symbol, demangle(&symbol.name).into_owned())).collect()
}

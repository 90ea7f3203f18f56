//! The copies of the functions that a name means.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, bail};
use arcprof_profile::names::{self, Fit, Pattern, file_matcher};
use arcprof_symbols::demangle;
use arcprof_symbols::table::{Symbol, SymbolKind};
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

use super::prologue;
use crate::btf::BtfTypes;
use crate::code;
use crate::dwarf::Dwarf;
use crate::dwarf::frame::Frame;
use crate::dwarf::functions::Instance;
use crate::markers::Marker;
use crate::module::Module;
use crate::value::types::Targets;

#[derive(Clone, Copy)]
pub struct Finder<'f, 'a, 'd> {
    pub module: &'f Module,
    pub dwarf: Option<&'f Dwarf<'a, 'd>>,
    pub btf: Option<&'f BtfTypes<'a>>,
}

#[derive(Clone)]
pub struct Point<'a, 'd> {
    pub function: String,
    pub address: u64,
    /// Where this copy of the function is entered.
    pub entry: u64,
    /// `None` where there is only a symbol.
    pub instance: Option<Instance<'a, 'd>>,
    pub source: Option<(String, u64)>,
    pub marker: Option<Rc<Marker>>,
}

impl<'a, 'd> Point<'a, 'd> {
    pub fn is_inlined(&self) -> bool {
        self.instance.as_ref().is_some_and(Instance::is_inlined)
    }

    pub fn frame<'f>(&self, finder: Finder<'f, 'a, 'd>) -> Option<Frame<'f, 'a, 'd>> {
        let instance = self.instance.as_ref()?;
        // Nothing changes between a function's first address and the first that is described.
        let described = finder.module.local_entry(instance.outer_entry);
        let is_before =
            self.address < described && finder.module.call_entry(self.address) == self.entry;
        Some(Frame::new(finder.dwarf?, instance, if is_before { described } else { self.address }))
    }

    /// Whichever has given the types of its variables.
    pub fn types<'f>(&self, finder: Finder<'f, 'a, 'd>) -> Option<&'f dyn Targets> {
        match self.instance {
            Some(_) => finder.dwarf.map(|it| it as _),
            None => finder.btf.map(|it| it as _),
        }
    }
}

impl<'a, 'd> Finder<'_, 'a, 'd> {
    /// Every copy of the functions that `name` means, at its entry.
    pub fn copies(self, name: &str, file: Option<&str>) -> Result<Vec<Point<'a, 'd>>> {
        let pattern = Pattern::new(name);
        // A function's clones and overloads are probed with it.
        let fit = |readable: &str, mangled: Option<&str>| {
            Some(pattern.fit(readable, mangled.unwrap_or_default())?.max(Fit::Undecorated))
        };
        let mut found: Vec<(Fit, Point)> = Vec::new();
        let mut ifunc = None;
        // The kernel's many symbols spell their names out, so most need no closer look.
        let word =
            pattern.identifier().filter(|_| self.module.kernel.is_some()).map(memmem::Finder::new);
        let may_fit =
            |it: &&Symbol| word.as_ref().is_none_or(|word| word.find(it.name.as_bytes()).is_some());
        for symbol in self.module.functions().filter(may_fit) {
            let readable = demangle(&symbol.name);
            let Some(fit) = fit(&readable, Some(&symbol.name)) else { continue };
            match symbol.kind {
                SymbolKind::Label if fit == Fit::Glob => {}
                SymbolKind::Indirect => {
                    ifunc = Some(symbol);
                    let chosen = code::implementations(self.module, symbol).into_iter();
                    found.extend(chosen.map(|address| (fit, self.at_symbol(address, None))));
                }
                _ => found.push((fit, self.at_symbol(symbol.start.0, Some(&readable)))),
            }
        }
        if let Some(dwarf) = self.dwarf {
            // GCC gives a static C++ function no signature, except in its symbol.
            let by_signature = found.iter().filter(|_| name.contains('(') && !name.contains(")."));
            let mut fits: FxHashMap<_, _> = by_signature
                .filter_map(|(fit, it)| {
                    Some((it.instance.as_ref()?.function.origin.key(), Some(*fit)))
                })
                .collect();
            for root in dwarf.roots_naming(pattern.identifier()) {
                for instance in &dwarf.code(root).instances {
                    let function = &instance.function;
                    let fit = fits
                        .entry(function.origin.key())
                        .or_insert_with(|| fit(&function.name, function.mangled.as_deref()));
                    found.extend(fit.map(|fit| (fit, self.at_instance(instance))));
                }
            }
        }
        if let Some(symbol) = ifunc.filter(|_| found.is_empty() && !pattern.is_glob()) {
            bail!(
                "`{}` is an ifunc whose implementations cannot be found; probe one by its own name",
                symbol.name
            );
        }
        if let Some(is_it) = file.map(file_matcher) {
            found.retain(|(_, point)| point.source.as_ref().is_some_and(|(file, _)| is_it(file)));
        }
        let best = found.iter().map(|(fit, _)| *fit).min();
        Ok(distinct(
            found.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, point)| point),
        ))
    }

    fn at_symbol(self, start: u64, name: Option<&str>) -> Point<'a, 'd> {
        let address = self.module.call_entry(start);
        // Its debug information may begin only after a patchable entry.
        let last = self.module.symbol_at(start).map(|symbol| symbol.end().0.saturating_sub(1));
        let instances =
            [start].into_iter().chain(last).filter_map(|at| self.dwarf?.function_at(at));
        let instance = { instances }.find(|it| self.module.call_entry(it.entry) == address);
        let described = instance.map(|instance| self.at_instance(&instance));
        let function = match name {
            Some(name) => names::without_suffix(name).to_owned(),
            None => self.module.label(start).trim_end_matches("+0x0").to_owned(),
        };
        let bare = Point {
            function: function.clone(),
            address,
            entry: address,
            instance: None,
            source: None,
            marker: None,
        };
        Point { function, ..described.unwrap_or(bare) }
    }

    pub fn at_instance(self, instance: &Instance<'a, 'd>) -> Point<'a, 'd> {
        let (described, origin) =
            (self.module.local_entry(instance.entry), instance.function.origin);
        let address =
            if instance.is_inlined() { described } else { self.module.call_entry(instance.entry) };
        // Go does not tell where a function is declared.
        let first_row = || Some(self.dwarf?.code(instance.die).row_at(described)?.line);
        let line =
            Some(origin.declared_line()).filter(|&line| line > 0).or_else(first_row).unwrap_or(0);
        Point {
            function: instance.function.name.clone(),
            address,
            entry: address,
            instance: Some(instance.clone()),
            source: origin.declared_file().map(|file| (file, line)),
            marker: None,
        }
    }

    pub fn past_prologue(self, point: Point<'a, 'd>) -> Point<'a, 'd> {
        let instance =
            point.instance.as_ref().filter(|it| !it.is_inlined() && point.address == point.entry);
        let body =
            self.dwarf.zip(instance).and_then(|(dwarf, instance)| prologue::end(dwarf, instance));
        let checked =
            code::after_stack_check(self.module, point.entry).filter(|_| !point.is_inlined());
        Point { address: checked.max(body).unwrap_or(point.address), ..point }
    }

    /// The readable names of all functions. Those that exist only inlined take long to find in a
    /// very large file, so there they are left out unless `completely`.
    pub fn names(self, completely: bool) -> BTreeSet<String> {
        let symbols = self
            .module
            .functions()
            .filter(|symbol| symbol.kind != SymbolKind::Label || symbol.size > 0);
        let mut names: BTreeSet<String> =
            symbols.map(|symbol| demangle(&symbol.name).into()).collect();
        if let Some(dwarf) = self.dwarf.filter(|_| completely || names.len() < 20_000) {
            for root in dwarf.roots() {
                let code = dwarf.code(root);
                names.extend(
                    code.instances
                        .iter()
                        .filter(|it| it.is_inlined())
                        .map(|it| it.function.name.clone()),
                );
            }
        }
        names.remove("");
        names
    }
}

/// Aliases, and units that describe the same linked copy, give one point. Two inlined calls that
/// begin at one address stay two.
pub fn distinct<'a, 'd>(points: impl Iterator<Item = Point<'a, 'd>>) -> Vec<Point<'a, 'd>> {
    let (mut describers, mut seen) = (FxHashMap::default(), FxHashSet::default());
    let is_new = |point: &Point| match point.instance.as_ref().filter(|it| it.is_inlined()) {
        Some(it) => *describers.entry(it.outer_entry).or_insert(it.outer.key()) == it.outer.key(),
        None => seen.insert(point.address),
    };
    let mut points: Vec<_> = points.filter(is_new).collect();
    points.sort_by_key(|point| point.address);
    points
}

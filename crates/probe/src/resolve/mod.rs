//! From a specification to the addresses that it means, and how to read its arguments at each.

mod arguments;
mod lines;
mod object;
pub mod points;
mod positions;
mod prologue;
mod prototype;
mod spills;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use arcprof_profile::names::NoSuchFunction;
use arcprof_profile::text::BUILD_WITH_LINES;
use arcprof_profile::text::file_name;
use arcprof_symbols::demangle;

pub use self::object::Capture;
use crate::btf::{Btf, BtfTypes};
use crate::dwarf::Dwarf;
use crate::markers;
use crate::module::Module;
use crate::spec::{Position, Spec};
use crate::value::abi;
use crate::value::expr::Expr;
use crate::value::shape::Shape;
use arguments::Scope;
use points::{Finder, Point};

/// One address to be probed.
pub struct Site {
    pub function: String,
    /// The name that the specification gives it.
    pub event: Option<String>,
    /// The function, line or marker that it is one of the sites of.
    pub place: String,
    /// The symbol that holds it, and the offset in that.
    pub label: String,
    pub address: u64,
    pub is_inlined: bool,
    /// The file and line, if known.
    pub source: Option<(String, u64)>,
    /// For `%return`; `address` is then where the call is seen to begin.
    pub returning: Option<Returning>,
    pub arguments: Vec<Capture>,
    /// Of a marker that the program passes only while this word is not 0.
    pub semaphore: Option<u64>,
}

impl Site {
    /// Those of the values that are read where its call begins, or else where that returns.
    pub fn shapes(&self, at_return: bool) -> impl Iterator<Item = &Shape> {
        let read =
            self.arguments.iter().filter(move |it| it.at_return == at_return && !it.is_unset);
        read.map(|argument| &argument.shape)
    }

    /// Its label, with its function where that does not tell it.
    pub fn title(&self) -> String {
        let event = self.event.as_ref().map(|event| format!("{event}=")).unwrap_or_default();
        let is_told = self
            .label
            .strip_prefix(&self.function)
            .is_some_and(|rest| rest.starts_with(['+', '%', '.', '(']));
        match is_told && !self.is_inlined {
            true => format!("{event}{}", self.label),
            false => format!("{event}{} in {}", self.function, self.label),
        }
    }
}

pub struct Returning {
    /// The function's first instruction.
    pub entry: u64,
    /// The stack pointer after the return, as computed at the site's address.
    pub frame: Expr,
    /// Computed there too.
    pub return_address: Expr,
}

#[derive(Default)]
pub struct Resolution {
    pub sites: Vec<Site>,
    pub warnings: Vec<String>,
}

impl Module {
    pub(crate) fn with_finder<T>(&self, find: impl FnOnce(Finder) -> T) -> T {
        match &self.symbols.debug {
            Some(debug) => debug.with_units(|units| {
                let (dwarf, btf) = (Dwarf::new(self, units), self.btf().map(BtfTypes::new));
                find(Finder { module: self, dwarf: Some(&dwarf), btf: btf.as_ref() })
            }),
            None => find(Finder {
                module: self,
                dwarf: None,
                btf: self.btf().map(BtfTypes::new).as_ref(),
            }),
        }
    }

    pub(crate) fn btf(&self) -> Option<&Btf> {
        self.kernel.as_ref()?.btf.as_deref()
    }

    /// No sites, and no error, if the module does not have the function or file.
    pub(crate) fn resolve(&self, spec: &Spec) -> Result<Resolution> {
        let mut resolution = self.with_finder(|finder| resolve(finder, spec))?;
        resolution.warnings.extend(
            self.symbols.debug.iter().flat_map(|debug| debug.warnings()).map(|it| it.to_string()),
        );
        resolution.warnings.extend(self.btf_fault().map(Into::into));
        Ok(resolution)
    }

    pub(crate) fn btf_fault(&self) -> Option<&str> {
        self.kernel.as_ref()?.btf_fault.as_deref()
    }

    /// As `resolve`, where this is the only module.
    pub(crate) fn require(&self, spec: &Spec) -> Result<Resolution> {
        let resolution = self.resolve(spec)?;
        if resolution.sites.is_empty() {
            let reasons: String =
                resolution.warnings.iter().map(|warning| format!("\n{warning}")).collect();
            bail!("{}: {}{reasons}", self.binary.path().display(), not_found(spec, &[self]));
        }
        Ok(resolution)
    }

    /// Such as `main+0x1c`.
    pub(crate) fn label(&self, address: u64) -> String {
        match self.symbol_at(address) {
            Some(symbol) => {
                format!("{}+{:#x}", demangle(&symbol.name), address.wrapping_sub(symbol.start.0))
            }
            None => format!("{address:#x}"),
        }
    }
}

fn resolve(finder: Finder, spec: &Spec) -> Result<Resolution> {
    let mut warnings = Vec::new();
    let points = finder.points(spec, &mut warnings)?;
    let mut sites: Vec<_> = points.iter().map(|point| site(finder, spec, point)).collect();
    for argument in &spec.arguments {
        let (mut first_failure, mut was_found) = (None, points.is_empty());
        for (point, site) in points.iter().zip(&mut sites) {
            let scope = Scope { finder, point, is_return: spec.is_return() };
            let captures = scope.captures(argument, &mut warnings).inspect(|_| was_found = true);
            for capture in captures.unwrap_or_else(|error| {
                log::debug!("`{}` is unavailable at {}: {error}", argument.name, site.label);
                let unavailable = Capture::unavailable(&argument.name, &error);
                first_failure.get_or_insert(error);
                vec![unavailable]
            }) {
                if site
                    .arguments
                    .iter()
                    .all(|known| known.name != capture.name || known.type_name != capture.type_name)
                {
                    site.arguments.push(capture);
                }
            }
        }
        if let Some(failure) = first_failure.filter(|_| !was_found) {
            bail!("cannot read `{}` in {}: {failure}", argument.name, sites[0].function);
        }
    }
    distinguish(&mut sites);
    warnings.dedup();
    Ok(Resolution { sites, warnings })
}

fn site<'a, 'd>(finder: Finder<'_, 'a, 'd>, spec: &Spec, point: &Point<'a, 'd>) -> Site {
    let module = finder.module;
    let (label, function) = (module.label(point.address), &point.function);
    let is_called = spec.position == Position::Entry
        && spec.marker.is_none()
        && !point.is_inlined()
        && !module.is_start(point.entry);
    Site {
        function: point.function.clone(),
        event: spec.event.clone(),
        place: match (&spec.position, &spec.function, &spec.file) {
            (Position::Lines(lines), None, Some(file)) => format!("{file}:{}", lines.start()),
            (Position::Lines(lines), ..) => format!("{function}:{}", lines.start()),
            (Position::Offset(offset), ..) => format!("{function}+{offset}"),
            _ => function.clone(),
        },
        semaphore: point.marker.as_ref().and_then(|marker| marker.semaphore),
        label: if spec.is_return() {
            format!("{}%return", label.rsplit_once('+').map_or(&*label, |it| it.0))
        } else {
            label
        },
        address: point.address,
        is_inlined: point.is_inlined(),
        source: point.source.clone(),
        returning: (spec.is_return() || (spec.times_calls && is_called)).then(|| {
            let (frame, return_address) = match point.frame(finder) {
                Some(frame) => (frame.canonical_address(), frame.return_address()),
                None => abi::frame_at_entry(module.arch),
            };
            Returning { entry: point.entry, frame, return_address }
        }),
        arguments: Vec::new(),
    }
}

/// Statics of one name are told apart by their files.
fn distinguish(sites: &mut [Site]) {
    let mut first = rustc_hash::FxHashMap::default();
    let mut shared = rustc_hash::FxHashSet::default();
    for site in sites.iter() {
        if *first.entry(&site.label).or_insert(site.address) != site.address {
            shared.insert(site.label.clone());
        }
    }
    for site in sites.iter_mut().filter(|site| shared.contains(&site.label)) {
        let file = site
            .source
            .as_ref()
            .map(|(file, _)| format!("{}:", file_name(file)))
            .unwrap_or_default();
        site.label += &format!("@{file}{:#x}", site.address);
    }
}

/// Why `spec` has no site in any of `modules`, with the nearest names.
pub fn not_found(spec: &Spec, modules: &[&Module]) -> anyhow::Error {
    if let Some(marker) = &spec.marker {
        let all = BTreeSet::from_iter(modules.iter().flat_map(|it| markers::names(it)));
        let known = if all.is_empty() { "none".into() } else { Vec::from_iter(all).join(", ") };
        return anyhow!("no marker is named `{marker}`; those that there are: {known}");
    }
    let has_lines = modules.iter().any(|module| module.symbols.debug.is_some());
    let remedy = modules.first().map_or(BUILD_WITH_LINES, |module| module.debug_remedy());
    let needs_lines = spec.file.is_some() || matches!(spec.position, Position::Lines(_));
    match (&spec.function, &spec.file) {
        _ if needs_lines && !has_lines => {
            anyhow!("`{}` needs debug information; {remedy}", spec.text)
        }
        (Some(function), Some(file)) => {
            anyhow!("no function `{function}` is defined in a file named {file}")
        }
        (None, file) => anyhow!(
            "no code was compiled from a file named {}",
            file.as_deref().unwrap_or_default()
        ),
        (Some(function), None) => {
            let is_import = |module: &&Module| {
                module.symbols.table.named(&format!("{function}@plt")).next().is_some()
            };
            if modules.iter().any(is_import) {
                return anyhow!(
                    "`{function}` is only called here, through a PLT stub; name the library that defines it with -x"
                );
            }
            let all =
                modules.iter().flat_map(|module| module.with_finder(|finder| finder.names(false)));
            let all: Vec<_> = all.collect();
            let hint = if has_lines {
                String::new()
            } else {
                format!(
                    "\nWithout debug information, inlined and stripped functions cannot be found; \
                     name its folder with --debug-dir, or {remedy}."
                )
            };
            anyhow!("{}{hint}", NoSuchFunction::new(function, all.iter().map(String::as_str)))
        }
    }
}

//! Turns pprof's mappings, functions and locations into ours.

use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use arcprof_profile::*;
use rustc_hash::FxHashMap;

use super::{Source, damaged, note, wire};

impl Source<'_> {
    /// Our location for each of the file's ids.
    pub(super) fn locations(
        &self,
        builder: &mut ProfileBuilder,
    ) -> Result<FxHashMap<u64, LocationId>> {
        let mut mappings = FxHashMap::default();
        let mut in_mapping: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for location in &self.message.locations {
            in_mapping.entry(location.mapping).or_default().push(location);
        }
        for mapping in &self.message.mappings {
            let locations = in_mapping.remove(&mapping.id).unwrap_or_default();
            let module = builder.module(self.module(mapping, &locations)?);
            mappings.entry(mapping.id).or_insert((mapping, module));
        }
        let functions: FxHashMap<_, _> =
            self.message.functions.iter().map(|it| (it.id, it)).collect();
        // Many lines lie in one function, whose name is worth copying and demangling only once.
        let (mut locations, mut known) = (FxHashMap::default(), FxHashMap::default());
        for location in &self.message.locations {
            let mapping = mappings.get(&location.mapping);
            let module = mapping.map(|&(_, module)| module);
            let address = mapping
                .map_or(ModuleAddress(location.address), |(it, _)| relative(it, location.address));
            let mut frames = Vec::new();
            for line in location.lines.iter().rev() {
                let function = functions.get(&line.function);
                let function = function
                    .with_context(|| damaged(&format!("function {} is missing", line.function)))?;
                let is_inlined = !frames.is_empty();
                let function = match known.entry((function.id, module, is_inlined)) {
                    Entry::Occupied(entry) => *entry.get(),
                    Entry::Vacant(entry) => {
                        *entry.insert(self.function(builder, function, module, is_inlined)?)
                    }
                };
                let file = builder.profile().functions[function].declared.file;
                frames.push(Frame { function, source: source_line(file, line.line) });
            }
            let id = match frames.split_first() {
                Some((&frame, inlined)) => {
                    builder.location(Location { address, frame, inlined: inlined.to_vec() })
                }
                None => unnamed(builder, module, address),
            };
            locations.insert(location.id, id);
        }
        Ok(locations)
    }

    fn module(&self, mapping: &wire::Mapping, locations: &[&wire::Location]) -> Result<Module> {
        let (path, build_id) = (self.text(mapping.path)?, self.text(mapping.build_id)?);
        let byte = |at| u8::from_str_radix(build_id.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..build_id.len()).step_by(2).map(byte).collect();
        let is_program = self.text(self.message.mappings[0].path)? == path;
        let has_functions = locations.iter().any(|location| !location.lines.is_empty());
        let text = match mapping {
            // arcprof writes link-time addresses, where it has them.
            _ if !self.notes.is_empty() => {
                relative(mapping, mapping.start)..relative(mapping, mapping.limit)
            }
            // A tool that knew no mappings makes this one up, and leaves addresses as they were.
            wire::Mapping { start: 0, offset: 0, limit: 0 | 0x7fff_ffff_ffff_ffff.., .. } => {
                Module::span_of(locations.iter().map(|location| location.address))
            }
            _ => Default::default(),
        };
        Ok(Module {
            path: if path.is_empty() { "[unknown]" } else { path }.into(),
            build_id: bytes.unwrap_or_else(|| build_id.into()),
            text,
            kind: match path {
                _ if path.starts_with("[kernel") => ModuleKind::Kernel,
                _ if is_program => ModuleKind::Executable,
                _ => ModuleKind::Library,
            },
            symbols: match (mapping.has_lines, mapping.has_functions || has_functions) {
                (true, _) => SymbolQuality::Lines,
                _ if self.has_note(note::NO_SYMBOLS, path) => SymbolQuality::Missing,
                _ if self.has_note(note::STRIPPED, path) => SymbolQuality::Exports,
                (_, true) => SymbolQuality::Functions,
                _ => SymbolQuality::Missing,
            },
            ..Module::default()
        })
    }

    fn function(
        &self,
        builder: &mut ProfileBuilder,
        function: &wire::Function,
        module: Option<ModuleId>,
        is_inlined: bool,
    ) -> Result<FunctionId> {
        let (name, mangled) = (self.text(function.name)?, self.text(function.mangled)?);
        let symbol = if mangled.is_empty() { name } else { mangled };
        // Some tools leave demangling to the reader.
        let name = if name.is_empty() || name == symbol {
            arcprof_symbols::demangle(symbol)
        } else {
            name.into()
        };
        let kind = match &*name {
            _ if is_inlined => FunctionKind::Inlined,
            Function::UNSAMPLED => FunctionKind::Unsampled,
            Function::CUT => FunctionKind::CutMarker,
            name if self.has_note(note::COUNTING, name) => FunctionKind::Counting,
            name if self.has_note(note::UNNAMED, name) => FunctionKind::Unnamed,
            _ => FunctionKind::Code,
        };
        let path = self.text(function.file)?;
        let file = (!path.is_empty()).then(|| builder.file(path));
        Ok(builder.function(Function {
            module,
            mangled: if symbol == name { String::new() } else { symbol.into() },
            name: name.into(),
            declared: source_line(file, function.line),
            kind,
            ..Function::default()
        }))
    }
}

fn source_line(file: Option<FileId>, line: u64) -> SourceLine {
    SourceLine { file, line: line.try_into().unwrap_or(0) }
}

/// The offset into the file, which is the same wherever the module was loaded.
fn relative(mapping: &wire::Mapping, address: u64) -> ModuleAddress {
    ModuleAddress(address.wrapping_sub(mapping.start).wrapping_add(mapping.offset))
}

fn unnamed(
    builder: &mut ProfileBuilder,
    module: Option<ModuleId>,
    address: ModuleAddress,
) -> LocationId {
    let module_name = module.map_or("unknown".into(), |id| builder.profile().modules[id].name());
    let name = format!("[{module_name}+{:#x}]", address.0);
    builder.bare_location(
        Function { module, name, kind: FunctionKind::Unnamed, ..Function::default() },
        address,
    )
}

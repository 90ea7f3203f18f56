//! Turns a module's addresses into the locations of one profile.

use arcprof_profile::*;
use rustc_hash::FxHashMap;

use crate::demangle::with_instance;
use crate::dwarf::Declaration;
use crate::table::Symbol;
use crate::{ModuleSymbols, demangle};

/// The hooks of `-pg` code and their helpers, in the C libraries that have them.
const COUNTING_FUNCTIONS: [&str; 9] = [
    "mcount",
    "_mcount",
    "__mcount",
    ".mcount",
    "__fentry__",
    "__mcount_internal",
    "_mcount_private",
    "_gprof_mcount",
    "__gnu_mcount_nc",
];

/// Names each address once. Use it with one builder only, since it remembers that builder's ids.
pub struct Locator {
    pub symbols: ModuleSymbols,
    module: ModuleId,
    locations: FxHashMap<ModuleAddress, LocationId>,
    functions: FxHashMap<Option<ModuleAddress>, FunctionId>,
    inlined: FxHashMap<(usize, usize), FunctionId>,
}

impl Locator {
    pub fn new(mut symbols: ModuleSymbols, builder: &mut ProfileBuilder) -> Self {
        if !symbols.warnings().is_empty() {
            symbols.module.symbols = symbols.module.symbols.min(SymbolQuality::Functions);
        }
        let module = builder.module(symbols.module.clone());
        Self {
            symbols,
            module,
            locations: Default::default(),
            functions: Default::default(),
            inlined: Default::default(),
        }
    }

    pub fn module(&self) -> ModuleId {
        self.module
    }

    pub fn locate(&mut self, builder: &mut ProfileBuilder, address: ModuleAddress) -> LocationId {
        if let Some(&known) = self.locations.get(&address) {
            return known;
        }
        let function = self.function(builder, address);
        let mut frames = Vec::new();
        self.symbols.wanted_frames(address, |frame| {
            let source =
                SourceLine { file: frame.file.map(|path| builder.file(path)), line: frame.line };
            let function = match frame.key.filter(|_| frame.is_inlined) {
                Some(key) => *self.inlined.entry(key).or_insert_with(|| {
                    let function = inlined_function(builder, self.module, (frame.declaration)());
                    builder.function(function)
                }),
                None => function,
            };
            frames.push(Frame { function, source });
        });
        self.symbols.warnings().into_iter().for_each(|warning| builder.run().warn(warning));
        let frame = frames.pop().unwrap_or(Frame { function, source: SourceLine::default() });
        frames.reverse();
        let location = builder.location(Location { address, frame, inlined: frames });
        self.locations.insert(address, location);
        location
    }

    /// The machine-code function that holds `address`.
    pub fn function(&mut self, builder: &mut ProfileBuilder, address: ModuleAddress) -> FunctionId {
        let symbol = self.symbols.table.find(address);
        let extent = match symbol {
            Some(symbol) => Some(symbol.start..symbol.end()),
            None => self.symbols.unwind.as_ref().and_then(|unwind| unwind.function_extent(address)),
        };
        let key = extent.as_ref().map(|extent| extent.start);
        if let Some(&known) = self.functions.get(&key) {
            return known;
        }
        let declaration =
            key.map(|start| self.symbols.declaration(symbol, start)).unwrap_or_default();
        let extent = extent.unwrap_or_default();
        let function = Function {
            module: Some(self.module),
            start: extent.start,
            size: extent.end.0 - extent.start.0,
            declared: declared(builder, &declaration),
            ..self.name(symbol, &declaration, key)
        };
        *self.functions.entry(key).or_insert(builder.function(function))
    }

    fn name(
        &self,
        symbol: Option<&Symbol>,
        declaration: &Declaration,
        start: Option<ModuleAddress>,
    ) -> Function {
        let (module, debug_name) = (&self.symbols.module, declaration.name.as_deref());
        let names = match symbol {
            Some(symbol) => self.symbols.names_at(symbol, debug_name),
            None => debug_name.into_iter().collect(),
        };
        let function = match (&names[..], start) {
            ([only], _) => {
                let function = named((*only).to_owned(), FunctionKind::Code);
                // Instances with the same code may have been merged, under the symbol of either.
                let source_name = declaration.source_name.as_deref();
                let is_alone =
                    symbol.is_none_or(|it| self.symbols.table.starting_at(it.start).len() == 1);
                let instance = source_name
                    .filter(|_| is_alone)
                    .and_then(|it| with_instance(&function.name, only, it));
                Function { name: instance.unwrap_or(function.name), ..function }
            }
            ([first, ..], _) => {
                let readable: Vec<_> = names.iter().map(|name| demangle(name)).collect();
                let name = readable.join(Function::FOLDED_SEPARATOR);
                Function { name, mangled: (*first).to_owned(), ..Function::default() }
            }
            ([], Some(start)) => {
                named(format!("[{}+{:#x}]", module.name(), start.0), FunctionKind::Unnamed)
            }
            ([], None) => named("[unknown]".into(), FunctionKind::Unnamed),
        };
        let is_counting = module.kind == ModuleKind::Runtime
            || (module.kind != ModuleKind::Kernel
                && COUNTING_FUNCTIONS.contains(&function.name.trim_end_matches("@plt")))
            || function.name.trim_start_matches('<').starts_with("arcprof_runtime::");
        if is_counting { Function { kind: FunctionKind::Counting, ..function } } else { function }
    }
}

fn named(mangled: String, kind: FunctionKind) -> Function {
    let name = demangle(&mangled).into_owned();
    let mangled = if name == mangled { String::new() } else { mangled };
    Function { name, mangled, kind, ..Function::default() }
}

fn declared(builder: &mut ProfileBuilder, declaration: &Declaration) -> SourceLine {
    SourceLine {
        file: declaration.file.as_ref().map(|path| builder.file(path)),
        line: declaration.line,
    }
}

fn inlined_function(
    builder: &mut ProfileBuilder,
    module: ModuleId,
    declaration: Declaration,
) -> Function {
    let declared = declared(builder, &declaration);
    let function =
        named(declaration.name.unwrap_or_else(|| "[unknown]".into()), FunctionKind::Inlined);
    // Without the mangled name, a generic function's copies are one row.
    Function { module: Some(module), declared, mangled: String::new(), ..function }
}

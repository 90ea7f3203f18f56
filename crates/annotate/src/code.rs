//! The instructions of a function, read from its binary, with their lines and named operands.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use arcprof_profile::{Function, ModuleAddress, ModuleKind};
use arcprof_report::shorten;
use arcprof_symbols::table::{DataNames, Symbol};
use arcprof_symbols::{Binary, ModuleSymbols, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::disassemble::{Decoded, Role, disassemble};
use crate::{Cost, Instruction, SourceLocation, Syntax};

/// A symbol without a size may reach very far; no compiler's function is this long.
const LARGEST_FUNCTION: u64 = 4 << 20;
/// The room for the function's own name in the targets of its branches.
const OWN_NAME_WIDTH: usize = 32;

/// An instruction before anything is counted on it.
#[derive(Clone)]
pub struct Listed {
    pub instruction: Instruction,
    pub role: Role,
}

/// The listing of a function, or why there is none.
pub type Listing = Result<Arc<[Listed]>, String>;

pub struct ModuleCode {
    pub binary: Arc<Binary>,
    pub symbols: ModuleSymbols,
    kind: ModuleKind,
    data: OnceCell<DataNames>,
    listings: FxHashMap<ModuleAddress, Listing>,
}

impl ModuleCode {
    pub fn new(binary: Arc<Binary>, symbols: ModuleSymbols, kind: ModuleKind) -> Self {
        Self { binary, symbols, kind, data: OnceCell::new(), listings: FxHashMap::default() }
    }

    pub fn listing(&mut self, function: &Function, syntax: Syntax) -> Listing {
        if let Some(known) = self.listings.get(&function.start) {
            return known.clone();
        }
        let listing = self.list(function, syntax);
        self.listings.insert(function.start, listing.clone());
        listing
    }

    /// Where the function starts in the file. The running kernel was moved by a multiple of 64 KB.
    pub fn start_of(&self, function: &Function) -> Option<ModuleAddress> {
        if self.kind != ModuleKind::Kernel {
            return Some(function.start);
        }
        let name = if function.mangled.is_empty() { &function.name } else { &function.mangled };
        let mut starts =
            self.symbols.table.named(name).filter(|it| it.size <= function.size).map(|it| it.start);
        starts.find(|start| start.0.wrapping_sub(function.start.0) & 0xffff == 0)
    }

    fn list(&self, function: &Function, syntax: Syntax) -> Listing {
        let path = self.binary.path().display();
        if function.size == 0 {
            return Err("nothing says where this code starts and ends".into());
        }
        let start = self
            .start_of(function)
            .ok_or_else(|| format!("{path} is not the kernel that ran, or lacks this function"))?;
        let mut decoded = Vec::new();
        for range in self.ranges(start, function.size) {
            let size = range.end.0 - range.start.0;
            if size > LARGEST_FUNCTION {
                return Err(format!("the function is larger than {} MB", LARGEST_FUNCTION >> 20));
            }
            let code = self.binary.bytes_at(range.start, size);
            let code = code.ok_or_else(|| format!("{path} has no code at {:#x}", range.start.0))?;
            let mut part =
                disassemble(&self.binary, code, range.start.0, syntax).ok_or_else(|| {
                    format!("arcprof cannot disassemble {:?} code", self.binary.architecture())
                })?;
            // Only padding that nothing falls into is left out.
            let body =
                part.iter().rposition(|it| it.role != Role::Padding).map_or(0, |last| last + 1);
            part.iter_mut()
                .take(body)
                .filter(|it| it.role == Role::Padding)
                .for_each(|it| it.role = Role::Other);
            decoded.push((range.start, part));
        }
        let targets: FxHashSet<u64> =
            decoded.iter().flat_map(|(_, part)| part).filter_map(|it| it.target).collect();
        let mut lines =
            LineReader { symbols: &self.symbols, names: Default::default(), last: Arc::default() };
        let mut listed = Vec::new();
        for (part_start, part) in decoded {
            let symbol =
                self.symbols.table.starting_at(part_start).first().filter(|_| part_start != start);
            let part_name: Option<Arc<str>> = symbol.map(|symbol| demangle(&symbol.name).into());
            listed.extend(part.into_iter().map(|decoded| {
                let offset = decoded.address.wrapping_sub(start.0) as i64;
                let instruction = Instruction {
                    address: ModuleAddress(function.start.0.wrapping_add_signed(offset)),
                    offset,
                    size: decoded.size,
                    text: Some(self.text(&decoded, function, start)),
                    part: part_name.clone(),
                    is_target: targets.contains(&decoded.address),
                    places: lines.at(ModuleAddress(decoded.address)),
                    cost: Cost::default(),
                };
                Listed { instruction, role: decoded.role }
            }));
        }
        Ok(listed.into())
    }

    /// The main body first, then any `.cold` part.
    fn ranges(&self, start: ModuleAddress, size: u64) -> Vec<Range<ModuleAddress>> {
        let mut ranges: Vec<Range<ModuleAddress>> = Vec::new();
        for range in self.symbols.table.ranges_of(start) {
            // The table also cuts a function at each label inside it.
            let is_label = |at| self.symbols.table.starting_at(at).iter().all(|it| it.size == 0);
            match ranges.last_mut() {
                Some(last) if last.end == range.start && is_label(range.start) => {
                    last.end = range.end
                }
                _ => ranges.push(range),
            }
        }
        if ranges.is_empty() {
            ranges.push(start..ModuleAddress(start.0.saturating_add(size)));
        }
        ranges.sort_by_key(|range| range.start.0.wrapping_sub(start.0));
        ranges
    }

    fn text(&self, decoded: &Decoded, function: &Function, start: ModuleAddress) -> String {
        let text = &decoded.text;
        if let Some(target) = decoded.target.map(ModuleAddress) {
            let symbol = self.symbols.table.find(target);
            let distance = target.0.wrapping_sub(start.0);
            return match symbol {
                Some(symbol) if symbol.start != start => {
                    format!("{text}{}", name_within(symbol, target))
                }
                None if distance >= function.size => format!("{text}{:#x}", target.0),
                _ => format!(
                    "{text}{}",
                    displaced(&shorten(&function.name, OWN_NAME_WIDTH), distance as i64)
                ),
            };
        }
        match decoded.data.and_then(|address| self.data_name(ModuleAddress(address))) {
            Some(name) => format!("{text}  # {name}"),
            None => text.clone(),
        }
    }

    fn data_name(&self, address: ModuleAddress) -> Option<String> {
        let (data, code) =
            (self.data.get_or_init(|| DataNames::read(&self.binary)), &self.symbols.table);
        // A small number beside an index register is no address.
        (address.0 >= 0x1000).then_some(())?;
        let slot = data.slot(address, code).map(|name| format!("{}@got", demangle(name)));
        slot.or_else(|| {
            Some(name_within(data.variable(address).or_else(|| code.find(address))?, address))
        })
    }
}

fn name_within(symbol: &Symbol, address: ModuleAddress) -> String {
    displaced(&demangle(&symbol.name), address.0.wrapping_sub(symbol.start.0) as i64)
}

fn displaced(name: &str, distance: i64) -> String {
    if distance == 0 { name.to_owned() } else { format!("{name}{}", signed_hexadecimal(distance)) }
}

/// `+0x1a`, `-0x40`
pub fn signed_hexadecimal(offset: i64) -> String {
    format!("{}{:#x}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs())
}

/// Reads the lines of instructions that follow each other, which mostly have the same.
struct LineReader<'a> {
    symbols: &'a ModuleSymbols,
    /// The names of inlined functions.
    names: FxHashMap<(usize, usize), Arc<str>>,
    last: Arc<[SourceLocation]>,
}

impl LineReader<'_> {
    fn at(&mut self, address: ModuleAddress) -> Arc<[SourceLocation]> {
        let mut places = Vec::new();
        self.symbols.frames(address, |frame| {
            let name = || {
                demangle(&(frame.declaration)().name.unwrap_or_else(|| "[unknown]".into())).into()
            };
            let inlined = frame.key.map(|key| self.names.entry(key).or_insert_with(name).clone());
            let known = self.last.iter().filter_map(|place| place.file.clone());
            let file = frame
                .file
                .map(|path| { known }.find(|it| **it == *path).unwrap_or_else(|| path.into()));
            places.push(SourceLocation { inlined, file, line: frame.line });
        });
        places.reverse();
        places.iter_mut().take(1).for_each(|outermost| outermost.inlined = None);
        if *self.last != *places {
            self.last = places.into();
        }
        self.last.clone()
    }
}

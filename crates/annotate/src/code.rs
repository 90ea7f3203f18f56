//! The instructions of a function, read from its binary, with their lines and named operands.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use arcprof_profile::{Function, Module, ModuleAddress, ModuleKind};
use arcprof_report::shorten;
use arcprof_symbols::kernel::{self, RunningCode};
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
    pub symbols: ModuleSymbols,
    /// The running kernel's own instructions, which are better than those of its file.
    pub running: Option<RunningCode>,
    /// What to add to the profile's addresses to get those of `symbols`. `None` for a kernel of
    /// which the profile does not say where it was.
    pub shift: Option<u64>,
    is_kernel: bool,
    data: OnceCell<DataNames>,
    /// By the start and the name: each BPF program starts at 0.
    listings: FxHashMap<(ModuleAddress, String), Listing>,
}

/// Where a function starts among the symbols, and in the running kernel.
#[derive(Clone, Copy)]
struct Start {
    linked: ModuleAddress,
    running: Option<u64>,
}

impl ModuleCode {
    pub fn new(module: &Module, symbols: ModuleSymbols, running: Option<RunningCode>) -> Self {
        let is_kernel = module.kind == ModuleKind::Kernel;
        let shift = match &symbols.binary {
            Some(file) if is_kernel => (kernel::text_of(file).filter(|_| !module.text.is_empty()))
                .map(|text| text.start.0.wrapping_sub(module.text.start.0)),
            _ => Some(0),
        };
        Self {
            symbols,
            running,
            shift,
            is_kernel,
            data: OnceCell::new(),
            listings: Default::default(),
        }
    }

    pub fn binary(&self) -> Option<&Binary> {
        self.symbols.binary.as_deref()
    }

    pub fn listing(&mut self, function: &Function, syntax: Syntax) -> Listing {
        let key = (function.start, function.name.clone());
        if let Some(known) = self.listings.get(&key) {
            return known.clone();
        }
        let listing = self.list(function, syntax);
        self.listings.insert(key, listing.clone());
        listing
    }

    /// Where the function starts in the file. A boot moves the kernel by a multiple of 64 KB.
    fn start_of(&self, function: &Function) -> Option<ModuleAddress> {
        if !self.is_kernel || self.binary().is_none() {
            return Some(function.start);
        }
        let name = if function.mangled.is_empty() { &function.name } else { &function.mangled };
        let namesakes = || self.symbols.table.named(name);
        let shift_to = |symbol: &Symbol| symbol.start.0.wrapping_sub(function.start.0);
        let placed = namesakes().find(|it| Some(shift_to(it)) == self.shift);
        let moved =
            || namesakes().find(|it| it.size <= function.size && shift_to(it) & 0xffff == 0);
        placed.or_else(moved).map(|symbol| symbol.start)
    }

    fn decode(
        &self,
        range: &Range<ModuleAddress>,
        start: Start,
        syntax: Syntax,
    ) -> Result<Vec<Decoded>, String> {
        let (address, size) = (range.start.0, range.end.0 - range.start.0);
        if size > LARGEST_FUNCTION {
            return Err(format!("the function is larger than {} MB", LARGEST_FUNCTION >> 20));
        }
        if let Some((kernel, running)) = self.running.as_ref().zip(start.running) {
            let code =
                kernel.read(running.wrapping_add(address.wrapping_sub(start.linked.0)), size);
            return disassemble(None, &code.ok_or("/proc/kcore lacks this code")?, address, syntax);
        }
        let binary =
            self.binary().filter(|it| it.has_code()).ok_or("the kernel has freed this code")?;
        let lack = || format!("{} has no code at {address:#x}", binary.path().display());
        disassemble(
            Some(binary),
            binary.bytes_at(range.start, size).ok_or_else(lack)?,
            address,
            syntax,
        )
    }

    fn list(&self, function: &Function, syntax: Syntax) -> Listing {
        if function.size == 0 {
            return Err("nothing says where this code starts and ends".into());
        }
        let start = self.start_of(function).ok_or_else(|| {
            let path = self.symbols.module.path.display();
            format!("{path} is not the kernel that ran, or lacks this function")
        })?;
        let running = self.running.as_ref().and_then(|kernel| kernel.start_of(function));
        let starts = Start { linked: start, running };
        let mut decoded = Vec::new();
        for range in self.ranges(start, function.size) {
            let mut part = self.decode(&range, starts, syntax)?;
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
                    text: Some(self.text(&decoded, function, starts)),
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

    fn text(&self, decoded: &Decoded, function: &Function, starts: Start) -> String {
        let (text, start) = (&decoded.text, starts.linked);
        if let Some(target) = decoded.target.map(ModuleAddress) {
            if let Some(name) = self.name_behind_veneer(target, starts) {
                return format!("{text}{name}");
            }
            let symbol = self.symbols.table.find(target);
            let distance = target.0.wrapping_sub(start.0);
            return match symbol {
                Some(symbol) if symbol.start != start => {
                    format!("{text}{}", name_within(symbol, target))
                }
                None if distance >= function.size => {
                    let name = self.name_elsewhere(target, starts);
                    format!("{text}{}", name.unwrap_or_else(|| format!("{:#x}", target.0)))
                }
                _ => format!(
                    "{text}{}",
                    displaced(&shorten(&function.name, OWN_NAME_WIDTH), distance as i64)
                ),
            };
        }
        // A loaded module has its data, and the kernel its absolute addresses, elsewhere than the file.
        let is_as_linked =
            starts.running.is_none() || self.binary().is_some_and(Binary::is_vmlinux);
        let is_relative = starts.running.is_none() || text.contains("rip");
        match decoded
            .data
            .filter(|_| is_as_linked && is_relative)
            .and_then(|address| self.data_name(ModuleAddress(address)))
        {
            Some(name) => format!("{text}  # {name}"),
            None => text.clone(),
        }
    }

    /// On aarch64, the loader sends a module's far calls through stubs that have no symbols.
    fn name_behind_veneer(&self, target: ModuleAddress, start: Start) -> Option<String> {
        let (kernel, running) = self.running.as_ref().zip(start.running)?;
        let address = running.wrapping_add(target.0.wrapping_sub(start.linked.0));
        let code = cfg!(target_arch = "aarch64").then(|| kernel.read(address, 12))??;
        let callee = veneer_target(&code, address)?;
        Some(name_within(&kernel.function_at(callee)?, ModuleAddress(callee)))
    }

    /// Of a branch's target in another part of the kernel.
    fn name_elsewhere(&self, target: ModuleAddress, start: Start) -> Option<String> {
        let Some((kernel, running)) = self.running.as_ref().zip(start.running) else {
            return self.data_name(target).filter(|_| self.is_kernel);
        };
        let address = running.wrapping_add(target.0.wrapping_sub(start.linked.0));
        Some(name_within(&kernel.function_at(address)?, ModuleAddress(address)))
    }

    fn data_name(&self, address: ModuleAddress) -> Option<String> {
        let binary = self.binary()?;
        let (data, code) = (self.data.get_or_init(|| DataNames::read(binary)), &self.symbols.table);
        // A small number beside an index register is no address.
        (address.0 >= 0x1000).then_some(())?;
        let slot = data.slot(address, code).map(|name| format!("{}@got", demangle(name)));
        slot.or_else(|| {
            Some(name_within(data.variable(address).or_else(|| code.find(address))?, address))
        })
    }
}

/// Where `adrp x16, PAGE; add x16, x16, OFFSET; br x16` leads.
fn veneer_target(code: &[u8], address: u64) -> Option<u64> {
    let [adrp, add, br] =
        <[[u8; 4]; 3]>::try_from(code.as_chunks().0).ok()?.map(u32::from_le_bytes);
    let opcodes = [adrp & 0x9f00_001f, add & 0xffc0_03ff, br];
    (opcodes == [0x9000_0010, 0x9100_0210, 0xd61f_0200]).then_some(())?;
    let pages = ((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(page + u64::from(add >> 10 & 0xfff))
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

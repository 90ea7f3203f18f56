//! A module's call-frame information, read as it is needed.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use arcprof_profile::ModuleAddress;
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, Expression,
    FrameDescriptionEntry, LittleEndian, UnwindContext, UnwindExpression, UnwindSection,
};
use object::{Architecture, Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

use super::go_table;
use super::rule::{Role, Rule, Section};
use crate::go::GoTable;
use crate::{Binary, DebugSearch, debuginfod};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The start-up code of the dynamic loader has no unwind information, and is shorter than this.
const ENTRY_CODE_SIZE: u64 = 0x50;

/// The start address of each function's entry and its offset in the section, in order.
type Index = Vec<(u64, usize)>;

pub struct UnwindTable {
    binary: Arc<Binary>,
    search: DebugSearch,
    /// Built only where the linker left no index.
    eh_frame_index: OnceCell<Index>,
    debug_frame: OnceCell<(Vec<u8>, Index)>,
    /// How many downloads had arrived when `.debug_frame` was last sought in vain.
    sought_at: Cell<Option<usize>>,
    rules: RefCell<FxHashMap<ModuleAddress, Option<Arc<Rule>>>>,
    layout: OnceCell<Layout>,
    /// In order. Read only once code without call-frame information is met.
    functions: OnceCell<Vec<Function>>,
    go: OnceCell<Option<GoTable>>,
    pub(super) roles: RefCell<FxHashMap<(ModuleAddress, bool), Role>>,
}

struct Function {
    start: u64,
    /// 0 if its symbol does not tell.
    size: u64,
    /// The end of its first `push rbp; mov rbp, rsp`.
    frame_setup: OnceCell<Option<u64>>,
}

/// Where the sections lie, as (address, size); looking them up by name each time would be slow.
struct Layout {
    eh_frame: (u64, u64),
    eh_frame_hdr: (u64, u64),
    bases: BaseAddresses,
    address_size: u8,
}

impl UnwindTable {
    pub fn new(binary: Arc<Binary>, search: DebugSearch) -> Self {
        let (eh_frame_index, debug_frame, sought_at, rules, layout, functions) = Default::default();
        let (go, roles) = Default::default();
        Self {
            binary,
            search,
            eh_frame_index,
            debug_frame,
            sought_at,
            rules,
            layout,
            functions,
            go,
            roles,
        }
    }

    pub(super) fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::read(&self.binary)).as_ref()
    }

    pub(super) fn binary(&self) -> &Binary {
        &self.binary
    }

    pub(super) fn is_entry_code(&self, address: ModuleAddress) -> bool {
        let entry = self.binary.entry().0;
        entry != 0
            && !self.binary.has_interpreter()
            && address.0.wrapping_sub(entry) < ENTRY_CODE_SIZE
    }

    /// The bounds of the function at `address`, which survive stripping.
    pub fn function_extent(&self, address: ModuleAddress) -> Option<Range<ModuleAddress>> {
        let entry = self.eh_frame_entry(address.0)?;
        Some(ModuleAddress(entry.initial_address())..ModuleAddress(entry.end_address()))
    }

    /// Whether anything tells how to find the caller of the code at `address`.
    pub fn has_rule(&self, address: ModuleAddress) -> bool {
        self.rule(address).is_some()
    }

    /// Whether x86-64 code has pointed the frame pointer at a new record, somewhere between the
    /// start of its function and `address`. `None` if no symbol tells where that starts.
    pub(super) fn follows_frame_setup(
        &self,
        ModuleAddress(address): ModuleAddress,
    ) -> Option<bool> {
        const SETUPS: [&[u8]; 2] = [b"\x55\x48\x89\xe5", b"\x55\x48\x8b\xec"];
        let functions = self.functions.get_or_init(|| functions(&self.binary));
        let next = functions.partition_point(|function| function.start <= address);
        let Function { start, size, frame_setup } = &functions[next.checked_sub(1)?];
        // In a stripped file, the next symbol may lie many functions further on.
        let size = match size {
            0 if self.binary.has_section(".symtab") => functions.get(next)?.start - start,
            _ => *size,
        };
        let find = || {
            let code = self.binary.bytes_at(ModuleAddress(*start), size)?;
            start.checked_add(code.windows(4).position(|bytes| SETUPS.contains(&bytes))? as u64 + 4)
        };
        (address - start < size)
            .then(|| frame_setup.get_or_init(find).is_some_and(|end| end <= address))
    }

    pub(super) fn rule(&self, address: ModuleAddress) -> Option<Arc<Rule>> {
        let read = || match self.eh_frame_entry(address.0) {
            Some(entry) => self.read_rule(&self.eh_frame(), Section::EhFrame, &entry, address.0),
            None => {
                self.go().and_then(|go| go_table::rule(go, &self.binary, address)).or_else(|| {
                    let (section, index) = self.debug_frame()?;
                    let entry = self.indexed_entry(&section, index, address.0)?;
                    self.read_rule(&section, Section::DebugFrame, &entry, address.0)
                })
            }
        };
        let mut rules = self.rules.borrow_mut();
        let rule = rules.entry(address).or_insert_with(|| read().map(Arc::new)).clone();
        let has_come = |since| debuginfod::has_arrived(self.binary.build_id(), since);
        if rule.is_none() && self.sought_at.get().is_some_and(has_come) {
            self.sought_at.set(None);
            rules.retain(|_, rule| rule.is_some());
        }
        rule
    }

    pub(super) fn expression(
        &self,
        section: Section,
        expression: &UnwindExpression<usize>,
    ) -> Option<Expression<Slice<'_>>> {
        match section {
            Section::EhFrame => expression.get(&self.eh_frame()).ok(),
            Section::DebugFrame => expression.get(&self.debug_frame()?.0).ok(),
        }
    }

    /// Each function that has a table of exception handlers, and the address of that.
    pub(super) fn exception_tables(&self) -> Vec<(u64, u64)> {
        let (section, mut tables) = (self.eh_frame(), Vec::new());
        let mut entries = section.entries(&self.layout().bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && let Some(gimli::Pointer::Direct(table)) = entry.lsda()
            {
                tables.push((entry.initial_address(), table));
            }
        }
        tables
    }

    fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| {
            let place = |name| {
                self.binary
                    .section(name)
                    .map_or((0, 0), |(address, bytes)| (address, bytes.len() as u64))
            };
            let address_size = if self.binary.with_object(|object| object.is_64()) { 8 } else { 4 };
            let (eh_frame, eh_frame_hdr) = match (place(".eh_frame"), place(".eh_frame_hdr")) {
                ((_, 0), _) => self.places_by_segment(address_size).unwrap_or_default(),
                sections => sections,
            };
            let bases =
                BaseAddresses::default().set_eh_frame(eh_frame.0).set_eh_frame_hdr(eh_frame_hdr.0);
            Layout { eh_frame, eh_frame_hdr, bases, address_size }
        })
    }

    /// Without section headers, a program header leads to the index, and that to the entries.
    fn places_by_segment(&self, address_size: u8) -> Option<((u64, u64), (u64, u64))> {
        let index = self.binary.segment_of_kind(object::elf::PT_GNU_EH_FRAME)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.0);
        let header = EhFrameHdr::new(self.bytes(index), LittleEndian).parse(&bases, address_size);
        let start = header.ok()?.eh_frame_ptr().direct().ok()?;
        Some(((start, self.binary.rest_of_segment(ModuleAddress(start))?), index))
    }

    fn bytes(&self, (address, size): (u64, u64)) -> &[u8] {
        self.binary.bytes_at(ModuleAddress(address), size).unwrap_or_default()
    }

    fn vendor(&self) -> gimli::Vendor {
        if self.binary.architecture() == Architecture::Aarch64 {
            gimli::Vendor::AArch64
        } else {
            gimli::Vendor::Default
        }
    }

    fn eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(self.bytes(self.layout().eh_frame), LittleEndian);
        section.set_address_size(self.layout().address_size);
        section.set_vendor(self.vendor());
        section
    }

    fn debug_frame(&self) -> Option<(DebugFrame<Slice<'_>>, &Index)> {
        if self.debug_frame.get().is_none() && self.sought_at.get().is_none() {
            let (arrivals, path) = (debuginfod::arrivals(), self.binary.path().display());
            log::debug!("{path}: some code is not in .eh_frame; trying .debug_frame");
            let read = |binary: &Binary| Some(binary.section(".debug_frame")?.1.into_owned());
            match read(&self.binary).or_else(|| read(&self.search.find(&self.binary)?)) {
                Some(bytes) => {
                    let index = self.index(&self.parse_debug_frame(&bytes));
                    self.debug_frame.get_or_init(|| (bytes, index));
                }
                None => self.sought_at.set(Some(arrivals)),
            }
        }
        let (bytes, index) = self.debug_frame.get()?;
        Some((self.parse_debug_frame(bytes), index))
    }

    fn parse_debug_frame<'a>(&self, bytes: &'a [u8]) -> DebugFrame<Slice<'a>> {
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_address_size(self.layout().address_size);
        section.set_vendor(self.vendor());
        section
    }

    fn eh_frame_entry(&self, address: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let (layout, section) = (self.layout(), self.eh_frame());
        let header = EhFrameHdr::new(self.bytes(layout.eh_frame_hdr), LittleEndian)
            .parse(&layout.bases, layout.address_size);
        match header.as_ref().ok().and_then(|header| header.table()) {
            Some(table) => table
                .fde_for_address(&section, &layout.bases, address, EhFrame::cie_from_offset)
                .ok(),
            None => self.indexed_entry(
                &section,
                self.eh_frame_index.get_or_init(|| self.index(&section)),
                address,
            ),
        }
    }

    fn index<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Index {
        let mut index = Index::new();
        let mut entries = section.entries(&self.layout().bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                index.extend(
                    partial
                        .parse(S::cie_from_offset)
                        .map(|entry| (entry.initial_address(), entry.offset())),
                );
            }
        }
        index.sort_unstable();
        index
    }

    fn indexed_entry<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        index: &Index,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        let (_, offset) =
            index[index.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
        let entry = section
            .fde_from_offset(&self.layout().bases, offset.into(), S::cie_from_offset)
            .ok()?;
        entry.contains(address).then_some(entry)
    }

    /// Whether aarch64 code holds `add x29, sp, #N`. Its rules rarely tell, as they go on from `sp`.
    fn sets_frame_pointer(&self, Range { start, end }: Range<u64>) -> bool {
        let is_setup = |&word: &[u8; 4]| u32::from_le_bytes(word) & 0xffc0_03ff == 0x9100_03fd;
        self.binary.architecture() == Architecture::Aarch64
            && self.bytes((start, end.saturating_sub(start))).as_chunks().0.iter().any(is_setup)
    }

    fn read_rule<'a>(
        &self,
        bytes: &impl UnwindSection<Slice<'a>>,
        section: Section,
        entry: &FrameDescriptionEntry<Slice<'a>>,
        address: u64,
    ) -> Option<Rule> {
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(bytes, &self.layout().bases, &mut context, address)
            .ok()?;
        Some(Rule {
            cfa: row.cfa().clone(),
            registers: row.registers().cloned().collect(),
            return_address: entry.cie().return_address_register(),
            is_signal_frame: entry.is_signal_trampoline(),
            // A return address after a function's last byte may be the next one's first.
            is_plain: matches!(section, Section::EhFrame) && address + 1 < entry.end_address(),
            has_set_frame_pointer: self.sets_frame_pointer(entry.initial_address()..address),
            section,
            encoding: entry.cie().encoding(),
        })
    }
}

fn functions(binary: &Binary) -> Vec<Function> {
    let mut found: Vec<_> = binary.with_object(|object| {
        let symbols = object.symbols().chain(object.dynamic_symbols());
        let defined = symbols.filter(|it| it.kind() == SymbolKind::Text && it.is_definition());
        defined.map(|it| (it.address(), it.size())).collect()
    });
    found.sort_unstable();
    found
        .into_iter()
        .map(|(start, size)| Function { start, size, frame_setup: OnceCell::new() })
        .collect()
}

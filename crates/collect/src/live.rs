//! Unwinds a thread that stands still from its memory, however far the stack reaches.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use arcprof_linux::now_ns;
use arcprof_linux::procfs::{Memory, Region, mapped_path};
use arcprof_symbols::unwind::{Code, CodeMap, Detour, Registers, StackCopy, StackMemory};
use arcprof_symbols::{CodePointer, RuntimeAddress};

use crate::collector::Collector;
use crate::processes::{AddressSpace, ProcessCode, Task};
use crate::stack::UserStack;

/// Only this finds generated code that was unmapped, or replaced by a file.
const TRUST_NS: u64 = 100_000_000;
/// With more mappings than this, new ones are asked for one by one.
const FEW_REGIONS: usize = 64;
/// Mappings are trusted at least so many times as long as it took to read them.
const TRUST_PER_COST: u64 = 100;
const WINDOW: usize = 8192;

pub struct LiveProcess {
    memory: Option<Rc<Memory>>,
    /// Nothing tells us of new mappings, so these are checked whenever a stack touches them.
    regions: Vec<Region>,
    space: AddressSpace,
    trusted_until_ns: u64,
}

impl LiveProcess {
    pub fn new(memory: Option<Rc<Memory>>) -> Self {
        Self { memory, regions: Vec::new(), space: AddressSpace::default(), trusted_until_ns: 0 }
    }

    pub fn unwind(
        &mut self,
        task: Task,
        registers: Registers,
        collector: &mut Collector,
    ) -> UserStack {
        let (stack, met_unmapped) = loop {
            match self.walk(registers.clone(), collector) {
                (_, Some(address)) if self.add_region(task, address, collector) => {}
                (stack, unmapped) => break (stack, unmapped.is_some()),
            }
        };
        let has_changed = !met_unmapped && !self.still_maps(task, &stack.frames, collector);
        if has_changed {
            self.regions.clear();
        }
        let is_stale = met_unmapped || has_changed || now_ns() > self.trusted_until_ns;
        if is_stale && self.read_mappings(task, collector) {
            return self.walk(registers, collector).0;
        }
        stack
    }

    /// Returns whether there is a new mapping at the address, which replaces no other.
    fn add_region(&mut self, task: Task, address: u64, collector: &mut Collector) -> bool {
        let is_worth_asking = self.regions.len() > FEW_REGIONS;
        let found = is_worth_asking.then(|| Region::at_or_after(task.tid, address).ok()?).flatten();
        let Some(region) = found.filter(|it| it.addresses.contains(&address)) else { return false };
        let index = self.regions.partition_point(|it| it.addresses.end <= region.addresses.start);
        if self.regions.get(index).is_some_and(|it| it.addresses.start < region.addresses.end) {
            return false;
        }
        if let Some(mapping) = collector.add_mapping(&region.in_process(task.pid)) {
            self.space.insert(region.addresses.start, mapping);
        }
        self.regions.insert(index, region);
        true
    }

    /// A process that was sampled only while it loaded would seem to lack the runtime.
    pub fn before_exit(&mut self, task: Task, collector: &mut Collector) {
        if self.space.images().any(|image| collector.images.get(image).wants_counting) {
            self.read_mappings(task, collector);
        }
    }

    /// Also gives the first address that lay in no known mapping.
    fn walk(&self, registers: Registers, collector: &Collector) -> (UserStack, Option<u64>) {
        let code = ProcessCode { space: &self.space, images: &collector.images };
        let code = WatchedCode { code, unmapped: Cell::new(None) };
        let memory = LiveMemory::new(self.memory.as_deref());
        let mut stack = UserStack { time_ns: now_ns(), ..UserStack::default() };
        stack.unwind(registers, &memory, &code);
        (stack, code.unmapped.get())
    }

    /// Whether the files in which the frames lie are where and as they were: `dlopen` reuses addresses.
    fn still_maps(&self, task: Task, frames: &[CodePointer], collector: &Collector) -> bool {
        let index_of = |frame: &CodePointer| {
            self.regions.partition_point(|region| region.addresses.end <= frame.inside().0)
        };
        let mut touched: Vec<_> = frames.iter().map(index_of).collect();
        touched.sort_unstable();
        touched.dedup();
        let regions = touched.into_iter().filter_map(|index| self.regions.get(index));
        regions.filter(|region| region.inode != 0 && !region.is_copy).all(|region| {
            let place = self.space.place(RuntimeAddress(region.addresses.start));
            let is_stale = |image| collector.images.is_stale(image, &region.in_process(task.pid));
            mapped_path(task.tid, &region.addresses).as_ref() == Some(&region.path)
                && !place.is_some_and(|place| is_stale(place.image))
        })
    }

    /// Returns whether they have changed.
    pub fn read_mappings(&mut self, task: Task, collector: &mut Collector) -> bool {
        let (start_ns, regions) = (now_ns(), Region::code_of(task.tid));
        let cost_ns = if regions.len() > FEW_REGIONS { now_ns() - start_ns } else { 0 };
        self.trusted_until_ns = now_ns() + TRUST_NS.max(TRUST_PER_COST * cost_ns);
        if regions.is_empty() || regions == self.regions {
            return false;
        }
        self.space = AddressSpace::default();
        for region in &regions {
            if let Some(mapping) = collector.add_mapping(&region.in_process(task.pid)) {
                self.space.insert(region.addresses.start, mapping);
            }
        }
        self.regions = regions;
        true
    }
}

struct WatchedCode<'a> {
    code: ProcessCode<'a>,
    unmapped: Cell<Option<u64>>,
}

impl CodeMap for WatchedCode<'_> {
    fn code_at(&self, address: RuntimeAddress) -> Option<Code<'_>> {
        let code = self.code.code_at(address);
        self.unmapped.update(|first| first.or(code.is_none().then_some(address.0)));
        code
    }

    fn detour_at(&self, pc: RuntimeAddress) -> Option<Detour> {
        self.code.detour_at(pc)
    }
}

/// The stacks of a thread that stands still.
pub struct LiveMemory<'a> {
    file: Option<&'a Memory>,
    /// The address, length and bytes of what was read last.
    window: RefCell<(u64, usize, [u8; WINDOW])>,
}

impl<'a> LiveMemory<'a> {
    pub fn new(file: Option<&'a Memory>) -> Self {
        Self { file, window: RefCell::new((0, 0, [0; WINDOW])) }
    }
}

impl StackMemory for LiveMemory<'_> {
    fn read(&self, address: u64, length: usize) -> Option<u64> {
        let (start, filled, bytes) = &mut *self.window.borrow_mut();
        let read =
            |start, bytes| StackCopy { start, bytes, frame_chain: &[] }.read(address, length);
        if let Some(value) = read(*start, &bytes[..*filled]) {
            return Some(value);
        }
        // No page boundary lies between this and the address.
        *start = address & !0xfff;
        *filled = self.file?.read(*start, bytes).len();
        StackCopy { start: *start, bytes: &bytes[..*filled], frame_chain: &[] }
            .read(address, length)
    }
}

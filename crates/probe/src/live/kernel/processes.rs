//! What the threads that hit probes have mapped, for their stacks and their literals.

use std::rc::Rc;

use arcprof_collect::images::Names;
use arcprof_collect::{UserStack, existing};
use arcprof_linux::Task;
use arcprof_linux::perf::bindings::PERF_RECORD_MISC_COMM_EXEC;
use arcprof_linux::perf::{Record, Sample, SideBand};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::DebugSearch;
use arcprof_symbols::unwind::StackCopy;
use object::{Object, ObjectSegment};
use rustc_hash::FxHashSet;

use super::recorded::{Fetched, LONGEST_TEXT};
use crate::live::stacks::Stacks;

/// Processes that have ended are forgotten after this many threads have.
const EXITS_REMEMBERED: usize = 1024;

pub struct Processes {
    stacks: Stacks,
    /// Those whose mappings are known. Any other ran before we watched it.
    known: FxHashSet<u32>,
    build_ids: existing::BuildIds,
    exits: usize,
}

impl Processes {
    pub fn new(search: &DebugSearch) -> Self {
        let (known, build_ids, exits) = Default::default();
        Self { stacks: Stacks::new(search), known, build_ids, exits }
    }

    pub fn meet(&mut self, pid: u32) {
        if self.known.insert(pid) {
            existing::describe(pid, &mut self.build_ids, &mut self.stacks.collector);
        }
    }

    /// News of mappings may be among what was lost.
    pub fn doubt_all(&mut self) {
        self.known.clear();
    }

    pub fn follow(&mut self, record: &Record) {
        match record.side_band() {
            Some(SideBand::Mapped(mapped)) => self.stacks.collector.mapped(&mapped),
            Some(SideBand::Named(task, name)) if record.is(PERF_RECORD_MISC_COMM_EXEC) => {
                self.known.insert(task.pid);
                self.stacks.collector.executed(task, &name);
            }
            Some(SideBand::Started { parent, child }) => {
                self.meet(parent.pid);
                self.known.insert(child.pid);
                self.stacks.collector.started(parent, child);
            }
            Some(SideBand::Exited(task)) => {
                self.known.remove(&task.tid);
                self.stacks.collector.exited(task);
                self.exits += 1;
                if self.exits.is_multiple_of(EXITS_REMEMBERED) {
                    self.stacks.catch_up();
                }
            }
            _ => {}
        }
    }

    /// Innermost first, with `kernel` as the frames in the kernel.
    pub fn stack(&mut self, sample: &Sample, kernel: &[u64], function: &str) -> Rc<[String]> {
        let (task, layout, mut user) =
            (sample.task, &arcprof_isa::native::LAYOUT, UserStack::default());
        self.meet(task.pid);
        let registers = layout.registers(layout.mask, sample.registers.words());
        if let Some(start) = registers.sp().filter(|_| !sample.is_32_bit) {
            let copy = StackCopy { start, bytes: sample.stack, frame_chain: &[] };
            user.unwind(registers, &copy, &self.stacks.collector.code_of(task.pid));
        }
        self.stacks.names(task, kernel, &user, function)
    }

    /// Memory that cannot be written holds what its file does.
    pub fn literal(&mut self, Task { pid, .. }: Task, address: u64) -> Fetched {
        self.meet(pid);
        let code = self.stacks.collector.code_of(pid);
        code.space.mappings().find_map(|mapping| {
            let Names::Binary(binary) = &code.images.get(mapping.image).image.names else {
                return None;
            };
            let linked = address.wrapping_sub(mapping.bias);
            let length = binary.with_object(|object| {
                let mut constant = object.segments().filter(|it| !it.permissions().writable());
                constant
                    .find_map(|it| it.file_range().1.checked_sub(linked.checked_sub(it.address())?))
            })?;
            let bytes = binary.bytes_at(ModuleAddress(linked), length.min(LONGEST_TEXT as u64))?;
            let end =
                memchr::memchr(0, bytes).or((bytes.len() == LONGEST_TEXT).then_some(LONGEST_TEXT));
            Some(bytes[..end?].to_vec())
        })
    }
}

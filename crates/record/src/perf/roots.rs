//! Completes a stack that frame pointers have led beyond the copy, as far as the C library's
//! start-up code, which keeps none. A thread's outermost frames never change, so they can be read
//! from the process after the sample was taken.

use arcprof_collect::{Collector, Task};
use arcprof_linux::procfs::Memory;
use arcprof_symbols::CodePointer;
use arcprof_symbols::unwind::{Ending, Registers, StackCopy};
use rustc_hash::FxHashMap;

const LARGEST_STACK: usize = 1 << 20;
const RETRY_NS: u64 = 50_000_000;

#[derive(Default)]
pub(super) struct Roots(FxHashMap<u32, Root>);

#[derive(Default)]
struct Root {
    /// The frame that called the program's own code, then its callers. Empty until they are found.
    frames: Vec<CodePointer>,
    next_try_ns: u64,
}

/// A sample whose stack was cut, perhaps for being larger than its copy.
pub(super) struct Overflow<'a> {
    pub task: Task,
    pub time_ns: u64,
    pub registers: &'a Registers,
    pub copy: &'a StackCopy<'a>,
}

impl Roots {
    pub fn complete(
        &mut self,
        sample: &Overflow,
        frames: &mut Vec<CodePointer>,
        collector: &mut Collector,
    ) -> Ending {
        let is_chained = |frame: &CodePointer| matches!(frame, CodePointer::Return(address) if sample.copy.frame_chain.contains(&address.0));
        if !frames.last().is_some_and(is_chained) {
            return Ending::Cut;
        }
        let root = self.0.entry(sample.task.tid).or_default();
        if root.frames.is_empty() && sample.time_ns >= root.next_try_ns {
            root.next_try_ns = sample.time_ns + RETRY_NS;
            root.frames = sample.read_root(frames, collector).unwrap_or_default();
        }
        match root.frames.split_first() {
            Some((caller, outer)) if frames.last() == Some(caller) => {
                frames.extend(outer);
                Ending::Whole
            }
            _ => Ending::Cut,
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.0.remove(&tid);
    }
}

impl Overflow<'_> {
    /// Unwinds again with the rest of the stack as it is now, which must agree with `known`.
    fn read_root(
        &self,
        known: &[CodePointer],
        collector: &mut Collector,
    ) -> Option<Vec<CodePointer>> {
        let (Task { pid, tid }, &StackCopy { start, bytes: copied, .. }) = (self.task, self.copy);
        let mut bytes = vec![0; LARGEST_STACK];
        let length = Memory::for_reading(tid).ok()?.read(start, &mut bytes).len();
        bytes.truncate(length);
        bytes.get_mut(..copied.len())?.copy_from_slice(copied);

        let (stack, mut frames) =
            (StackCopy { start, bytes: &bytes, frame_chain: &[] }, Vec::new());
        let ending = collector.unwind(pid, self.registers.clone(), &stack, &mut frames);
        // `_start` and `__libc_start_main`, or `clone`.
        let constant = if tid == pid { 2 } else { 1 };
        let is_root = ending == Ending::Whole && frames.strip_prefix(known)?.len() <= constant;
        is_root.then(|| frames.split_off(known.len() - 1))
    }
}

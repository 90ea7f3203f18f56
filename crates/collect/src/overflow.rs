//! Tells whether stacks are cut because they outgrow the kernel's copy, which has a remedy.

use std::cell::Cell;

use arcprof_profile::{Caveat, Run};
use arcprof_symbols::CodePointer;
use arcprof_symbols::unwind::{Code, CodeMap, StackCopy, StackMemory};

/// The most stack that the kernel copies with a sample.
pub const LARGEST_COPY: usize = 65_528;
/// A read from further above the stack pointer follows a register that is no frame's address.
const LARGEST_STACK: u64 = 1 << 28;
/// Registers that an epilogue has restored seem to be saved there, below the stack pointer.
const RED_ZONE: u64 = 128;

/// A copy that notes whether more of the stack was wanted.
pub struct WatchedCopy<'a> {
    copy: &'a StackCopy<'a>,
    /// The last address that was wanted and is not in the copy.
    missed: Cell<Option<u64>>,
}

impl<'a> WatchedCopy<'a> {
    pub fn new(copy: &'a StackCopy<'a>) -> Self {
        Self { copy, missed: None.into() }
    }

    /// Whether these frames, which are cut, would have gone on with all of the thread's memory.
    pub fn was_outgrown(&self, frames: &[CodePointer], code: &impl CodeMap) -> bool {
        let last = frames.last().and_then(|last| code.code_at(last.inside()));
        self.missed.get().is_some_and(|address| {
            // Only unwind information is believed if it leads to another stack.
            address.wrapping_sub(self.copy.start) < LARGEST_STACK
                || matches!(last, Some(Code::Module(..)))
        })
    }
}

impl StackMemory for WatchedCopy<'_> {
    fn read(&self, address: u64, length: usize) -> Option<u64> {
        let value = self.copy.read(address, length);
        if value.is_none() && self.copy.start.wrapping_sub(address).wrapping_sub(1) >= RED_ZONE {
            self.missed.set(Some(address));
        }
        value
    }

    fn frame_chain(&self) -> &[u64] {
        self.copy.frame_chain
    }
}

#[derive(Default)]
pub struct Overflows {
    pub samples: u64,
    /// The samples that are cut for this reason.
    pub cut: u64,
    /// The most room that a sample had for its stack.
    pub copy_size: u64,
}

impl Overflows {
    /// Below these, reports do not warn of cut stacks, and a share says little.
    const LEAST_PERCENT: u64 = 1;
    const FEWEST: u64 = 10;

    /// Whether a larger copy could be had. The other fields of a sample take a little from the largest.
    pub fn is_copy_small(&self) -> bool {
        self.copy_size < LARGEST_COPY as u64 * 3 / 4
    }

    pub fn warn(&self, run: &mut Run, remedy: &str) {
        if self.cut < Self::FEWEST || self.cut * 100 <= self.samples * Self::LEAST_PERCENT {
            return;
        }
        run.warn(Caveat::StacksTooDeep {
            cut: self.cut,
            samples: self.samples,
            copy_size: self.copy_size,
            remedy: remedy.into(),
        });
    }
}

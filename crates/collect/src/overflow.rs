//! Tells whether stacks are cut because they outgrow the kernel's copy, which has a remedy.

use std::cell::Cell;

use arcprof_profile::{Caveat, Run};
use arcprof_symbols::unwind::{StackCopy, StackMemory};

/// The most stack that the kernel copies with a sample.
pub const LARGEST_COPY: usize = 65_528;
/// A read from further above the stack pointer follows a register that is no frame's address.
const LARGEST_STACK: u64 = 1 << 28;

/// A copy that notes whether more of the stack was wanted.
pub struct WatchedCopy<'a> {
    pub copy: &'a StackCopy<'a>,
    pub was_outgrown: Cell<bool>,
}

impl StackMemory for WatchedCopy<'_> {
    fn read(&self, address: u64, length: usize) -> Option<u64> {
        let value = self.copy.read(address, length);
        if value.is_none() && address.wrapping_sub(self.copy.start) < LARGEST_STACK {
            self.was_outgrown.set(true);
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

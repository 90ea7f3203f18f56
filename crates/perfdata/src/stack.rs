//! Finds a sample's frames, in whichever way perf recorded them.

use arcprof_collect::{Collector, Overflows, WatchedCopy};
use arcprof_isa::aarch64::registers::AARCH64;
use arcprof_isa::registers::Layout;
use arcprof_isa::x86_64::registers::{X86, X86_64};
use arcprof_linux::perf::bindings::*;
use arcprof_linux::perf::{Mode, Sample};
use arcprof_symbols::unwind::{Ending, StackCopy};
use arcprof_symbols::{CodePointer, RuntimeAddress};

use crate::event::Event;

/// Stands in a chain for user frames that come in a later record.
const USER_IS_DEFERRED: u64 = -640i64 as u64;

/// A processor's call stack of one of these depths may have overflowed.
const BRANCH_DEPTHS: [usize; 3] = [8, 16, 32];

/// The frames of the last sample, innermost first.
#[derive(Default)]
pub struct Frames {
    pub kernel: Vec<u64>,
    pub user: Vec<CodePointer>,
    pub followed_frame_pointers: bool,
    pub met_unknown_registers: bool,
    pub overflows: Overflows,
}

/// A sample and what is needed to read it.
pub struct Walk<'a> {
    pub sample: &'a Sample<'a>,
    pub event: &'a Event,
    pub mode: Mode,
    pub architecture: &'a str,
}

impl Frames {
    pub fn find(&mut self, walk: &Walk, collector: &mut Collector) -> Ending {
        self.overflows.samples += 1;
        self.kernel.clear();
        self.user.clear();
        let Walk { sample, event, mode, .. } = *walk;
        if mode == Mode::Other {
            return Ending::Whole;
        }
        if mode == Mode::Kernel {
            self.kernel.extend(walk.sample.chain_after(PERF_CONTEXT_KERNEL));
        }
        let ending = if event.format.has(PERF_SAMPLE_STACK_USER) {
            self.unwind(walk, collector)
        } else if event.has_branch_calls() {
            self.follow_branches(walk)
        } else if event.format.has(PERF_SAMPLE_CALLCHAIN) {
            self.follow_chain(walk, collector)
        } else {
            Ending::Whole
        };
        // A precise event's address is exact, while its stack is taken a little later.
        match (sample.address, mode) {
            (Some(address), Mode::Kernel) => set_first(&mut self.kernel, address),
            (Some(address), _) => set_first(&mut self.user, instruction(address)),
            (None, _) => {}
        }
        ending
    }

    fn unwind(&mut self, walk: &Walk, collector: &mut Collector) -> Ending {
        let Walk { sample, event, .. } = *walk;
        if sample.registers.rest.is_empty() {
            return walk.ending_without_user_frames();
        }
        let Some(layout) = walk.layout() else {
            self.met_unknown_registers = true;
            return Ending::Cut;
        };
        let registers = layout.registers(event.format.user_registers, sample.registers.words());
        let Some(start) = registers.sp() else { return Ending::Cut };
        let frame_chain: Vec<u64> = walk.sample.chain_after(PERF_CONTEXT_USER).skip(1).collect();
        let copy = &StackCopy { start, bytes: sample.stack, frame_chain: &frame_chain };
        let watched = WatchedCopy::new(copy);
        let ending = collector.unwind(sample.task.pid, registers, &watched, &mut self.user);
        let was_outgrown = watched.was_outgrown(&self.user, &collector.code_of(sample.task.pid));
        self.overflows.cut += u64::from(ending == Ending::Cut && was_outgrown);
        self.overflows.copy_size = self.overflows.copy_size.max(sample.stack.len() as u64);
        ending
    }

    /// Past code without frame pointers, the kernel reads on through whatever the register held.
    fn follow_chain(&mut self, walk: &Walk, collector: &Collector) -> Ending {
        let mut chain = walk.sample.chain_after(PERF_CONTEXT_USER);
        let Some(first) = chain.next() else { return walk.ending_without_user_frames() };
        self.followed_frame_pointers = true;
        self.user.push(instruction(first));
        for address in chain.take_while(|&address| address != 0) {
            let pointer = CodePointer::Return(RuntimeAddress(address));
            if !collector.is_mapped(walk.sample.task.pid, pointer.inside()) {
                return Ending::Cut;
            }
            self.user.push(pointer);
        }
        let is_full = self.kernel.len() + self.user.len() >= walk.event.deepest_chain;
        if is_full || self.user.len() == 1 { Ending::Cut } else { Ending::Whole }
    }

    fn follow_branches(&mut self, walk: &Walk) -> Ending {
        let words = walk.sample.branches.words();
        let Some(entered) = words.clone().nth(1) else { return walk.ending_without_user_frames() };
        self.user.push(instruction(entered));
        // Each branch is from the first byte of a call.
        let sites = words.step_by(3).map(|site| RuntimeAddress(site.wrapping_add(1)));
        self.user.extend(sites.map(CodePointer::Return));
        if BRANCH_DEPTHS.contains(&(self.user.len() - 1)) { Ending::Cut } else { Ending::Whole }
    }
}

impl Walk<'_> {
    /// A kernel thread has no user frames.
    fn ending_without_user_frames(&self) -> Ending {
        let is_deferred = self.sample.chain.words().any(|entry| entry == USER_IS_DEFERRED);
        let is_full =
            self.sample.chain_after(PERF_CONTEXT_KERNEL).count() >= self.event.deepest_chain;
        if self.mode == Mode::User || is_deferred || is_full { Ending::Cut } else { Ending::Whole }
    }

    fn layout(&self) -> Option<&'static Layout> {
        match (self.architecture, self.sample.is_32_bit) {
            ("x86_64", false) => Some(&X86_64),
            ("x86_64" | "i386" | "i486" | "i586" | "i686", true) => Some(&X86),
            ("aarch64" | "arm64", false) => Some(&AARCH64),
            // A file that names no architecture is known by the registers that perf asks for.
            ("", is_32_bit) => match (self.event.format.user_registers, is_32_bit) {
                (0xff_0fff, false) => Some(&X86_64),
                (0xff_0fff, true) => Some(&X86),
                (0x1_ffff_ffff | 0x4001_ffff_ffff, false) => Some(&AARCH64),
                _ => None,
            },
            _ => None,
        }
    }
}

fn instruction(address: u64) -> CodePointer {
    CodePointer::Instruction(RuntimeAddress(address))
}

fn set_first<T>(frames: &mut Vec<T>, frame: T) {
    match frames.first_mut() {
        Some(first) => *first = frame,
        None => frames.push(frame),
    }
}

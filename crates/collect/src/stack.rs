//! A sample, and its frames in user mode as the unwinder has found them.

use arcprof_linux::Task;
use arcprof_symbols::CodePointer;
use arcprof_symbols::unwind::{CodeMap, Ending, Registers, StackMemory, unwind_noting};

pub struct StackSample<'a> {
    /// An index into the collector's metrics.
    pub metric: usize,
    pub task: Task,
    /// Since the recording began.
    pub time_ns: u64,
    pub weight: u64,
    /// The kernel's frames, innermost first.
    pub kernel: &'a [u64],
}

#[derive(Clone)]
pub struct UserStack {
    /// Innermost first.
    pub frames: Vec<CodePointer>,
    pub ending: Ending,
    /// Of the frames, as far as they are known.
    pub stack_pointers: Vec<u64>,
    pub goroutine: Option<u64>,
    /// When the thread was there, on the monotonic clock.
    pub time_ns: u64,
}

impl Default for UserStack {
    fn default() -> Self {
        let (frames, stack_pointers) = (Vec::with_capacity(64), Vec::with_capacity(64));
        Self { frames, ending: Ending::Whole, stack_pointers, goroutine: None, time_ns: 0 }
    }
}

impl UserStack {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.stack_pointers.clear();
        (self.ending, self.goroutine) = (Ending::Whole, None);
    }

    pub fn unwind(&mut self, registers: Registers, stack: &impl StackMemory, code: &impl CodeMap) {
        self.clear();
        self.goroutine = registers.goroutine();
        self.stack_pointers.extend(registers.sp());
        let note = &mut |pointer| self.stack_pointers.push(pointer);
        self.ending = unwind_noting(registers, stack, code, &mut self.frames, note);
    }
}

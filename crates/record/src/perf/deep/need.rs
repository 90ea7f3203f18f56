//! Tells which processes have stacks that the kernel's copy does not hold, often enough to matter.

use arcprof_collect::images::ImageId;
use arcprof_collect::{Collector, Task};
use arcprof_linux::perf::Mode;
use rustc_hash::FxHashMap;

/// A cut is forgotten after this many other samples of its program.
const SAMPLES_PER_CUT: u32 = 128;
/// How many cuts make a program deep. It grows with the recording, as each cut matters less.
const FEWEST_CUTS: u32 = 2;
const MOST_CUTS: u32 = 8;

#[derive(Default)]
pub struct Need {
    /// For each executable: its recent cuts, times `SAMPLES_PER_CUT`.
    scores: FxHashMap<ImageId, u32>,
    samples: u32,
    /// The threads that should be stopped for their samples.
    pub wanted: Vec<Task>,
}

impl Need {
    pub fn sampled(&mut self, task: Task, mode: Mode, is_outgrown: bool, collector: &Collector) {
        self.samples = self.samples.saturating_add(1);
        if !is_outgrown && self.scores.is_empty() {
            return;
        }
        let Some(program) = collector.program_of(task.pid) else { return };
        let score = self.scores.remove(&program).unwrap_or(0);
        let score = match (is_outgrown, mode) {
            (false, _) => score.saturating_sub(1),
            // Every short process has some of these, as it first touches its stack, forks and executes.
            (true, Mode::Kernel) => score + SAMPLES_PER_CUT / 8,
            (true, _) => score + SAMPLES_PER_CUT,
        };
        let score = score.min(2 * MOST_CUTS * SAMPLES_PER_CUT);
        self.scores.extend((score > 0).then_some((program, score)));
        if is_outgrown {
            self.want_if_deep(task, program);
        }
    }

    /// A process that runs a deep program again need not have cuts of its own first.
    pub fn want_if_deep(&mut self, task: Task, program: ImageId) {
        let is_deep = self.scores.get(&program).is_some_and(|&score| self.is_high(score));
        if is_deep && !self.wanted.contains(&task) {
            self.wanted.push(task);
        }
    }

    pub fn knows_deep_program(&self) -> bool {
        self.scores.values().any(|&score| self.is_high(score))
    }

    fn is_high(&self, score: u32) -> bool {
        let cuts = (self.samples / (2 * SAMPLES_PER_CUT)).clamp(FEWEST_CUTS, MOST_CUTS);
        score > (cuts - 1) * SAMPLES_PER_CUT
    }
}

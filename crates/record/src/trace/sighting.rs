//! Tells what the stack of a thread that a tick has stopped stands for.

use super::activity::Times;
use super::phase::Stretch;
use super::ticks::{Tick, Ticks};

/// About as long as a context switch takes.
const SWITCH_NS: u64 = 10_000;
/// A thread that has run for longer between two looks did so while the sampler was held up.
const LONGEST_TURN_NS: u64 = 50_000_000;
/// Ticks come this late whatever the threads do.
const ORDINARY_DELAY_NS: u64 = 150_000;

/// A tick that found a thread running or ready to run.
///
/// In its methods, `later` is from the thread's stop, and `cpu_ns` is what the thread had used by
/// then since it was last known to be off the CPU.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub tick: Tick,
    pub times: Times,
    /// Since the look before.
    pub was_preempted: bool,
}

impl Sighting {
    /// The CPU time that the sample stands for, if any.
    pub fn weight(self, later: Times, cpu_ns: u64, stretch: Stretch, ticks: &Ticks) -> Option<u64> {
        if self.ends_missed_turn(cpu_ns, ticks.period_ns) {
            return Some(cpu_ns);
        }
        // When it would have stopped if it had never waited for a CPU.
        let queued_ns = later.queued_ns.saturating_sub(self.times.queued_ns);
        let stopped_ns = ticks.woken_ns.saturating_sub(queued_ns);
        let is_seen = self.was_on_cpu(later, cpu_ns, stopped_ns)
            && !stretch.changed_phase_within(stopped_ns.saturating_sub(self.tick.due_ns));
        let tick_ns = if is_seen { self.tick.weight_ns } else { 0 };
        Some(tick_ns + self.unstoppable_ns(cpu_ns, ticks.period_ns)).filter(|&ns| ns > 0)
    }

    /// Among many busy threads the sampler misses whole turns. Where one ended is a fair sample of it.
    fn ends_missed_turn(self, cpu_ns: u64, period_ns: u64) -> bool {
        let is_late = self.tick.time_ns >= self.tick.due_ns + period_ns;
        is_late && self.was_preempted && (2 * period_ns..=LONGEST_TURN_NS).contains(&cpu_ns)
    }

    /// What the thread used beyond one tick was spent where it could not stop: in a long system call.
    fn unstoppable_ns(self, cpu_ns: u64, period_ns: u64) -> u64 {
        let beyond_ns = cpu_ns.saturating_sub(self.tick.since_last_ns);
        if beyond_ns > period_ns / 4 { beyond_ns } else { 0 }
    }

    /// Whether the thread was on a CPU when the tick was due.
    fn was_on_cpu(self, later: Times, cpu_ns: u64, stopped_ns: u64) -> bool {
        if later.turns == self.times.turns {
            return true;
        }
        let displaced_ns = self.tick.time_ns.min(stopped_ns);
        // A tick that has long waited for a CPU often gets one because a thread has just woken.
        let ran_since_due = |ns: u64| ns <= cpu_ns.max(ORDINARY_DELAY_NS);
        self.was_preempted
            && (displaced_ns + SWITCH_NS).checked_sub(self.tick.due_ns).is_some_and(ran_since_due)
    }
}

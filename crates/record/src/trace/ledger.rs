//! How much of a thread's time its next sample stands for.

use super::activity::Times;

#[derive(Default)]
pub struct Ledger {
    first: Times,
    pub latest: Times,
    /// The CPU time up to which samples were taken.
    sampled_ns: u64,
    began_ns: u64,
    looked_ns: u64,
    /// The waiting time that samples stand for.
    waited_ns: u64,
}

impl Ledger {
    pub fn new(now_ns: u64, times: Times) -> Self {
        let (first, latest, sampled_ns) = (times, times, times.running_ns);
        Self { first, latest, sampled_ns, began_ns: now_ns, looked_ns: now_ns, waited_ns: 0 }
    }

    pub fn cpu_ns(&self) -> u64 {
        self.latest.running_ns.saturating_sub(self.first.running_ns)
    }

    /// The CPU time since the last sample, unless it is below `least_ns` and left for the next.
    pub fn take_running(&mut self, least_ns: u64) -> Option<u64> {
        let weight =
            self.latest.running_ns.checked_sub(self.sampled_ns).filter(|&ns| ns >= least_ns)?;
        self.sampled_ns = self.latest.running_ns;
        Some(weight)
    }

    /// Notes a look at the thread. If it was blocked, returns the time since the last look, but no
    /// more than it can have waited: on a busy machine we often get the CPU because it gave it up.
    pub fn take_waiting(&mut self, now_ns: u64, is_blocked: bool) -> u64 {
        let elapsed = now_ns - std::mem::replace(&mut self.looked_ns, now_ns);
        let queued = self.latest.queued_ns.saturating_sub(self.first.queued_ns);
        let unexplained =
            (now_ns - self.began_ns).saturating_sub(self.cpu_ns() + queued + self.waited_ns);
        let weight = if is_blocked { elapsed.min(unexplained) } else { 0 };
        self.waited_ns += weight;
        weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(running_ns: u64, queued_ns: u64) -> Times {
        Times { running_ns, queued_ns, turns: None }
    }

    #[test]
    fn a_late_look_counts_neither_running_nor_queueing_as_waiting() {
        let mut ledger = Ledger::new(1000, times(500, 70));
        ledger.latest = times(560, 100);
        assert_eq!(ledger.take_waiting(1100, true), 10);
        assert_eq!(ledger.take_waiting(1150, true), 50);
        assert_eq!(ledger.take_waiting(1160, false), 0);
        assert_eq!(ledger.take_waiting(1165, true), 5);
    }

    #[test]
    fn too_little_running_time_is_left_for_the_next_sample() {
        let mut ledger = Ledger::new(0, times(500, 0));
        ledger.latest = times(503, 0);
        assert_eq!(ledger.take_running(5), None);
        ledger.latest = times(510, 0);
        assert_eq!((ledger.take_running(5), ledger.take_running(5)), (Some(10), None));
    }
}

//! A thread's running and waiting time, and how much of each is accounted for.

use super::activity::Times;

#[derive(Default)]
pub struct Ledger {
    first: Times,
    pub latest: Times,
    /// The CPU time that `take_running` has given out, as the scheduler counts it.
    taken_ns: u64,
    began_ns: u64,
    looked_ns: u64,
    /// The waiting time that samples stand for.
    waited_ns: u64,
}

impl Ledger {
    pub fn new(now_ns: u64, times: Times) -> Self {
        let (first, latest, taken_ns) = (times, times, times.running_ns);
        Self { first, latest, taken_ns, began_ns: now_ns, looked_ns: now_ns, waited_ns: 0 }
    }

    pub fn cpu_ns(&self) -> u64 {
        self.latest.running_ns.saturating_sub(self.first.running_ns)
    }

    /// The CPU time since the last call.
    pub fn take_running(&mut self) -> u64 {
        let now_ns = self.latest.running_ns.max(self.taken_ns);
        now_ns - std::mem::replace(&mut self.taken_ns, now_ns)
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
}

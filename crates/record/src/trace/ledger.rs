//! A thread's running and waiting time, and how much of each is accounted for.

use super::activity::Times;

#[derive(Default)]
pub struct Ledger {
    first: Times,
    pub latest: Times,
    /// The CPU time that `take_running` has given out, as the scheduler counts it.
    taken_ns: u64,
    looked_ns: u64,
    /// When it was last found blocked, and its times then.
    blocked: (u64, Times),
    /// The waiting time until then that no sample stands for.
    unclaimed_ns: u64,
}

impl Ledger {
    pub fn new(now_ns: u64, times: Times) -> Self {
        let (first, latest, taken_ns) = (times, times, times.running_ns);
        Self {
            first,
            latest,
            taken_ns,
            looked_ns: now_ns,
            blocked: (now_ns, times),
            unclaimed_ns: 0,
        }
    }

    pub fn cpu_ns(&self) -> u64 {
        self.latest.running_ns.saturating_sub(self.first.running_ns)
    }

    /// The CPU time since the last call.
    pub fn take_running(&mut self) -> u64 {
        let now_ns = self.latest.running_ns.max(self.taken_ns);
        now_ns - std::mem::replace(&mut self.taken_ns, now_ns)
    }

    /// A look has found that the thread is not blocked.
    pub fn note_look(&mut self, now_ns: u64) {
        self.looked_ns = now_ns;
    }

    /// The CPU time since it was last found blocked.
    pub fn running_since_wait_ns(&self) -> u64 {
        self.latest.running_ns.saturating_sub(self.blocked.1.running_ns)
    }

    /// A look has found it in another wait. Returns the time since the last look, but no more than
    /// it can have waited: on a busy machine we often get the CPU because it gave it up.
    pub fn take_new_wait(&mut self, now_ns: u64) -> u64 {
        let queued_ns = self.latest.queued_ns.saturating_sub(self.blocked.1.queued_ns);
        let elapsed_ns = now_ns - self.looked_ns;
        let off_cpu_ns = self.take_same_wait(now_ns);
        let possible_ns = (self.unclaimed_ns + off_cpu_ns).saturating_sub(queued_ns);
        self.unclaimed_ns = possible_ns.saturating_sub(elapsed_ns);
        possible_ns.min(elapsed_ns)
    }

    /// A look has found it where it was last found blocked. Returns its time off the CPU since then,
    /// with what it has queued for one, which only our stops can have made it do.
    pub fn take_same_wait(&mut self, now_ns: u64) -> u64 {
        let off_cpu_ns = (now_ns - self.blocked.0).saturating_sub(self.running_since_wait_ns());
        (self.looked_ns, self.blocked) = (now_ns, (now_ns, self.latest));
        off_cpu_ns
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
        assert_eq!(ledger.take_new_wait(1100), 10);
        assert_eq!(ledger.take_new_wait(1150), 50);
        ledger.note_look(1160);
        assert_eq!(ledger.take_new_wait(1165), 5);
    }

    #[test]
    fn a_wait_that_we_interrupt_loses_no_time() {
        let mut ledger = Ledger::new(1000, times(0, 0));
        assert_eq!(ledger.take_new_wait(1010), 10);
        ledger.note_look(1020);
        ledger.latest = times(1, 15);
        assert_eq!(ledger.take_same_wait(1030), 19);
        assert_eq!(ledger.take_new_wait(1040), 10);
    }
}

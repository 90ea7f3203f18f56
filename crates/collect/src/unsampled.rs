//! Finds the CPU time that no sample stands for, and the threads that used it.
//!
//! One thread's samples differ from its CPU time by chance, in either direction: of three threads
//! that each run for a third of a period, one gets a whole sample. So only what is missing from all
//! threads together counts, and it goes to the kinds of thread, by name, from which it is missing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arcprof_profile::Thread;

/// Up to this part of a batch's CPU time may be missing without a row of its own.
const NEGLIGIBLE_PART: u64 = 100;
/// Less than this in a whole recording is put down to chance.
const FEWEST_PERIODS: u64 = 3;

pub struct Unsampled {
    /// The index of the metric that samples all CPU time.
    pub metric: u32,
    period_ns: u64,
    /// For each thread of the current batch, its CPU time less the weight of its samples.
    shortfalls: Vec<i64>,
    used_ns: u64,
    used_before_batch_ns: u64,
    /// What samples stand for, with what was found unsampled or negligible.
    settled_ns: u64,
    /// The CPU time of the windows that have ended.
    before_window_ns: u64,
    /// All that was found unsampled.
    pub found_ns: u64,
}

impl Unsampled {
    pub fn new(metric: u32, period_ns: u64) -> Self {
        let (shortfalls, used_ns, used_before_batch_ns, settled_ns, before_window_ns, found_ns) =
            Default::default();
        Self {
            metric,
            period_ns,
            shortfalls,
            used_ns,
            used_before_batch_ns,
            settled_ns,
            before_window_ns,
            found_ns,
        }
    }

    /// What is not known to be any thread's of the recording's `cpu_ns`, unless that is negligible.
    pub fn unowned_ns(&self, cpu_ns: u64) -> Option<u64> {
        let in_window_ns = cpu_ns.saturating_sub(self.before_window_ns);
        let least_ns = (FEWEST_PERIODS * self.period_ns).max(in_window_ns / NEGLIGIBLE_PART);
        cpu_ns.checked_sub(self.used_ns).filter(|&ns| ns >= least_ns)
    }

    /// What was too little to count in one window must not add up and be put into a later one.
    pub fn end_window(&mut self, cpu_ns: u64) {
        self.before_window_ns = cpu_ns;
        self.used_ns = self.used_ns.max(cpu_ns);
        self.used_before_batch_ns = self.used_ns;
        self.settled_ns = self.settled_ns.max(cpu_ns);
    }

    pub fn used(&mut self, thread: u32, ns: u64) {
        self.used_ns += ns;
        *self.shortfall(thread) += ns as i64;
    }

    pub fn sampled(&mut self, thread: u32, ns: u64) {
        self.settled_ns += ns;
        *self.shortfall(thread) -= ns as i64;
    }

    fn shortfall(&mut self, thread: u32) -> &mut i64 {
        let index = thread as usize;
        if index >= self.shortfalls.len() {
            self.shortfalls.resize(index + 1, 0);
        }
        &mut self.shortfalls[index]
    }

    /// Ends a batch, and returns the unsampled time of its `threads`, by index. `cpu_ns` is the
    /// kernel's count for the whole recording so far.
    pub fn settle(&mut self, threads: &[Thread], cpu_ns: u64) -> Vec<(u32, u64)> {
        let shortfalls = std::mem::take(&mut self.shortfalls);
        let in_batch =
            self.used_ns - std::mem::replace(&mut self.used_before_batch_ns, self.used_ns);
        let missing = cpu_ns.min(self.used_ns).saturating_sub(self.settled_ns);
        if missing <= in_batch / NEGLIGIBLE_PART {
            self.settled_ns += missing;
            return Vec::new();
        }
        if self.found_ns == 0 && missing < FEWEST_PERIODS * self.period_ns {
            return Vec::new();
        }
        let found = distribute(missing, threads, &shortfalls);
        let sum: u64 = found.iter().map(|(_, ns)| ns).sum();
        self.settled_ns += sum;
        self.found_ns += sum;
        found
    }
}

/// Gives no thread, and no kind of thread, more than it falls short by.
fn distribute(mut missing: u64, threads: &[Thread], shortfalls: &[i64]) -> Vec<(u32, u64)> {
    let mut kinds = BTreeMap::<_, Vec<(i64, u32)>>::new();
    for ((thread, &shortfall), index) in threads.iter().zip(shortfalls).zip(0..) {
        kinds.entry((&thread.process_name, &thread.name)).or_default().push((shortfall, index));
    }
    let sum = |members: &[(i64, u32)]| members.iter().map(|(ns, _)| ns).sum::<i64>().max(0) as u64;
    let mut kinds: Vec<_> = kinds.into_values().map(|members| (sum(&members), members)).collect();
    kinds.sort_by_key(|(shortfall, _)| Reverse(*shortfall));

    let mut found = Vec::new();
    for (shortfall, mut members) in kinds {
        let mut left = shortfall.min(missing);
        missing -= left;
        members.sort_by_key(|&(shortfall, _)| Reverse(shortfall));
        for (shortfall, index) in members {
            if left == 0 {
                break;
            }
            let part = left.min(shortfall as u64);
            left -= part;
            found.push((index, part));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each thread is its name, its CPU time and the weight of its samples. The period is 10.
    fn settle(unsampled: &mut Unsampled, threads: &[(&str, u64, u64)]) -> Vec<(u32, u64)> {
        for (&(_, used, sampled), index) in threads.iter().zip(0..) {
            unsampled.used(index, used);
            unsampled.sampled(index, sampled);
        }
        let named =
            |(name, ..): &(&str, _, _)| Thread { name: (*name).into(), ..Thread::default() };
        unsampled.settle(&threads.iter().map(named).collect::<Vec<_>>(), u64::MAX)
    }

    #[test]
    fn chance_is_not_missing_time() {
        let brief = [("a", 3, 0), ("b", 4, 10), ("c", 3, 0)].repeat(100);
        assert_eq!(settle(&mut Unsampled::new(0, 10), &brief), []);
    }

    #[test]
    fn missing_time_goes_to_the_kind_of_thread_that_lacks_it() {
        let threads = [("fair", 60, 0), ("fair", 60, 120), ("hidden", 50, 20), ("hidden", 20, 0)];
        assert_eq!(settle(&mut Unsampled::new(0, 10), &threads), [(2, 30), (3, 20)]);
    }

    #[test]
    fn a_window_gets_none_of_the_unowned_time_of_those_before() {
        let mut unsampled = Unsampled::new(0, 10);
        for cpu_ns in (1020..=102_000).step_by(1020) {
            assert_eq!(settle(&mut unsampled, &[("a", 1000, 1000)]), []);
            assert_eq!(unsampled.unowned_ns(cpu_ns), None);
            unsampled.end_window(cpu_ns);
        }
        assert_eq!(unsampled.unowned_ns(102_040), Some(40));
    }

    #[test]
    fn a_surplus_makes_up_for_a_later_shortfall() {
        let mut unsampled = Unsampled::new(0, 10);
        assert_eq!(settle(&mut unsampled, &[("a", 100, 140)]), []);
        assert_eq!(settle(&mut unsampled, &[("a", 100, 10)]), [(0, 50)]);
    }
}

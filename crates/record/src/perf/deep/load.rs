//! Lengthens the period where stops would slow a thread much, or queue up for the one tracer.

use arcprof_linux::now_ns;

/// A thread runs at least this many times as long as its stop takes.
const RUN_PER_STOP: u64 = 8;
/// The period is reconsidered after this many samples, or after they have cost this much.
const SAMPLES: u64 = 128;
const COST_NS: u64 = 30_000_000;
const LARGEST_STRETCH: u64 = 100;

pub(super) struct Load {
    pub period_ns: u64,
    wanted_ns: u64,
    since_ns: u64,
    samples: u64,
    cost_ns: u64,
}

impl Load {
    pub fn new(period_ns: u64) -> Self {
        Self { period_ns, wanted_ns: period_ns, since_ns: now_ns(), samples: 0, cost_ns: 0 }
    }

    /// `cost_ns` is our CPU time for these samples.
    pub fn add(&mut self, samples: u64, cost_ns: u64, time_ns: u64) {
        self.samples += samples;
        self.cost_ns += cost_ns * u64::from(samples > 0);
        if self.samples < SAMPLES && self.cost_ns < COST_NS {
            return;
        }
        let elapsed_ns = (time_ns - std::mem::replace(&mut self.since_ns, time_ns)).max(1);
        let for_the_thread = RUN_PER_STOP * self.cost_ns / self.samples;
        // The tracer is to be idle for half of the time.
        let for_the_tracer = self.period_ns as f64 * 2.0 * self.cost_ns as f64 / elapsed_ns as f64;
        let longest_ns = LARGEST_STRETCH * self.wanted_ns;
        self.period_ns =
            for_the_thread.max(for_the_tracer as u64).clamp(self.wanted_ns, longest_ns);
        (self.samples, self.cost_ns) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The period once that many threads have been stopped at this cost for a while.
    fn settled(threads: u64, cost_ns: u64) -> u64 {
        let mut load = Load::new(MS);
        let mut time_ns = load.since_ns;
        for _ in 0..2000 {
            time_ns += (load.period_ns + cost_ns).max(threads * cost_ns);
            load.add(threads, threads * cost_ns, time_ns);
        }
        load.period_ns
    }

    #[test]
    fn only_costly_or_very_many_stops_lengthen_the_period() {
        assert_eq!(settled(4, 40_000), MS);
        assert_eq!(settled(1, 2 * MS), 16 * MS);
        assert!(settled(100, 40_000).abs_diff(8 * MS) < MS / 10);
    }
}

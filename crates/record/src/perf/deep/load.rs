//! Lengthens the period where stops would cost much, or queue up for the one tracer.

/// A thread runs at least this many times as long as we work on its stop. At first samples are
/// worth more, since the run may be short.
const RUN_PER_STOP: u64 = 32;
const RUN_PER_EARLY_STOP: u64 = 6;
const EARLY_SAMPLES: u64 = 2000;
/// The period is reconsidered after this long, if there have been so many samples.
const INTERVAL_NS: u64 = 50_000_000;
const FEWEST_SAMPLES: u64 = 8;
/// Reading a new file's tables makes one stop costly, which says little of the next.
const LARGEST_STEP: u64 = 2;
const LARGEST_STRETCH: u64 = 100;

pub(super) struct Load {
    pub period_ns: u64,
    wanted_ns: u64,
    since_ns: u64,
    samples: u64,
    cost_ns: u64,
    all_samples: u64,
}

impl Load {
    pub fn new(period_ns: u64) -> Self {
        Self {
            period_ns,
            wanted_ns: period_ns,
            since_ns: 0,
            samples: 0,
            cost_ns: 0,
            all_samples: 0,
        }
    }

    /// `cost_ns` is our CPU time for these samples.
    pub fn add(&mut self, samples: u64, cost_ns: u64, time_ns: u64) {
        if samples == 0 {
            return;
        }
        if self.samples == 0 {
            self.since_ns = time_ns - cost_ns;
        }
        self.samples += samples;
        self.all_samples += samples;
        self.cost_ns += cost_ns;
        let elapsed_ns = time_ns - self.since_ns;
        if self.samples < FEWEST_SAMPLES || elapsed_ns < INTERVAL_NS {
            return;
        }
        let run = if self.all_samples < EARLY_SAMPLES { RUN_PER_EARLY_STOP } else { RUN_PER_STOP };
        let for_the_thread = run * self.cost_ns / self.samples;
        // The tracer is to be idle for half of the time.
        let for_the_tracer = self.period_ns as f64 * 2.0 * self.cost_ns as f64 / elapsed_ns as f64;
        let longest_ns = (LARGEST_STEP * self.period_ns).min(LARGEST_STRETCH * self.wanted_ns);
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
        let (mut load, mut time_ns) = (Load::new(MS), 0);
        for _ in 0..4000 {
            time_ns += (load.period_ns + cost_ns).max(threads * cost_ns);
            load.add(threads, threads * cost_ns, time_ns);
        }
        load.period_ns
    }

    #[test]
    fn only_costly_or_very_many_stops_lengthen_the_period() {
        assert_eq!(settled(4, 30_000), MS);
        assert_eq!(settled(1, 2 * MS), 64 * MS);
        assert!((8 * MS..10 * MS).contains(&settled(100, 40_000)));
    }
}

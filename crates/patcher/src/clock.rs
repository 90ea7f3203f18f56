//! Turns the processor's ticks into the monotonic clock.

use arcprof_linux::now_ns;

use crate::native::ticks;

/// A difference from the true clock is made up in this time.
const STEERING_NS: f64 = 50e6;
/// A larger one is made up at once.
const LARGEST_ERROR_NS: f64 = 50e3;
const FIRST_MEASURE_NS: u64 = 300_000;

/// Ticks and nanoseconds of one moment.
fn reading() -> (u64, u64) {
    let readings = [(); 4].map(|()| (ticks(), now_ns(), ticks()));
    let closest = readings.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    closest.map_or((0, 0), |(before, nanoseconds, after)| (before.midpoint(after), nanoseconds))
}

/// It has no steps, so that a short call which spans an adjustment keeps its duration.
#[derive(Clone, Copy)]
pub struct TickClock {
    first: (u64, u64),
    anchor: (u64, u64),
    ns_per_tick: f64,
}

impl TickClock {
    pub fn measure() -> Self {
        let first = reading();
        std::thread::sleep(std::time::Duration::from_nanos(FIRST_MEASURE_NS));
        let anchor = reading();
        Self { first, anchor, ns_per_tick: rate(first, anchor) }
    }

    pub fn adjust(&mut self) {
        let now @ (ticks, nanoseconds) = reading();
        let shown = self.time_ns(ticks);
        let error = nanoseconds.wrapping_sub(shown) as i64 as f64;
        let is_stale = nanoseconds.saturating_sub(self.anchor.1) as f64 > STEERING_NS;
        (self.anchor, self.ns_per_tick) = match is_stale || error.abs() > LARGEST_ERROR_NS {
            true => (now, rate(self.first, now)),
            false => ((ticks, shown), rate(self.first, now) * (1.0 + error / STEERING_NS)),
        };
    }

    pub fn time_ns(&self, ticks: u64) -> u64 {
        self.anchor.1.wrapping_add(self.span_ns(ticks.wrapping_sub(self.anchor.0)))
    }

    /// Both may be negative.
    pub fn span_ns(&self, ticks: u64) -> u64 {
        (ticks as i64 as f64 * self.ns_per_tick) as i64 as u64
    }

    pub fn ticks_in(&self, nanoseconds: u64) -> u64 {
        (nanoseconds as f64 / self.ns_per_tick) as u64
    }
}

fn rate(earlier: (u64, u64), later: (u64, u64)) -> f64 {
    later.1.saturating_sub(earlier.1).max(1) as f64
        / later.0.saturating_sub(earlier.0).max(1) as f64
}

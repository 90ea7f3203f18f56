//! Scales up the events that had a hardware counter for only part of the time.

use arcprof_collect::batch::RawSample;
use arcprof_profile::Caveat;

/// How long one kind of event was wanted, and how long it was counted.
#[derive(Clone, Copy, Default)]
pub(super) struct Coverage {
    pub wanted_ns: u64,
    pub counted_ns: u64,
}

impl Coverage {
    pub fn since(self, before: Self) -> Self {
        Self {
            wanted_ns: self.wanted_ns.saturating_sub(before.wanted_ns),
            counted_ns: self.counted_ns.saturating_sub(before.counted_ns),
        }
    }

    /// The two times are not read at one instant, so they always differ a little.
    fn is_partial(self) -> bool {
        self.counted_ns < self.wanted_ns - self.wanted_ns / 100
    }

    /// `samples` are those of the same stretch of time.
    pub fn scale<'a>(self, samples: impl Iterator<Item = &'a mut RawSample>) {
        if self.is_partial() && self.counted_ns > 0 {
            let scale = self.wanted_ns as f64 / self.counted_ns as f64;
            samples.for_each(|it| it.amount.weight = (it.amount.weight as f64 * scale) as u64);
        }
    }

    pub fn warning(self, event: &str) -> Option<Caveat> {
        let (event, counted_ns, wanted_ns) = (event.into(), self.counted_ns, self.wanted_ns);
        self.is_partial().then_some(match counted_ns {
            0 => Caveat::NoCounter { event },
            _ => Caveat::Multiplexed { event, counted_ns, wanted_ns },
        })
    }
}

#[cfg(test)]
mod tests {
    use arcprof_profile::Amount;

    use super::*;

    fn scaled(coverage: Coverage) -> u64 {
        let amount = Amount::new(1, 1000);
        let mut sample = RawSample {
            metric: 0,
            thread: 0,
            stack: 0,
            amount,
            time_ns: None,
            awaits_labels: None,
        };
        coverage.scale([&mut sample].into_iter());
        sample.amount.weight
    }

    #[test]
    fn an_event_that_took_turns_is_scaled_and_said_to_be() {
        let before = Coverage { wanted_ns: 500, counted_ns: 500 };
        let quarter = Coverage { wanted_ns: 4500, counted_ns: 1500 }.since(before);
        assert_eq!(scaled(quarter), 4000);
        assert!(quarter.warning("cycles").unwrap().to_string().contains("25.0% of the time"));

        let whole = Coverage { wanted_ns: 4000, counted_ns: 3990 };
        assert_eq!((scaled(whole), whole.warning("cycles")), (1000, None));
    }
}

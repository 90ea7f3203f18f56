//! Whether the total has grown past a limit by more than chance explains.

use super::{Diff, STANDARD_ERRORS, Side};
use crate::Unit;

/// With fewer runs, their spread says too little to be of use.
const FEWEST_RUNS: usize = 3;

/// By degrees of freedom, the values of Student's t that are as rare as three standard errors.
const STUDENT: [(f64, f64); 14] = [
    (2.0, 19.21),
    (3.0, 9.22),
    (4.0, 6.62),
    (5.0, 5.51),
    (6.0, 4.90),
    (7.0, 4.53),
    (8.0, 4.28),
    (10.0, 3.96),
    (12.0, 3.76),
    (15.0, 3.59),
    (20.0, 3.42),
    (30.0, 3.27),
    (50.0, 3.16),
    (100.0, 3.08),
];

impl Side<'_> {
    /// The variance of the total that the spread of merged runs shows, and its degrees of freedom.
    fn spread(&self) -> Option<(f64, f64)> {
        let times = &self.profile.run.cpu_ns_by_run;
        let is_cpu_time = self.profile.metrics[self.flat.metric].unit == Unit::CpuNanoseconds;
        let (runs, sum) = (times.len() as f64, times.iter().map(|&time| time as f64).sum::<f64>());
        (is_cpu_time && times.len() >= FEWEST_RUNS && sum > 0.0).then(|| {
            let squares: f64 = times.iter().map(|&time| (time as f64 - sum / runs).powi(2)).sum();
            let share = self.flat.all.weight as f64 / sum;
            (squares / (runs - 1.0) * runs * share * share, runs - 1.0)
        })
    }
}

impl Diff<'_> {
    /// Whether the noise includes the variation between runs, and not only that of sampling.
    pub fn knows_spread(&self) -> bool {
        self.sides.iter().all(|side| side.spread().is_some())
    }

    /// The growth of the total, in percent, above which the true growth is all but surely more than
    /// `limit`: if it were just that, this would be exceeded about once in 740 comparisons.
    pub fn limit_with_noise(&self, limit: f64) -> f64 {
        // This tests whether `new - (1 + limit) * old` is above 0, by Welch's method.
        let scales = [(1.0 + limit / 100.0).powi(2), 1.0];
        let (mut variance, mut uncertainty) = (0.0, 0.0);
        for (side, scale) in self.sides.iter().zip(scales) {
            variance += scale * side.variance;
            if let Some((spread, freedom)) = side.spread().filter(|_| self.knows_spread()) {
                variance += scale * spread;
                uncertainty += (scale * spread).powi(2) / freedom;
            }
        }
        let errors = match uncertainty > 0.0 {
            true => student(variance * variance / uncertainty),
            false => STANDARD_ERRORS,
        };
        limit + 100.0 * errors * variance.sqrt() / self.sides[0].flat.all.weight.max(1) as f64
    }
}

fn student(freedom: f64) -> f64 {
    STUDENT.iter().rfind(|&&(listed, _)| listed <= freedom).unwrap_or(&STUDENT[0]).1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::RngExt;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;
    use crate::analysis::Merger;
    use crate::testing::{MILLISECOND, profile};
    use crate::*;

    /// A run that takes `milliseconds`, give or take the share `jitter`, sampled at random moments.
    fn run(random: &mut TestRng, milliseconds: f64, jitter: f64) -> Profile {
        let normal = (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
        let time = milliseconds * (1.0 + jitter * normal);
        let moments = std::iter::successors(Some(0.0), |at| Some(at - random.random::<f64>().ln()));
        let samples = moments.skip(1).take_while(|&at| at < time).count();
        let mut profile = profile(&[("main;f", samples as u64)], &[]);
        profile.run.cpu_ns = Some((time * MILLISECOND as f64) as u64);
        profile
    }

    fn fails(old: &Profile, new: &Profile, limit: f64) -> bool {
        let metric = MetricId::from_index(0);
        let diff = Diff::new([(old, metric), (new, metric)]).unwrap();
        diff.overall().percent() > diff.limit_with_noise(limit)
    }

    /// How many of 1,000 comparisons fail at a limit of 5%.
    fn failures(growth: f64, runs: usize, jitter: f64) -> usize {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
        let mut merged = |milliseconds| {
            let mut merger = Merger::default();
            (0..runs).for_each(|_| merger.add(&run(&mut random, milliseconds, jitter)).unwrap());
            merger.finish()
        };
        (0..1000).filter(|_| fails(&merged(500.0), &merged(500.0 * growth), 5.0)).count()
    }

    #[test]
    fn sampling_noise_rarely_fails_even_at_the_limit() {
        assert_eq!(failures(1.0, 1, 0.0), 0);
        // 1.35 are expected, and more than 6 once in 2,000 seeds.
        assert!(failures(1.05, 1, 0.0) <= 6);
    }

    #[test]
    fn a_real_regression_fails() {
        assert!(failures(1.5, 1, 0.0) >= 990);
        assert!(failures(1.6, 8, 0.1) >= 990);
    }

    #[test]
    fn merged_runs_allow_for_a_machine_whose_speed_varies() {
        assert!(failures(1.05, 1, 0.15) > 50, "one run cannot show it");
        assert!(failures(1.05, 5, 0.15) <= 6);
    }

    #[test]
    fn time_without_samples_counts_and_hides_nothing() {
        let with_unsampled = |milliseconds: u64| {
            let mut profile = profile(&[("main;f", 10), ("rest", 1)], &[]);
            profile.functions[FunctionId::from_index(2)].kind = FunctionKind::Unsampled;
            let weight = milliseconds * MILLISECOND;
            profile.samples[SampleId::from_index(1)].amount = Amount::new(0, weight);
            profile
        };
        assert!(fails(&with_unsampled(2000), &with_unsampled(2500), 5.0));
        assert!(!fails(&with_unsampled(2000), &with_unsampled(2200), 5.0));
    }
}

//! Adds profiles up.

use crate::*;

#[derive(Debug, thiserror::Error)]
#[error(
    "it measures {found}, but the files before it measure {expected}; report on them separately"
)]
pub struct UnlikeUnits {
    found: String,
    expected: String,
}

/// Memory follows the distinct rows, not the number of profiles. Timelines are dropped, since
/// the profiles share no clock.
#[derive(Default)]
pub struct Merger {
    builder: ProfileBuilder,
    started: bool,
}

impl Merger {
    pub fn add(&mut self, profile: &Profile) -> Result<(), UnlikeUnits> {
        let metrics = self.add_metrics(profile)?;
        self.add_run(&profile.run);

        let builder = &mut self.builder;
        let modules = profile.modules.map(|module| builder.module(module.clone()));
        let files = profile.files.map(|path| builder.file(path));
        let source =
            |source: SourceLine| SourceLine { file: source.file.map(|id| files[id]), ..source };
        let functions = profile.functions.map(|function| {
            let module = function.module.map(|id| modules[id]);
            builder.function(Function {
                module,
                declared: source(function.declared),
                ..function.clone()
            })
        });
        let frame = |frame: &Frame| Frame {
            function: functions[frame.function],
            source: source(frame.source),
        };
        let locations = profile.locations.map(|location| {
            let inlined = location.inlined.iter().map(frame).collect();
            builder.location(Location {
                address: location.address,
                frame: frame(&location.frame),
                inlined,
            })
        });
        let mut stacks: Table<StackId, StackId> = Table::default();
        for stack in profile.stacks.rows() {
            stacks
                .push(builder.stack(stack.callers.map(|id| stacks[id]), locations[stack.location]));
        }
        let threads = profile.threads.map(|thread| builder.thread(thread.clone()));
        for &Sample { metric, thread, stack, amount } in profile.samples.rows() {
            builder.add_sample(Sample {
                metric: metrics[metric],
                thread: threads[thread],
                stack: stacks[stack],
                amount,
            });
        }
        for &CallArc { site, callee, calls } in &profile.arcs {
            builder.add_arc(CallArc {
                site: site.map(|id| locations[id]),
                callee: locations[callee],
                calls,
            });
        }
        Ok(())
    }

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }

    /// Metrics add up when they measure the same thing, at whatever rate.
    fn add_metrics(&mut self, profile: &Profile) -> Result<Table<MetricId, MetricId>, UnlikeUnits> {
        let known = self.builder.profile().metrics.clone();
        let same = |metric: &Metric| {
            known.iter().find(|(_, other)| {
                (metric.unit, metric.has_stacks) == (other.unit, other.has_stacks)
                    && (metric.unit != Unit::Events || metric.name == other.name)
            })
        };
        if self.started && !profile.metrics.rows().iter().any(|metric| same(metric).is_some()) {
            return Err(UnlikeUnits {
                found: describe(&profile.metrics),
                expected: describe(&known),
            });
        }
        Ok(profile.metrics.map(|metric| match same(metric) {
            Some((id, other)) => {
                if other.frequency != metric.frequency {
                    self.builder.run().warn(
                        "The files were sampled at different rates: compare times, not samples.",
                    );
                }
                id
            }
            None => self.builder.metric(metric.clone()),
        }))
    }

    fn add_run(&mut self, other: &Run) {
        let run = self.builder.run();
        if !std::mem::replace(&mut self.started, true) {
            *run = other.clone();
            return;
        }
        if run.command != other.command {
            run.command.clear();
        }
        run.cpu_ns = run.cpu_ns.zip(other.cpu_ns).map(|(ours, theirs)| ours.saturating_add(theirs));
        run.wall_ns = run.wall_ns.saturating_add(other.wall_ns);
        run.lost_samples = run.lost_samples.saturating_add(other.lost_samples);
        run.lost_calls = run.lost_calls.saturating_add(other.lost_calls);
        other.warnings.iter().for_each(|warning| run.warn(warning));
    }
}

fn describe(metrics: &Table<MetricId, Metric>) -> String {
    let describe = |metric: &Metric| {
        let what = match metric.unit {
            Unit::CpuNanoseconds => "CPU time",
            Unit::WaitNanoseconds => "waiting time",
            Unit::Instructions => "exact instructions",
            Unit::Events => &metric.name,
        };
        format!("{what} {} stacks", if metric.has_stacks { "with" } else { "without" })
    };
    metrics.rows().iter().map(describe).collect::<Vec<_>>().join(" and ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    #[test]
    fn samples_and_calls_add_up() {
        let mut merger = Merger::default();
        merger.add(&profile(&[("main;a", 1), ("main;b", 2)], &[("main", "a", 5)])).unwrap();
        merger.add(&profile(&[("main;b", 4), ("main;a", 8)], &[("main", "a", 6)])).unwrap();
        assert_eq!(merger.finish(), profile(&[("main;a", 9), ("main;b", 6)], &[("main", "a", 11)]));
    }

    #[test]
    fn unlike_units_are_refused() {
        let time = profile(&[("main;a", 1)], &[]);
        let mut steps = time.clone();
        steps.metrics[MetricId::from_index(0)].unit = Unit::Instructions;
        let mut merger = Merger::default();
        merger.add(&time).unwrap();
        assert!(merger.add(&steps).unwrap_err().to_string().contains("exact instructions"));
    }
}

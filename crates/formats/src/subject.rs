//! What is exported, and the names and figures that several formats share.

use arcprof_profile::analysis::{Grouping, with_estimated_stacks};
use arcprof_profile::text::{percent, quantity};
use arcprof_profile::*;
use arcprof_report::{Line, summary_lines};

/// Stands for the caller of a counted call that came from code that we know nothing of.
pub(crate) const OUTSIDE: &str = "(outside the profiled code)";

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub profile: &'a Profile,
    pub metric: MetricId,
    /// Give inlined functions frames of their own, in formats that cannot hide them later.
    pub inline: bool,
    /// Start each stack with its thread, in formats that know no threads.
    pub by_thread: bool,
}

impl<'a> Subject<'a> {
    pub fn new(profile: &'a Profile, metric: MetricId) -> Self {
        Self { profile, metric, inline: false, by_thread: false }
    }

    pub fn metric(&self) -> &'a Metric {
        &self.profile.metrics[self.metric]
    }

    /// Whether a format that has no units gets sampling periods, as other profilers write.
    pub fn counts_samples(&self) -> bool {
        self.metric().unit == Unit::CpuNanoseconds && self.metric().frequency > 0
    }

    /// Whether the numbers of samples alone give every share to within a point.
    pub(crate) fn has_equal_samples(&self) -> bool {
        let period = 1e9 / f64::from(self.metric().frequency);
        let error = |amount: Amount| (amount.weight as f64 - amount.samples as f64 * period).abs();
        let errors = self.profile.samples_of(self.metric).map(|sample| error(sample.amount));
        self.counts_samples() && errors.sum::<f64>() <= self.all().weight as f64 / 100.0
    }

    /// The one number for a format that has no units.
    pub(crate) fn count(&self, amount: Amount) -> u64 {
        if !self.counts_samples() {
            return amount.weight;
        }
        // Samples differ in weight, and time that was not sampled has none to count.
        let periods = amount.weight as f64 * f64::from(self.metric().frequency) / 1e9;
        (periods.round() as u64).max(amount.samples.min(1))
    }

    pub fn all(&self) -> Amount {
        self.profile.total_of(self.metric)
    }

    /// For a profile without stacks, a copy with estimated ones.
    pub fn estimate(&self) -> Option<Profile> {
        (!self.metric().has_stacks).then(|| with_estimated_stacks(self.profile, self.metric))
    }

    pub(crate) fn grouping(&self) -> Grouping {
        if self.inline { Grouping::Inline } else { Grouping::Function }
    }

    pub(crate) fn frames(
        &self,
        location: LocationId,
    ) -> impl Iterator<Item = FunctionId> + use<'a> {
        let depth = if self.inline { usize::MAX } else { 1 };
        self.profile.locations[location].frames().take(depth).map(|frame| frame.function)
    }

    pub fn title(&self) -> String {
        let mut modules = self.profile.modules.rows().iter();
        match (&self.profile.run.command, modules.find(|it| it.kind == ModuleKind::Executable)) {
            (command, _) if !command.is_empty() => command.clone(),
            (_, Some(program)) => program.name().into(),
            _ => "Profile".into(),
        }
    }

    pub fn summary(&self) -> Vec<Line> {
        summary_lines(self.profile, self.metric)
    }

    /// The summary for a format that cannot set warnings apart by style.
    pub(crate) fn summary_text(&self) -> Vec<String> {
        let text = |line: Line| match line.is_warning() {
            false => line.text,
            true => format!("Warning: {}", line.text),
        };
        self.summary().into_iter().map(text).collect()
    }

    /// `1.20 s (12.0%)`
    pub(crate) fn share(&self, weight: u64, whole: u64) -> String {
        format!("{} ({})", quantity(self.metric().unit, weight as f64), percent(weight, whole))
    }

    pub fn file(&self, source: SourceLine) -> Option<&'a str> {
        source.file.map(|file| self.profile.files[file].as_str())
    }

    pub fn thread_name(&self, thread: ThreadId) -> String {
        let Thread { tid, name, process_name, .. } = &self.profile.threads[thread];
        let name = [name, process_name].into_iter().find(|name| !name.is_empty());
        match (name, tid) {
            (None, 0) => "all threads".into(),
            (None, tid) => format!("thread {tid}"),
            (Some(name), 0) => name.clone(),
            (Some(name), tid) => format!("{name} ({tid})"),
        }
    }
}

//! The profile that is browsed.

use std::rc::Rc;
use std::time::Duration;

use arcprof_profile::text::{counted, duration};
use arcprof_profile::{Amount, Metric, MetricId, Profile, Sample, SampleId, Table, Unit};
use arcprof_report::{Line, summary_lines};

/// A saved profile, or a live one at one moment.
pub struct Snapshot {
    pub profile: Rc<Profile>,
    live: Option<Live>,
}

struct Live {
    /// The whole run's samples while the profile has the recent ones, and the other way round.
    other_samples: Table<SampleId, Sample>,
    is_recent: bool,
    half_life: Duration,
    /// Of the whole run, for each metric.
    summaries: Table<MetricId, Vec<Line>>,
}

impl Snapshot {
    pub fn saved(profile: Profile) -> Self {
        Self { profile: Rc::new(profile), live: None }
    }

    /// `recent` are the samples of `whole`, faded by `half_life`.
    pub fn live(whole: Profile, recent: Table<SampleId, Sample>, half_life: Duration) -> Self {
        let summaries = whole.metrics.ids().map(|id| summary_lines(&whole, id)).collect();
        let live = Live { other_samples: recent, is_recent: false, half_life, summaries };
        Self { profile: Rc::new(whole), live: Some(live) }
    }

    pub fn show_recent(&mut self, is_recent: bool) {
        let Some(live) = &mut self.live else { return };
        let is_recent = is_recent && !live.half_life.is_zero();
        if std::mem::replace(&mut live.is_recent, is_recent) != is_recent {
            std::mem::swap(&mut Rc::make_mut(&mut self.profile).samples, &mut live.other_samples);
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.live.is_some()
    }

    pub(crate) fn is_recent(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.is_recent)
    }

    /// What the numbers of `part`, which is this profile or a slice of it, are of.
    pub fn heading(&self, part: &Profile, metric: MetricId) -> String {
        let (amount, event) = (part.total_of(metric), &part.metrics[metric]);
        let (name, samples) = (&event.name, counted(amount.samples, "sample"));
        let Some(live) = &self.live else {
            return format!("Shares are of {}", describe(event, amount));
        };
        let time = duration(self.profile.run.wall_ns);
        if !live.is_recent {
            return format!("At {time}: all {samples} of {name}");
        }
        let (samples, half_life) =
            (counted(amount.samples, "recent sample"), live.half_life.as_secs_f64());
        format!("At {time}: {samples} of {name}, fading by half in {half_life} s")
    }

    /// Of the whole run.
    pub fn summary(&self, metric: MetricId) -> Vec<Line> {
        match &self.live {
            Some(live) => live.summaries[metric].clone(),
            None => summary_lines(&self.profile, metric),
        }
    }
}

fn describe(event: &Metric, amount: Amount) -> String {
    let (name, samples) = (&event.name, counted(amount.samples, "sample"));
    let (time, count) = (duration(amount.weight), counted(amount.weight, event.unit.noun()));
    match event.unit {
        _ if event.parts.is_some() => {
            format!("{time} of {name}, running and waiting, in {samples}")
        }
        unit if unit.is_time() => format!("{time} of {name}, in {samples}"),
        _ if event.is_exact => format!("{count} ({name}), counted exactly"),
        Unit::Events if amount.samples == amount.weight => format!("{samples} ({name})"),
        _ => format!("{count} ({name}), in {samples}"),
    }
}

//! The table of functions, for the screen and for plain output.

use std::cmp::Reverse;
use std::time::Duration;

use arcprof_profile::analysis::{Flat, GroupId, Grouping};
use arcprof_profile::names::Pattern;
use arcprof_profile::text::{count, counted, duration, file_name, percent};
use arcprof_profile::{
    Amount, FunctionId, FunctionKind, MetricId, Profile, Sample, SampleId, Table,
};
use arcprof_report::table::{Column, TextTable, heat};
use arcprof_report::{Line, summary_lines};

use arcprof_collect::History;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    #[value(name = "self")]
    Own,
    Total,
    Calls,
    Name,
}

impl Sort {
    pub fn next(self) -> Self {
        match self {
            Self::Own => Self::Total,
            Self::Total => Self::Calls,
            Self::Calls => Self::Name,
            Self::Name => Self::Own,
        }
    }

    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map(|it| it.get_name().to_owned())
            .unwrap_or_default()
    }
}

/// The history at one moment, which stays as it is during a pause.
pub struct Snapshot {
    pub profile: Profile,
    /// The whole run's samples while the profile has the recent ones, and the other way round.
    other_samples: Table<SampleId, Sample>,
    pub is_recent: bool,
    half_life: Duration,
    /// Of the whole run, for each metric.
    pub summaries: Table<MetricId, Vec<Line>>,
}

impl Snapshot {
    pub fn new(history: &History, is_recent: bool) -> Self {
        let profile = history.whole();
        let summaries = profile.metrics.iter().map(|(id, _)| summary_lines(&profile, id)).collect();
        let (other_samples, half_life) = (history.recent(), history.half_life);
        let mut snapshot = Self { profile, other_samples, is_recent: false, half_life, summaries };
        snapshot.show_recent(is_recent);
        snapshot
    }

    pub fn show_recent(&mut self, is_recent: bool) {
        let is_recent = is_recent && !self.half_life.is_zero();
        if std::mem::replace(&mut self.is_recent, is_recent) != is_recent {
            std::mem::swap(&mut self.profile.samples, &mut self.other_samples);
        }
    }

    pub fn flat(&self, metric: MetricId) -> Flat {
        Flat::new(&self.profile, metric, Grouping::Function)
    }

    /// What the numbers below it are of.
    pub fn heading(&self, metric: MetricId) -> String {
        let Profile { run, metrics, .. } = &self.profile;
        let amount = self.profile.total_of(metric);
        let (time, event) = (duration(run.wall_ns), &metrics[metric].name);
        if !self.is_recent {
            return format!("At {time}: all {} of {event}", counted(amount.samples, "sample"));
        }
        let (samples, half_life) =
            (counted(amount.samples, "recent sample"), self.half_life.as_secs_f64());
        format!("At {time}: {samples} of {event}, fading by half in {half_life} s")
    }

    pub fn warnings(&self, metric: MetricId) -> impl Iterator<Item = &str> {
        let lines = self.summaries[metric].iter();
        lines.filter(|line| line.is_warning()).map(|line| line.text.as_str())
    }
}

/// Which functions are listed, and in what order.
pub struct Listing {
    pub sort: Sort,
    pub filter: String,
}

pub struct Entry {
    pub function: FunctionId,
    pub group: GroupId,
    pub is_counting: bool,
}

impl Listing {
    pub fn entries(&self, profile: &Profile, flat: &Flat) -> Vec<Entry> {
        let filter = self.filter.to_lowercase();
        let holds = |text: &str| filter.is_empty() || text.to_lowercase().contains(&filter);
        let pattern = Pattern::new(&self.filter);
        let entry = |id| {
            let (group, row) = (flat.group(id), &flat.rows[id]);
            let is_listed = (row.total != Amount::default() || row.calls.is_some())
                && (holds(&group.name(profile))
                    || pattern.fit(&group.name(profile), "").is_some()
                    || group.module(profile).is_some_and(|it| holds(&it.name())));
            let function = group.function().filter(|_| is_listed)?;
            let is_counting = profile.functions[function].kind == FunctionKind::Counting;
            Some(Entry { function, group: id, is_counting })
        };
        let mut entries: Vec<_> = flat.hottest(profile).into_iter().filter_map(entry).collect();
        match self.sort {
            Sort::Own => {}
            Sort::Total => {
                entries.sort_by_key(|entry| Reverse(flat.rows[entry.group].total.weight))
            }
            Sort::Calls => entries.sort_by_key(|entry| Reverse(flat.rows[entry.group].calls)),
            Sort::Name => entries.sort_by_key(|entry| &profile.functions[entry.function].name),
        }
        entries
    }
}

/// Shares are of all samples, whatever is listed.
pub fn text_table(profile: &Profile, flat: &Flat, entries: &[Entry]) -> TextTable {
    let mut table = TextTable::new(vec![
        Column::number("Self"),
        Column::number("Samples").optional(2),
        Column::number("Total"),
        Column::number("Calls so far"),
        Column::text("Module").optional(1),
        Column::text("Function"),
    ]);
    let mut uses = std::collections::HashMap::<_, u32>::new();
    for function in profile.functions.rows().iter().filter(|function| function.size > 0) {
        *uses.entry((function.module, &function.name)).or_default() += 1;
    }
    for entry in entries {
        let (row, function) = (&flat.rows[entry.group], &profile.functions[entry.function]);
        let name = &function.name;
        let label = match (uses.get(&(function.module, name)), function.declared.file) {
            (None | Some(1), _) => name.clone(),
            (_, Some(file)) => format!("{name} [{}]", file_name(&profile.files[file])),
            (_, None) => format!("{name} [{:#x}]", function.start.0),
        };
        let cells = vec![
            format!("{:>6}", percent(row.own.weight, flat.all.weight)),
            count(row.own.samples),
            format!("{:>6}", percent(row.total.weight, flat.all.weight)),
            row.calls.map(count).unwrap_or_default(),
            profile.module_of(function).map(|module| module.name().into()).unwrap_or_default(),
            label,
        ];
        table.row(heat(row.own.weight, flat.all.weight), cells);
    }
    table
}

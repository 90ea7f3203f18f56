//! The options that choose a part of a profile.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, bail};
use arcprof_profile::analysis::{Filter, LabelTest, Merger, Tasks, TimeRange};
use arcprof_profile::text::parse_duration;
use arcprof_profile::{MetricId, Profile, Run, Scope};
use clap::{Args, FromArgMatches};
use regex::Regex;

use super::SymbolOptions;
use super::files::{read_into, say_unused_binaries};
use super::folders::Files;
use super::sum::Sum;

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing samples")]
pub struct Selection {
    /// Keep only this thread; the name may be a glob; repeat for several
    #[arg(long = "thread", value_name = "NAME|TID")]
    threads: Vec<String>,

    /// Keep only this process; the name may be a glob; repeat for several
    #[arg(long = "process", value_name = "NAME|PID")]
    processes: Vec<String>,

    /// Keep only what happened from this many seconds into the run
    #[arg(long, value_name = "S", value_parser = time_into_run, allow_negative_numbers = true)]
    from: Option<u64>,

    /// Keep only what happened before this many seconds into the run
    #[arg(long, value_name = "S", value_parser = time_into_run, allow_negative_numbers = true)]
    to: Option<u64>,

    /// Keep only the stacks that hold a matching function
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,

    /// Drop the stacks that hold a matching function
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,

    /// Keep only what has such a label, as in kind=2, user!=web or 'size>4096'; repeat for several
    #[arg(long = "where", value_name = "TEST")]
    tests: Vec<LabelTest>,

    /// Keep only what happened in probed calls that took longer, as in 1ms or 250us
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    slower_than: Option<u64>,

    /// The event to show, if the profile has several [default: the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
}

fn time_into_run(text: &str) -> Result<u64, &'static str> {
    let time = parse_duration(text).or_else(|_| parse_duration(&format!("{text}s")));
    time.or(Err("give the seconds since the start, such as 2.5, or a time such as 300ms"))
}

impl Selection {
    /// For a command that has a parser of its own.
    pub fn from_options(options: &[String]) -> Result<Self, clap::Error> {
        let parser = Self::augment_args(clap::Command::new("arcprof").no_binary_name(true));
        Self::from_arg_matches(&parser.try_get_matches_from(options)?)
    }

    /// All but the range of time, which `read` has cut out.
    pub fn filter(&self) -> Filter {
        let (focus, ignore) = (self.focus.clone(), self.ignore.clone());
        let tasks = Tasks { threads: self.threads.clone(), processes: self.processes.clone() };
        Filter { tasks, focus, ignore, tests: self.tests.clone(), slower_than: self.slower_than }
    }

    fn range(&self) -> Option<TimeRange> {
        let range = TimeRange { from_ns: self.from.unwrap_or(0), to_ns: self.to };
        self.from.or(self.to).map(|_| range)
    }

    pub fn names_event(&self) -> bool {
        self.event.is_some()
    }

    /// For a profile that is written to a file, from which what the filter drops is gone.
    pub fn narrow_scope(&self, run: &mut Run) {
        let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
        let mut options = Vec::new();
        options.extend(self.threads.iter().map(|name| format!("--thread {name}")));
        options.extend(self.processes.iter().map(|name| format!("--process {name}")));
        options.extend(self.from.map(|time| format!("--from {}", seconds(time))));
        options.extend(self.to.map(|time| format!("--to {}", seconds(time))));
        options.extend(self.focus.iter().map(|pattern| format!("--focus {pattern}")));
        options.extend(self.ignore.iter().map(|pattern| format!("--ignore {pattern}")));
        options.extend(self.tests.iter().map(|test| format!("--where {test}")));
        options.extend(self.slower_than.map(|time| format!("--slower-than {time}ns")));
        let narrow = |mut scope: Scope| {
            scope.filters.extend(options.iter().cloned());
            scope
        };
        run.scopes = std::mem::take(&mut run.scopes).into_iter().map(narrow).collect();
    }

    /// The sum of the files in the range of time. A single profile keeps its timeline.
    pub fn read(&self, files: &[PathBuf], symbols: &SymbolOptions) -> Result<Profile> {
        let profile = self.add_up(files, symbols, Merger::default)?.finish()?;
        say_unused_binaries(&profile, symbols).map(|()| profile)
    }

    /// The same in the form that `merger` gives it, even if there is only one file.
    pub fn read_merged(
        &self,
        files: &[PathBuf],
        symbols: &SymbolOptions,
        merger: fn() -> Merger,
    ) -> Result<Profile> {
        let profile = self.add_up(files, symbols, merger)?.merged()?;
        say_unused_binaries(&profile, symbols).map(|()| profile)
    }

    fn add_up(
        &self,
        inputs: &[PathBuf],
        symbols: &SymbolOptions,
        merger: fn() -> Merger,
    ) -> Result<Sum> {
        const MOST_LISTINGS: usize = 5;
        self.filter().check_size().map_err(anyhow::Error::msg)?;
        if self.to.is_some_and(|to_ns| to_ns <= self.from.unwrap_or(0)) {
            let message = "--to must be later than --from, which is 0 unless it is given\n";
            return Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).into());
        }
        let mut listings = 1;
        loop {
            let files = Files::of(inputs)?;
            match self.add_files(&files, symbols, merger) {
                Err(_) if listings < MOST_LISTINGS && files.have_changed() => listings += 1,
                outcome => return outcome,
            }
        }
    }

    /// The range is cut out of each profile, since a sum has no timeline.
    fn add_files(
        &self,
        files: &Files,
        symbols: &SymbolOptions,
        merger: fn() -> Merger,
    ) -> Result<Sum> {
        let (sum, range, latest_end) = (Sum::new(merger), self.range(), Mutex::new(None));
        let latest_end = || latest_end.lock().expect("nothing panics with it");
        let delays = range.map(|_| files.delays()).transpose()?;
        read_into(&files.paths, symbols, &|path, mut profile| {
            if let Some((range, delay_of)) = range.zip(delays.as_ref()) {
                let (delay_ns, mut latest) = (delay_of(path, &profile), latest_end());
                let end_ns = TimeRange::end_of(&profile);
                *latest = end_ns.map(|it| it.saturating_add(delay_ns.unwrap_or(0))).max(*latest);
                drop(latest);
                match delay_ns {
                    Some(delay_ns) if !range.cut_window(&mut profile, delay_ns) => return Ok(()),
                    Some(_) => {}
                    None => range.cut(&mut profile),
                }
            }
            sum.add(path, profile)
        })?;
        range.map_or(Ok(()), |range| range.check(*latest_end())).map_err(anyhow::Error::msg)?;
        Ok(sum)
    }

    /// The filtered sum of the files, and the metric to show, which may be wall-clock time.
    pub fn load(&self, files: &[PathBuf], symbols: &SymbolOptions) -> Result<(Profile, MetricId)> {
        let mut profile = self.read(files, symbols)?;
        profile.add_wall();
        self.apply(profile, None)
    }

    /// Without `--event`, the metric is `preferred` or else the first.
    pub fn metric(&self, profile: &Profile, preferred: Option<MetricId>) -> Result<MetricId> {
        let metrics = &profile.metrics;
        let metric = match &self.event {
            Some(event) => metrics.ids().find(|&id| metrics[id].name == *event),
            None => preferred.or(metrics.ids().next()),
        };
        let Some(metric) = metric else {
            let names: Vec<_> = metrics.rows().iter().map(|metric| metric.name.as_str()).collect();
            bail!("the profile has no such event; choose among: {}", names.join(", "));
        };
        Ok(metric)
    }

    /// Filters what `read` has returned.
    pub fn apply(
        &self,
        profile: Profile,
        preferred: Option<MetricId>,
    ) -> Result<(Profile, MetricId)> {
        let (metric, filter) = (self.metric(&profile, preferred)?, self.filter());
        filter.check(&profile, metric).map_err(anyhow::Error::msg)?;
        Ok((filter.apply(profile, metric), metric))
    }
}

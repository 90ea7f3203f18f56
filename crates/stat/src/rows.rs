//! The figures that are printed: means over the runs, their errors, and ratios between events.

use crate::Event;
use crate::run::Measurement;

/// An event, the one that it is divided by, a factor, and the unit of the result.
const RATIOS: [(&str, &str, f64, &str); 10] = [
    ("instructions", "cycles", 1.0, "insn per cycle"),
    ("branch-misses", "branches", 100.0, "% of all branches"),
    ("cache-misses", "cache-references", 100.0, "% of all cache refs"),
    ("stalled-cycles-frontend", "cycles", 100.0, "% frontend cycles idle"),
    ("stalled-cycles-backend", "cycles", 100.0, "% backend cycles idle"),
    ("L1-dcache-load-misses", "L1-dcache-loads", 100.0, "% of all L1-dcache loads"),
    ("L1-icache-load-misses", "L1-icache-loads", 100.0, "% of all L1-icache loads"),
    ("LLC-load-misses", "LLC-loads", 100.0, "% of all LLC loads"),
    ("dTLB-load-misses", "dTLB-loads", 100.0, "% of all dTLB loads"),
    ("iTLB-load-misses", "iTLB-loads", 100.0, "% of all iTLB loads"),
];

#[derive(Clone, Copy)]
pub struct Mean {
    pub value: f64,
    /// The standard error of the mean; 0 for a single run.
    pub error: f64,
}

impl Mean {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<_> = values.collect();
        let runs = values.len() as f64;
        let value = values.iter().sum::<f64>() / runs;
        let squares: f64 = values.iter().map(|it| (it - value).powi(2)).sum();
        let error = (squares / (runs - 1.0).max(1.0) / runs).sqrt();
        (!values.is_empty()).then_some(Self { value, error })
    }

    pub fn error_percent(self) -> f64 {
        if self.value > 0.0 { 100.0 * self.error / self.value } else { 0.0 }
    }
}

pub struct Row<'a> {
    pub event: &'a Event,
    pub name: String,
    /// In nanoseconds for a time; or else why there is no count.
    pub count: Result<Mean, &'static str>,
    pub running_ns: u64,
    /// Below 100, the count is an estimate.
    pub running_percent: f64,
    pub ratio: Option<(f64, &'static str)>,
    /// Whether it leaves out the kernel, and user mode. Only like events have a ratio.
    modes: (bool, bool),
}

/// `runs` is not empty.
pub fn rows<'a>(events: &'a [Event], runs: &[Measurement]) -> Vec<Row<'a>> {
    let mut rows = Vec::from_iter(events.iter().enumerate().map(|(at, it)| row(it, at, runs)));
    let elapsed_ns = Mean::of(runs.iter().map(|run| run.elapsed.as_nanos() as f64));
    for index in 0..rows.len() {
        rows[index].ratio = ratio(&rows[index], &rows, elapsed_ns.map_or(0.0, |it| it.value));
    }
    rows
}

fn row<'a>(event: &'a Event, index: usize, runs: &[Measurement]) -> Row<'a> {
    let readings = || runs.iter().filter_map(|run| run.counts[index].reading);
    // An event that was never enabled is one of threads that never ran.
    let counted = readings().filter(|it| it.running_ns > 0 || it.enabled_ns == 0);
    let absence = if readings().next().is_some() { "<not counted>" } else { "<not supported>" };
    let (running_ns, enabled_ns) =
        readings().fold((0, 0), |sum, it| (sum.0 + it.running_ns, sum.1 + it.enabled_ns));
    let (lacks_kernel, kind) = (runs[0].counts[index].lacks_kernel, event.kind());
    Row {
        event,
        name: format!("{}{}", event.name(), if lacks_kernel { ":u" } else { "" }),
        count: Mean::of(counted.map(|it| it.count)).ok_or(absence),
        running_ns: running_ns / runs.len() as u64,
        running_percent: match running_ns < enabled_ns {
            true => 100.0 * running_ns as f64 / enabled_ns as f64,
            false => 100.0,
        },
        ratio: None,
        modes: (
            lacks_kernel || kind.is_some_and(|it| it.is_user_only()),
            kind.is_some_and(|it| it.is_kernel_only()),
        ),
    }
}

fn ratio(row: &Row, all: &[Row], elapsed_ns: f64) -> Option<(f64, &'static str)> {
    let (kind, count) = (row.event.kind()?, row.count.ok()?.value);
    let count_of = |test: &dyn Fn(&Row) -> bool| {
        let counts = all.iter().filter(|it| test(it)).filter_map(|it| it.count.ok());
        counts.map(|mean| mean.value).find(|&value| value > 0.0)
    };
    if kind.is_clock() {
        return (elapsed_ns > 0.0).then(|| (count / elapsed_ns, "CPUs utilized"));
    }
    if let Some((_, whole, factor, unit)) = RATIOS.into_iter().find(|(part, ..)| kind.is(part))
        && let Some(whole) =
            count_of(&|it| it.modes == row.modes && it.event.kind().is_some_and(|it| it.is(whole)))
    {
        return Some((factor * count / whole, unit));
    }
    let per_ns = count / count_of(&|it| it.event.is_clock() && it.modes == (false, false))?;
    if kind.is("cycles") {
        return Some((per_ns, "GHz"));
    }
    let scales = [(1.0, "G/sec"), (1e3, "M/sec"), (1e6, "K/sec")];
    let fitting = scales.into_iter().find(|(scale, _)| per_ns * scale >= 1.0);
    let (scale, unit) = fitting.unwrap_or((1e9, "/sec"));
    Some((per_ns * scale, unit))
}

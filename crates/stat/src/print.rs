//! The three layouts of `perf stat`, which scripts read.

use std::io::{self, Write};

use arcprof_linux::launch::command_line;
use arcprof_profile::text::{count, printable};
use arcprof_record::Target;
use serde::Serialize;

use crate::rows::{Mean, Row, rows};
use crate::{Event, Measurement, Options};

const FILE_HEADING: &str = "# started on ";

pub enum Layout {
    Table,
    /// With this between the fields.
    Separated(String),
    /// An object on each line.
    Json,
}

pub struct Printer<'a> {
    pub options: &'a Options,
    pub layout: Layout,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct JsonRow<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<f64>,
    counter_value: String,
    unit: &'a str,
    event: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    variance: Option<f64>,
    event_runtime: u64,
    pcnt_running: f64,
    metric_value: f64,
    metric_unit: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    notes: &'a [String],
}

/// Whether this is how a file of counts begins.
pub fn begins_counts(text: &str) -> bool {
    [FILE_HEADING, r#"{"counter-value""#, r#"{"interval""#].iter().any(|it| text.starts_with(it))
}

impl Printer<'_> {
    pub fn write_file_heading(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.layout {
            Layout::Json => Ok(()),
            _ => writeln!(out, "{FILE_HEADING}{}\n", local_time().trim_end()),
        }
    }

    pub fn write_interval(&self, out: &mut dyn Write, interval: Measurement) -> io::Result<()> {
        if matches!(self.layout, Layout::Table) && interval.since_start == interval.elapsed {
            writeln!(out, "#{:>15} {:>18} unit events", "time", "counts")?;
        }
        let (time, runs) = (interval.since_start.as_secs_f64(), [interval]);
        self.write_rows(out, &runs, Some(time))?;
        self.write_notes(out, &runs[0].notes)
    }

    /// `runs` is not empty.
    pub fn write_runs(&self, out: &mut dyn Write, runs: &[Measurement]) -> io::Result<()> {
        if !matches!(self.layout, Layout::Table) {
            self.write_rows(out, runs, None)?;
            return self.write_notes(out, &runs[0].notes);
        }
        let repeats =
            if runs.len() > 1 { format!(" ({} runs)", runs.len()) } else { String::new() };
        writeln!(out, "\n Performance counter stats for {}{repeats}:\n", printable(&self.title()))?;
        self.write_rows(out, runs, None)?;
        let elapsed = Mean::of(runs.iter().map(|run| run.elapsed.as_secs_f64()));
        if let Some(mean @ Mean { value, error }) = elapsed.filter(|_| runs.len() > 1) {
            let percent = mean.error_percent();
            writeln!(
                out,
                "\n{value:18.6} +- {error:.6} seconds time elapsed  ( +-{percent:6.2}% )"
            )?;
        } else {
            writeln!(out, "\n{:18.9} seconds time elapsed", runs[0].elapsed.as_secs_f64())?;
            if let Some([user, system]) =
                runs[0].cpu_times.map(|times| times.map(|it| it.as_secs_f64()))
            {
                writeln!(out, "\n{user:18.9} seconds user\n{system:18.9} seconds sys")?;
            }
        }
        writeln!(out)?;
        self.write_notes(out, &runs[0].notes)
    }

    fn title(&self) -> String {
        let list = |ids: &[u32]| Vec::from_iter(ids.iter().map(u32::to_string)).join(",");
        match &self.options.target {
            Target::Command(command) => format!("'{}'", command_line(command)),
            Target::Processes(pids) => format!("process id '{}'", list(pids)),
            Target::Threads(tids) => format!("thread id '{}'", list(tids)),
            Target::Cgroup(folder) => format!("cgroup '{}'", folder.display()),
            Target::Machine => "'system wide'".into(),
        }
    }

    fn write_notes(&self, out: &mut dyn Write, notes: &[String]) -> io::Result<()> {
        match self.layout {
            Layout::Json => Ok(()),
            _ => notes.iter().try_for_each(|note| writeln!(out, "# {}", printable(note))),
        }
    }

    fn write_rows(
        &self,
        out: &mut dyn Write,
        runs: &[Measurement],
        time: Option<f64>,
    ) -> io::Result<()> {
        for row in rows(&self.options.events, runs) {
            let error =
                (self.options.repeats > 1).then(|| row.count.map_or(0.0, Mean::error_percent));
            let line = match &self.layout {
                Layout::Table => table_line(&row, error, time),
                Layout::Separated(separator) => fields(&row, error, time).join(separator),
                Layout::Json => serde_json::to_string(&json(&row, error, time, &runs[0].notes))?,
            };
            writeln!(out, "{line}")?;
        }
        Ok(())
    }
}

fn unit(row: &Row) -> &'static str {
    match row.event {
        Event::Perf(_) if row.event.is_clock() => "msec",
        Event::Perf(_) => "",
        _ => "ns",
    }
}

/// `number` is given it in the row's unit.
fn value(row: &Row, number: impl Fn(f64) -> String) -> String {
    let scale = if row.event.is_clock() { 1e6 } else { 1.0 };
    row.count.map_or_else(Into::into, |mean| number(mean.value / scale))
}

fn table_line(row: &Row, error: Option<f64>, time: Option<f64>) -> String {
    let value = value(row, |it| match (row.event.is_clock(), (it * 100.0).round() as u64) {
        (true, hundredths) => format!("{}.{:02}", count(hundredths / 100), hundredths % 100),
        (false, _) => count(it.round() as u64),
    });
    let time = time.map(|time| format!("{time:16.9} ")).unwrap_or_default();
    let ratio = row.ratio.map(|(value, unit)| format!("# {value:8.3} {unit}")).unwrap_or_default();
    let mut line =
        format!("{time}{value:>18} {:4} {:32} {ratio:34}", unit(row), printable(&row.name));
    if let Some(error) = error.filter(|_| row.count.is_ok()) {
        line += &format!("  ( +-{error:6.2}% )");
    }
    if row.running_percent < 99.995 {
        line += &format!("  ({:.2}%)", row.running_percent);
    }
    line.trim_end().into()
}

fn fields(row: &Row, error: Option<f64>, time: Option<f64>) -> Vec<String> {
    let decimals = if row.event.is_clock() { 2 } else { 0 };
    let mut fields = Vec::from_iter(time.map(|time| format!("{time:16.9}")));
    fields.extend([
        value(row, |it| format!("{it:.decimals$}")),
        unit(row).into(),
        row.name.clone(),
    ]);
    fields.extend(error.map(|error| format!("{error:.2}%")));
    fields.extend([row.running_ns.to_string(), format!("{:.2}", row.running_percent)]);
    fields.extend(
        row.ratio.map_or_else(Default::default, |(it, unit)| [format!("{it:.3}"), unit.into()]),
    );
    fields
}

fn json<'a>(
    row: &'a Row,
    error: Option<f64>,
    time: Option<f64>,
    notes: &'a [String],
) -> JsonRow<'a> {
    let (metric_value, metric_unit) = row.ratio.unwrap_or_default();
    JsonRow {
        interval: time,
        counter_value: value(row, |it| format!("{it:.6}")),
        unit: unit(row),
        event: &row.name,
        variance: error,
        event_runtime: row.running_ns,
        pcnt_running: row.running_percent,
        metric_value,
        metric_unit,
        notes,
    }
}

fn local_time() -> String {
    let mut text = [0u8; 64];
    // SAFETY: `time` takes a null pointer, and `ctime_r` writes at most 26 bytes.
    unsafe { libc::ctime_r(&libc::time(std::ptr::null_mut()), text.as_mut_ptr().cast()) };
    String::from_utf8_lossy(&text).trim_end_matches('\0').into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::counter::Reading;
    use crate::run::Count;

    /// Two seconds, in which `cycles` had a counter for a quarter of the time, and `branches` none.
    fn run(instructions: f64) -> Measurement {
        let reading = |count, running_ns| Some(Reading { count, enabled_ns: 1000, running_ns });
        let readings = [
            reading(1e9, 1000),
            reading(3e9, 250),
            reading(instructions, 1000),
            reading(0.0, 0),
            None,
        ];
        let elapsed = Duration::from_secs(2);
        let counts = readings.map(|reading| Count { reading, lacks_kernel: false }).into();
        Measurement { counts, elapsed, since_start: elapsed, cpu_times: None, notes: Vec::new() }
    }

    fn printed(layout: Layout, runs: &[Measurement]) -> String {
        let events = ["task-clock", "cycles", "instructions", "branches", "cache-misses"];
        let options = Options {
            target: Target::Machine,
            command: Vec::new(),
            events: events.map(|name| name.parse().unwrap()).into(),
            inherits: true,
            repeats: runs.len() as u32,
            interval: None,
            duration: None,
        };
        let mut out = Vec::new();
        Printer { options: &options, layout }.write_runs(&mut out, runs).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn hardware_events_have_their_ratios_errors_and_share_of_a_counter() {
        assert_eq!(
            printed(Layout::Separated(",".into()), &[run(4.5e9), run(7.5e9)]),
            "1000.00,msec,task-clock,0.00%,1000,100.00,0.500,CPUs utilized\n\
             3000000000,,cycles,0.00%,250,25.00,3.000,GHz\n\
             6000000000,,instructions,25.00%,1000,100.00,2.000,insn per cycle\n\
             <not counted>,,branches,0.00%,0,0.00,,\n\
             <not supported>,,cache-misses,0.00%,0,100.00,,\n"
        );
        let table = printed(Layout::Table, &[run(6e9)]);
        let words = Vec::from_iter(table.split_whitespace()).join(" ");
        assert!(words.contains("1,000.00 msec task-clock # 0.500 CPUs utilized 3,000,000,000 cycles # 3.000 GHz (25.00%) 6,"), "{table}");
    }
}

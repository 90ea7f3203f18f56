//! `arcprof stat`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use arcprof_linux::launch::exit_code;
use arcprof_output::Destination;
use arcprof_record::Target;
use arcprof_stat::{Event, Layout, Options, Printer, measure};

use crate::kinds;
use crate::output;
use crate::sampling::positive_seconds;
use crate::target::Subject;

/// Count the events of a program, as `perf stat` does
#[derive(clap::Args)]
#[command(
    arg_required_else_help = true,
    override_usage = crate::target::usage("stat"),
    after_help = "Examples:\n  arcprof stat -- ./prog input.txt\n  \
    arcprof stat -r 10 -e task-clock,instructions -- ./prog\n  arcprof stat -p 1234 -I 1000 -x, -o load.csv"
)]
pub struct Args {
    /// What to count; `arcprof list` shows the events [default: CPU time, switches, faults, cycles,
    /// instructions and branches]
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    events: Vec<Event>,

    /// Also count the loads and misses of the data caches; repeat for the other caches
    #[arg(short, long, action = clap::ArgAction::Count)]
    detailed: u8,

    /// Count nothing but the time
    #[arg(short, long, conflicts_with_all = ["events", "detailed"])]
    null: bool,

    /// Run the command N times, and show the means with their standard errors
    #[arg(short, long, value_name = "N", requires = "command", conflicts_with = "interval")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,

    /// Print the counts of each MS milliseconds
    #[arg(short = 'I', long = "interval-print", value_name = "MS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    interval: Option<u32>,

    /// Stop counting after S seconds; the program runs on
    #[arg(long, value_name = "S", value_parser = positive_seconds)]
    duration: Option<Duration>,

    /// Leave out child processes, and the threads that start later
    #[arg(short = 'i', long)]
    no_inherit: bool,

    /// Print a line of fields for each event, with this between them
    #[arg(short = 'x', long = "field-separator", value_name = "SEPARATOR")]
    separator: Option<String>,

    /// Print a line of JSON for each event
    #[arg(short, long, alias = "json-output", conflicts_with = "separator")]
    json: bool,

    /// Where the counts go, or - for standard output [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Keep the counts that the file has
    #[arg(long, requires = "output")]
    append: bool,

    #[command(flatten)]
    subject: Subject,
}

impl Args {
    fn options(&self) -> Options {
        let target = self.subject.target();
        let events = match self.events.is_empty() && !self.null {
            true => Event::defaults(matches!(target, Target::Machine), self.detailed),
            false => [self.events.clone(), Event::details(self.detailed)].concat(),
        };
        Options {
            target,
            command: self.subject.command.clone(),
            events,
            inherits: !self.no_inherit,
            repeats: self.repeat.unwrap_or(1),
            interval: self.interval.map(|time| Duration::from_millis(time.into())),
            duration: self.duration,
        }
    }

    fn layout(&self) -> Layout {
        match &self.separator {
            Some(separator) => Layout::Separated(separator.replace(r"\t", "\t")),
            None if self.json => Layout::Json,
            None => Layout::Table,
        }
    }
}

/// Where the counts go. A file gets its name with the first of them, so that it can be followed.
enum Sink {
    Error,
    Output,
    File(Destination),
}

impl Sink {
    /// With what comes before the counts.
    fn open(args: &Args, printer: &Printer) -> Result<(Self, Vec<u8>)> {
        let mut start = Vec::new();
        let path = match &args.output {
            None => return Ok((Self::Error, start)),
            Some(path) if path == Path::new("-") => return Ok((Self::Output, start)),
            Some(path) => path,
        };
        output::refuse_to_replace(path, &args.subject.command)?;
        let file = output::claim(path, kinds::counts())?;
        if args.append && path.is_file() {
            start = std::fs::read(path).with_context(|| crate::input::cannot_read(path))?;
        }
        printer.write_file_heading(&mut start)?;
        Ok((Self::File(file), start))
    }

    fn write(&mut self, text: Vec<u8>) -> Result<()> {
        match self {
            Self::Error => Ok(std::io::stderr().write_all(&text)?),
            Self::Output => output::print(|out| Ok(out.write_all(&text)?)),
            Self::File(file) => {
                output::named(file.file(), file.name().display()).write_all(&text)?;
                file.finish()
            }
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.options();
    let printer = Printer { options: &options, layout: args.layout() };
    let (mut sink, mut text) = Sink::open(&args, &printer)?;
    let (mut runs, mut written) = (Vec::new(), Ok(()));
    let status = measure(&options, &mut |measurement| {
        if options.interval.is_none() {
            runs.push(measurement);
        } else if written.is_ok() {
            let printed = printer.write_interval(&mut text, measurement).map_err(Into::into);
            written = printed.and_then(|()| sink.write(std::mem::take(&mut text)));
        }
        written.is_ok()
    })?;
    if !runs.is_empty() {
        printer.write_runs(&mut text, &runs)?;
    }
    // A reader that has left must not change the command's status.
    output::despite_closed_pipe(written.and_then(|()| sink.write(text)))?;
    Ok(status.map_or(0, exit_code).into())
}

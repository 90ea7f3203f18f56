//! `arcprof export`

mod gmon;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use arcprof_formats::*;
use arcprof_output::Kind;
use arcprof_profile::Caveat;
use arcprof_profile::analysis::leave_out_calls;
use arcprof_report::summary_lines;

use crate::input::Input;
use crate::output::{self, Output};
use crate::{kinds, labels};

/// Write a profile as a web page, a picture, or another tool's file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof export --format html -o report.html\n  \
    arcprof export --format pprof --label service=api --label host=web1 -o cpu.pb.gz\n  \
    arcprof export --format dot -o - gmon.out -x ./prog | dot -Tsvg > graph.svg")]
pub struct Args {
    /// What to write
    #[arg(long, value_enum)]
    format: Format,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Leave source code out of the page (html)
    #[arg(long)]
    no_source: bool,

    /// Give inlined functions frames of their own (flamegraph, speedscope, folded, perf-script, dot)
    #[arg(long)]
    inline: bool,

    /// Start each stack with its thread (flamegraph, folded)
    #[arg(long)]
    by_thread: bool,

    /// Put this label on every sample; repeat for several (pprof, otlp)
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = labels::parse)]
    labels: Vec<(String, String)>,

    /// Show at most this many functions (dot) [default: 60]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_nodes: Option<u32>,

    /// The program or library that goes into FILE (gmon) [default: the program]
    #[arg(long, value_name = "NAME")]
    module: Option<String>,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// An interactive report in one file
    Html,
    /// A flame graph, as SVG
    Flamegraph,
    /// For go tool pprof, Pyroscope and Parca
    Pprof,
    /// An OpenTelemetry request, as `record --push` sends it
    Otlp,
    /// For profiler.firefox.com, with each thread's timeline
    Firefox,
    /// For speedscope.app
    Speedscope,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// A line for each stack
    Folded,
    /// The text of `perf script`: each sample with its stack
    PerfScript,
    /// The call graph, for Graphviz
    Dot,
    /// For gprof: the program in FILE, and each library with counted calls in FILE.LIBRARY
    Gmon,
}

impl Format {
    fn kind(self) -> Kind {
        match self {
            Self::Html => kinds::page(),
            Self::Flamegraph => kinds::flame_graph(),
            Self::Pprof => kinds::pprof(),
            Self::Otlp => kinds::otlp(),
            Self::Firefox => kinds::firefox(),
            Self::Speedscope => kinds::speedscope(),
            Self::Callgrind => kinds::callgrind(),
            Self::Folded => kinds::folded(),
            Self::PerfScript => kinds::perf_script(),
            Self::Dot => kinds::dot(),
            Self::Gmon => kinds::gmon(),
        }
    }
}

impl Args {
    /// A flag that would have no effect is wrong usage.
    fn check_flags(&self) {
        use Format::*;
        let flags: [(bool, &[Format], &str); 5] = [
            (
                self.inline,
                &[Flamegraph, Speedscope, Folded, PerfScript, Dot],
                "--inline goes with --format flamegraph, speedscope, folded, perf-script or dot",
            ),
            (
                self.by_thread,
                &[Flamegraph, Folded],
                "--by-thread goes with --format flamegraph or folded",
            ),
            (!self.labels.is_empty(), &[Pprof, Otlp], "--label goes with --format pprof or otlp"),
            (self.max_nodes.is_some(), &[Dot], "--max-nodes goes with --format dot"),
            (self.module.is_some(), &[Gmon], "--module goes with --format gmon"),
        ];
        for (is_given, formats, message) in flags {
            if is_given && !formats.contains(&self.format) {
                clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n"))
                    .exit();
            }
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.check_flags();
    output::refuse_to_replace(&args.output, args.input.paths())?;
    let mut file = Output::claim(&args.output, args.format.kind())?;
    let (mut profile, metric) = args.input.load()?;
    args.input.selection.narrow_scope(&mut profile.run);
    if args.format != Format::Html && profile.run.caveats.contains(&Caveat::CallsOfWholeRun) {
        leave_out_calls(&mut profile);
    }
    let profile = labels::put_on(profile, &args.labels);
    let is_estimate = !profile.metrics[metric].has_stacks
        && matches!(args.format, Format::Flamegraph | Format::Dot);
    if args.inline && is_estimate {
        output::say("--inline is not used: estimated stacks have no inlined frames");
    }
    let inline = args.inline && !is_estimate;
    let subject = Subject { inline, by_thread: args.by_thread, profile: &profile, metric };
    let mut stream = |write: &dyn Fn(&Subject, &mut dyn Write) -> std::io::Result<()>| {
        file.write(|out| Ok(write(&subject, out)?))
    };
    match args.format {
        Format::Html => super::view::write_page(&subject, &args.input, args.no_source, &mut file),
        Format::Flamegraph => stream(&flamegraph::write),
        Format::Pprof => stream(&pprof::write),
        Format::Otlp => {
            let request = otlp::encode(&profile, &arcprof_push::resource_attributes()?);
            stream(&|_, out| out.write_all(&request))
        }
        Format::Firefox => stream(&firefox::write),
        Format::Speedscope => stream(&speedscope::write),
        Format::Callgrind => stream(&callgrind::write),
        Format::Folded => stream(&folded::write),
        Format::PerfScript => stream(&|it, out| perf_script::write(it, &Default::default(), out)),
        Format::Dot => {
            stream(&|subject, out| dot::write(subject, args.max_nodes.unwrap_or(60) as usize, out))
        }
        Format::Gmon => {
            gmon::write(&profile, metric, args.module.as_deref(), (&args.output, file), &args.input)
        }
    }?;
    if args.format != Format::Html {
        say_caveats(args.format, &subject);
    }
    Ok(ExitCode::SUCCESS)
}

/// Most formats have no place for these that their readers show.
fn say_caveats(format: Format, subject: &Subject) {
    let lines = summary_lines(subject.profile, subject.metric).into_iter();
    lines.filter(|line| line.is_warning()).for_each(|line| output::say(line.text));
    let has_only_stacks = [
        Format::Pprof,
        Format::Otlp,
        Format::Firefox,
        Format::Speedscope,
        Format::Folded,
        Format::PerfScript,
    ];
    if !subject.metric().has_stacks && has_only_stacks.contains(&format) {
        output::say(
            "This profile has no stacks, so each sample is one frame and totals equal self time.",
        );
        if !subject.profile.arcs.is_empty() {
            output::say(
                "The formats html, flamegraph, dot and callgrind estimate totals from the calls.",
            );
        }
    }
    if format == Format::PerfScript {
        perf_script::notes(subject).iter().for_each(output::say);
    }
    if format == Format::Folded && subject.metric().unit.is_time() && !subject.counts_samples() {
        output::say("The samples stand for unequal times, so the numbers are nanoseconds.");
    }
}

//! `arcprof script`

use std::process::ExitCode;

use anyhow::Result;
use arcprof_formats::Subject;
use arcprof_formats::perf_script::{self, Field, Fields, Layout};
use arcprof_report::summary_lines;

use crate::input::Input;
use crate::output;

/// Print each sample with its stack, as `perf script` does
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof script | inferno-collapse-perf > stacks.folded\n  \
    arcprof script -F +pid --thread worker --from 2 --to 3")]
pub struct Args {
    /// What to print, among comm, pid, tid, time, period, event, ip, sym, symoff, dso and srcline;
    /// or changes such as +pid,-period [default: all but pid and srcline]
    #[arg(short = 'F', long, value_name = "FIELD,...", allow_hyphen_values = true)]
    fields: Option<Fields>,

    /// Begin with the host, the command and the summary, as comments
    #[arg(long)]
    header: bool,

    /// Give inlined functions frames of their own
    #[arg(long)]
    inline: bool,

    /// Print a line for each sample, with only its innermost frame
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// Print at most this many of each stack's innermost frames
    #[arg(long, value_name = "FRAMES", value_parser = clap::value_parser!(u32).range(1..))]
    max_stack: Option<u32>,

    /// Print times with nine decimals
    #[arg(long)]
    ns: bool,

    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (mut profile, metric) = args.input.load()?;
    // The format has no calls, so nothing need be said of them.
    profile.run.caveats.retain(|it| *it != arcprof_profile::Caveat::CallsOfWholeRun);
    let subject = Subject { inline: args.inline, ..Subject::new(&profile, metric) };
    let layout = Layout {
        fields: args.fields.unwrap_or_default(),
        has_header: args.header,
        nanoseconds: args.ns,
        hides_callers: args.hide_call_graph,
        most_frames: args.max_stack.map(|frames| frames as usize),
    };
    let lines = summary_lines(&profile, metric).into_iter();
    lines.filter(|line| line.is_warning()).for_each(|line| output::say(line.text));
    perf_script::notes(&subject).iter().for_each(output::say);
    if layout.fields.has(Field::Cpu) {
        output::say("The field cpu is left out: a profile does not tell a sample's CPU.");
    }
    output::print(|out| Ok(perf_script::write(&subject, &layout, out)?))?;
    Ok(ExitCode::SUCCESS)
}

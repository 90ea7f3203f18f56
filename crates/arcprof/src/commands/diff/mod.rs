//! `arcprof diff`

mod json;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use arcprof_export::flamegraph;
use arcprof_profile::analysis::{Diff, Group, Pair};

use crate::input::{self, Selection, SymbolOptions};
use crate::{kinds, output};

/// Compare two profiles, also of different builds
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  arcprof diff before.data after.data --flamegraph change.svg\n  \
    arcprof diff main.data branch.data --fail-above 5\n  \
    arcprof diff old/gmon.out new/gmon.out --old-binary old/prog --new-binary new/prog"
)]
pub struct Args {
    /// The profile from before the change
    old: PathBuf,

    /// The profile from after it
    new: PathBuf,

    /// Exit with 1 if the total grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,

    /// Print every function as JSON
    #[arg(long)]
    json: bool,

    /// Also write a differential flame graph, as SVG
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,

    /// List at most this many rows, or all with 0 [default: 30 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    symbols: SymbolOptions,

    /// Like -x, for the old profile only
    #[arg(long, value_name = "BINARY")]
    old_binary: Vec<PathBuf>,

    /// Like -x, for the new profile only
    #[arg(long, value_name = "BINARY")]
    new_binary: Vec<PathBuf>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or("give a number from 0 up, such as 5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let load = |path: &PathBuf, binaries: &[PathBuf]| {
        let binaries = [binaries, &args.symbols.binaries].concat();
        let symbols = SymbolOptions { binaries, ..args.symbols.clone() };
        args.selection.apply(input::load_files(std::slice::from_ref(path), &symbols)?)
    };
    let (old, new) = (load(&args.old, &args.old_binary)?, load(&args.new, &args.new_binary)?);
    let names = [&args.old, &args.new].map(|path| path.display().to_string());
    let diff = Diff::new([(&old.0, old.1), (&new.0, new.1)]).map_err(|unlike| {
        anyhow!(
            "cannot compare {}: {unlike} as {} does; record both in the same units",
            names[1],
            names[0]
        )
    })?;

    if let Some(path) = &args.flamegraph {
        let inputs = [&args.old, &args.new].into_iter().chain(args.symbols.paths());
        output::refuse_to_replace(path, inputs.chain(&args.old_binary).chain(&args.new_binary))?;
        let title = format!("{} → {}", names[0], names[1]);
        let draw = |out: &mut dyn Write| Ok(flamegraph::write_differential(&diff, &title, out)?);
        despite_closed_pipe(output::Output::claim(path, kinds::flame_graph())?.write(draw))?;
    }
    let overall = diff.overall();
    let exceeded = args.fail_above.filter(|&limit| overall.percent() > limit);
    despite_closed_pipe(print(&args, &diff, &names, exceeded.is_some()))?;
    let Some(limit) = exceeded else { return Ok(ExitCode::SUCCESS) };
    let caveat = if overall.is_noise() {
        "; that is within sampling noise, so profile longer runs"
    } else {
        ""
    };
    output::say(format_args!(
        "the total grew by more than {limit}% ({}){caveat}",
        text::relative(&overall)
    ));
    Ok(ExitCode::FAILURE)
}

/// A reader that leaves early must not turn a regression into a success.
fn despite_closed_pipe(written: Result<()>) -> Result<()> {
    written.or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

fn print(args: &Args, diff: &Diff, names: &[String; 2], failed: bool) -> Result<()> {
    let is_shown = |&pair: &Pair| {
        let (side, id) = diff.latest(pair);
        let is_measured =
            diff.rows(pair).iter().any(|row| row.total.weight > 0 || row.calls.is_some());
        is_measured && !matches!(side.flat.group(id), Group::Cut(_))
    };
    let pairs: Vec<Pair> = diff.pairs.iter().copied().filter(is_shown).collect();
    if args.json {
        return output::write_file("-".as_ref(), |out| Ok(json::write(out, diff, &pairs, failed)?));
    }
    let width = output::width(std::io::stdout());
    let limit = output::row_limit(args.limit);
    let mut out = output::stdout();
    text::write_summary(&mut out, diff, names)?;
    text::write_table(&mut out, diff, &pairs, limit.unwrap_or(usize::MAX), width)?;
    Ok(out.flush()?)
}

//! `arcprof diff`

mod gate;
mod json;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use arcprof_formats::flamegraph;
use arcprof_profile::Caveat;
use arcprof_profile::analysis::{Diff, Group, Pair, leave_out_calls};

use crate::input::{Selection, SymbolOptions};
use crate::output::despite_closed_pipe;
use crate::{kinds, output};

/// Compare two profiles, also of different builds
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  arcprof diff before.data after.data --flamegraph change.svg\n  \
    arcprof diff main.data branch.data --fail-above 5\n  \
    arcprof diff main.data branch.data --fail-above 5 --beyond-noise\n  \
    arcprof diff old/gmon.out new/gmon.out --old-binary old/prog --new-binary new/prog"
)]
pub struct Args {
    /// The profile from before the change
    old: PathBuf,

    /// The profile from after it
    new: PathBuf,

    #[command(flatten)]
    gate: gate::Gate,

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

pub fn run(args: Args) -> Result<ExitCode> {
    let load = |path: &PathBuf, binaries: &[PathBuf]| {
        let binaries = [binaries, &args.symbols.binaries].concat();
        let symbols = SymbolOptions { binaries, ..args.symbols.clone() };
        let mut profile = args.selection.read(std::slice::from_ref(path), &symbols)?;
        profile.add_wall();
        let chosen = args.selection.apply(profile, None).map(|(mut profile, metric)| {
            if profile.run.caveats.contains(&Caveat::CallsOfWholeRun) {
                leave_out_calls(&mut profile);
            }
            (profile, metric)
        });
        chosen.with_context(|| format!("cannot compare {}", path.display()))
    };
    let (old, new) = (load(&args.old, &args.old_binary)?, load(&args.new, &args.new_binary)?);
    let names = [&args.old, &args.new].map(|path| path.display().to_string());
    let diff = Diff::new([(&old.0, old.1), (&new.0, new.1)]).map_err(|unlike| {
        let (name, unlike) = (&names[1], unlike.beside(&names[0]));
        anyhow!("cannot compare {name}: {unlike}; record both with the same command and event")
    })?;

    if let Some(path) = &args.flamegraph {
        let inputs = [&args.old, &args.new].into_iter().chain(args.symbols.paths());
        output::refuse_to_replace(path, inputs.chain(&args.old_binary).chain(&args.new_binary))?;
        let title = format!("{} → {}", names[0], names[1]);
        let draw = |out: &mut dyn Write| Ok(flamegraph::write_differential(&diff, &title, out)?);
        despite_closed_pipe(output::Output::claim(path, kinds::flame_graph())?.write(draw))?;
    }
    let obstacles = diff.obstacles(&names, &args.selection.filter());
    let verdict = args.gate.judge(&diff, &names, &obstacles);
    despite_closed_pipe(print(&args, &diff, &names, &obstacles, verdict.has_failed))?;
    verdict.messages.iter().for_each(output::say);
    Ok(if verdict.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn print(
    args: &Args,
    diff: &Diff,
    names: &[String; 2],
    obstacles: &[String],
    failed: bool,
) -> Result<()> {
    let is_shown = |&pair: &Pair| {
        let (side, id) = diff.latest(pair);
        let is_measured =
            diff.rows(pair).iter().any(|row| row.total.weight > 0 || row.calls.is_some());
        is_measured && !matches!(side.flat.group(id), Group::Cut(_))
    };
    let pairs: Vec<Pair> = diff.pairs.iter().copied().filter(is_shown).collect();
    if args.json {
        return output::print(|out| Ok(json::write(out, diff, &pairs, obstacles, failed)?));
    }
    let width = output::width(std::io::stdout());
    let limit = output::row_limit(args.limit);
    let mut out = output::stdout();
    text::write_summary(&mut out, diff, names, obstacles)?;
    text::write_probes(&mut out, diff, width)?;
    text::write_table(&mut out, diff, &pairs, limit.unwrap_or(usize::MAX), width)?;
    Ok(out.flush()?)
}

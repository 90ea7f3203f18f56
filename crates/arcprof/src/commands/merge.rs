//! `arcprof merge`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use arcprof_output::Kind;
use arcprof_profile::Unit;
use arcprof_profile::analysis::{Merger, without_unused_rows};
use arcprof_profile::formats::native;
use arcprof_profile::text::counted;

use crate::input::{Files, Input};
use crate::output::{self, Output};

/// Add up the profiles of many processes, ranks or hosts into one file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof merge -o all.data hosts/*.data\n  \
    arcprof merge -o today.data arcprof.windows\n  \
    arcprof merge -o all.data gmon.out.* -x ./solver")]
pub struct Args {
    /// The file to write, which may be one of the inputs
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Keep every process and thread apart, rather than joining threads of the same name
    #[arg(long)]
    keep_threads: bool,

    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (files, Input { selection, symbols, .. }) = (args.input.files(), &args.input);
    // Threads can be chosen by their ids only before they are joined.
    let joins_first = !args.keep_threads && selection.filter().tasks.is_empty();
    let merger = if joins_first { Merger::with_threads_by_name } else { Merger::default };
    output::refuse_to_replace(&args.output, symbols.paths())?;
    let mut merged = Output::claim(&args.output, Kind::profile())?;
    let count = Files::of(&files)?.paths.len();
    let (mut profile, metric) =
        selection.apply(selection.read_merged(&files, symbols, merger)?, None)?;
    if !args.keep_threads && !joins_first {
        let mut joined = Merger::with_threads_by_name();
        joined.add(&profile)?;
        profile = joined.finish();
    }
    if profile.run.is_part() {
        profile = without_unused_rows(&profile);
    }
    selection.narrow_scope(&mut profile.run);
    let bytes = native::write(&profile);
    let bytes = bytes.with_context(|| format!("cannot write {}", args.output.display()))?;
    merged.write(|out| Ok(out.write_all(&bytes)?))?;
    let is_steps = profile.metrics[metric].unit == Unit::Instructions;
    output::say(format_args!(
        "merged {} with {} into {}",
        counted(count as u64, "file"),
        counted(profile.total_of(metric).samples, if is_steps { "instruction" } else { "sample" }),
        args.output.display()
    ));
    Ok(ExitCode::SUCCESS)
}

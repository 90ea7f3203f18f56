//! `arcprof completions`

use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

use crate::output;

/// Print the script with which a shell completes arcprof's commands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(arcprof completions bash)\n  \
    arcprof completions fish > ~/.config/fish/completions/arcprof.fish")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> Result<ExitCode> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "arcprof", &mut script);
    output::print(|out| Ok(out.write_all(&script)?))?;
    Ok(ExitCode::SUCCESS)
}

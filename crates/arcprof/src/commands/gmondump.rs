//! `arcprof gmondump`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::output;

/// Show what gmon files hold, as Cygwin's gmondump does
#[derive(Parser)]
#[command(
    name = "arcprof gmondump",
    version,
    no_binary_name = true,
    args_override_self = true,
    after_help = "Example:\n  arcprof gmondump -v gmon.out"
)]
pub struct Args {
    /// Also list each bucket that has samples, and each arc
    #[arg(short, long)]
    verbose: bool,

    /// gmon files of any dialect; a bad one is noted and skipped
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let args = match Args::try_parse_from(arguments) {
        Ok(args) => args,
        Err(error) => {
            error.print()?;
            return Ok(ExitCode::from(u8::from(error.use_stderr())));
        }
    };
    output::print(|out| {
        for path in &args.files {
            match arcprof_gmon::read_file(path) {
                Ok(file) => arcprof_gprof::dump(out, path, &file, args.verbose)?,
                Err(error) => {
                    out.flush()?;
                    output::say(format_args!("{error:#}"));
                }
            }
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

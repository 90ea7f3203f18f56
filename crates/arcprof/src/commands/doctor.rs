//! `arcprof doctor`

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use arcprof_doctor::Finding;
use arcprof_linux::launch::find_program;
use arcprof_profile::text::printable;
use arcprof_report::table::BOLD;
use arcprof_symbols::{Binary, DebugSearch};

use crate::{output, runtime_files};

/// Tell what will and will not be recorded, and how to mend it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof doctor\n  arcprof doctor ./prog libdemo.so")]
pub struct Args {
    /// Programs and libraries to check, besides this machine
    #[arg(value_name = "BINARY")]
    binaries: Vec<PathBuf>,

    /// Also look for debug files in this folder; repeat for several
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let search = DebugSearch { folders: args.debug_folders };
    let mut sections = Vec::new();
    for name in args.binaries {
        let path = if name.exists() { name } else { find_program(&name).unwrap_or(name) };
        sections.push((
            path.display().to_string(),
            arcprof_doctor::of_binary(Binary::open(&path)?, &search)?,
        ));
    }
    let mut machine = arcprof_doctor::of_machine();
    if let Err(cause) = runtime_files::for_preloading() {
        machine.push(Finding::problem(format!("{cause:#}"), "make one of those folders usable"));
    }
    sections.push(("This machine".into(), machine));

    let mut out = output::stdout();
    for (title, findings) in sections {
        writeln!(out, "{BOLD}{}{BOLD:#}", printable(&title))?;
        for Finding { fact, remedy } in findings {
            match remedy {
                None => writeln!(out, "  ok  {}", printable(&fact))?,
                Some(remedy) => writeln!(
                    out,
                    "  {BOLD}!!{BOLD:#}  {}\n      To mend: {remedy}.",
                    printable(&fact)
                )?,
            }
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

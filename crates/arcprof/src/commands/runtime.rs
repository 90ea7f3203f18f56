//! `arcprof runtime`

use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::Result;

use crate::output;
use crate::runtime_files::RuntimeFile;

/// Print the path of one of the runtime's files, for profiling without arcprof at hand
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cc -shared -fPIC -pg -g lib.c $(arcprof runtime object) -o libdemo.so\n  \
    LD_PRELOAD=$(arcprof runtime shared) ./prog\n  cp $(arcprof runtime header) include/"
)]
pub struct Args {
    #[arg(value_enum)]
    file: RuntimeFile,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let line = [args.file.path()?.as_os_str().as_bytes(), b"\n"].concat();
    output::print(|out| Ok(out.write_all(&line)?))?;
    Ok(ExitCode::SUCCESS)
}

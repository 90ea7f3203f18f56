//! `arcprof probe`

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use arcprof_output::{Destination, Kind};
use arcprof_probe::live::{self, Options, Streams, Target};
use arcprof_probe::{Domain, Module, Spec, SpecError, definitions, listing};
use arcprof_symbols::{Binary, DebugSearch};

use crate::kinds;
use crate::output::{self, Output};

const HELP: &str = "\
A SPEC is [NAME=]PLACE [ARGUMENT...], as for `perf probe`:
  PLACE     FUNCTION[@FILE][+OFFSET | :LINE | %return], or FILE:LINE; globs are allowed
  ARGUMENT  $params, $vars, $retval, a variable, a->b.c[2], *p, $arg1, %di or +8(%sp),
            with NAME= before it or :TYPE after it (s32, u8, x64, f64, string, ...)

Example:
  arcprof probe 'parse $params' 'parse%return $retval' -- ./prog input.txt
  arcprof probe 'main.c:42 request->path' -p 1234
  arcprof probe -k vmlinux -D 'vfs_fstatat $params'";

/// Print a function's arguments and results as it runs, at every inlined site
#[derive(clap::Args)]
#[command(after_help = HELP, arg_required_else_help = true)]
pub struct Args {
    /// Where to probe, and what to read there
    #[arg(value_name = "SPEC")]
    specs: Vec<String>,

    /// Probe this running process until it ends or Ctrl-C
    #[arg(short, long, conflicts_with_all = ["command", "question"], value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,

    /// Write each hit as a line of JSON
    #[arg(long, conflicts_with = "question")]
    json: bool,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// How to probe [default: uprobes where they can read everything, else ptrace]
    #[arg(long, conflicts_with = "question")]
    backend: Option<Backend>,

    /// The program or library to look into; for a running program, probe only these
    #[arg(short = 'x', long = "binary", alias = "exec", value_name = "BINARY")]
    binaries: Vec<PathBuf>,

    /// The kernel image to look into
    #[arg(short = 'k', long, conflicts_with = "binaries", requires = "question")]
    vmlinux: Option<PathBuf>,

    /// Also look for debug files in this folder; repeat for several
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,

    /// The program to run, and its arguments
    #[arg(last = true, conflicts_with = "question")]
    command: Vec<OsString>,

    #[command(flatten)]
    question: Question,
}

#[derive(clap::Args)]
#[group(id = "question", multiple = false)]
#[command(next_help_heading = "With no program running")]
struct Question {
    /// Print the definition of each site for the kernel's uprobe_events or kprobe_events
    #[arg(short = 'D', long = "definition", value_name = "SPEC")]
    definitions: Vec<String>,

    /// List the variables at each site
    #[arg(short = 'V', long = "vars", value_name = "SPEC")]
    variables: Vec<String>,

    /// Show the lines that can be probed, of FUNCTION[:FIRST[-LAST]] or FILE[:FIRST[-LAST]]
    #[arg(short = 'L', long = "line", value_name = "SPEC")]
    lines: Option<String>,

    /// List the functions
    #[arg(short = 'F', long = "funcs", value_name = "GLOB")]
    functions: Option<Option<String>>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    Uprobe,
    Ptrace,
}

/// A mistake in the command line that clap cannot see.
#[derive(Debug)]
struct Usage(&'static str);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}; see `arcprof probe --help`", self.0)
    }
}

impl std::error::Error for Usage {}

pub fn run(args: Args) -> Result<ExitCode> {
    let said = RefCell::new(HashSet::new());
    let warn = |message: &str| {
        if said.borrow_mut().insert(message.to_owned()) {
            output::say(message);
        }
    };
    let Question { definitions, variables, lines, functions } = &args.question;
    let is_live =
        definitions.is_empty() && variables.is_empty() && lines.is_none() && functions.is_none();
    match if is_live { probe(args, &warn) } else { answer(&args, &warn).map(|()| 0) } {
        Err(error) if error.is::<SpecError>() || error.is::<Usage>() => {
            output::say(error);
            Ok(ExitCode::from(2))
        }
        status => status.map(ExitCode::from),
    }
}

fn parse(specs: &[String]) -> Result<Vec<Spec>, SpecError> {
    specs.iter().map(|spec| spec.parse()).collect()
}

fn answer(args: &Args, warn: &dyn Fn(&str)) -> Result<()> {
    let Question { definitions: defined, variables, lines, functions } = &args.question;
    anyhow::ensure!(
        args.specs.is_empty(),
        Usage("put the whole specification in quotes, as in -D 'main $params'")
    );
    let (defined, variables) = (parse(defined)?, parse(variables)?);
    let lines = lines.as_deref().map(Spec::line_range).transpose()?;
    let (path, domain) = match (&args.vmlinux, &args.binaries[..]) {
        (Some(path), _) => (path, Domain::Kernel),
        (_, [path]) => (path, Domain::User),
        _ => anyhow::bail!(Usage("name one file to look into, with -x BINARY or -k VMLINUX")),
    };
    let module =
        Module::new(Binary::open(path)?, &DebugSearch { folders: args.debug_folders.clone() })?;
    let path = args.output.as_deref().unwrap_or(Path::new("-"));
    let names = if path.is_file() { listing::function_names(&module) } else { Vec::new() };
    Output::claim(path, kinds::probe_output(names))?.write(|out| {
        if let Some(glob) = functions {
            return listing::functions(&module, glob.as_deref(), out);
        }
        if let Some(spec) = &lines {
            return listing::lines(&module, spec, out, warn);
        }
        variables.iter().try_for_each(|spec| listing::variables(&module, spec, out, warn))?;
        Ok(definitions(&module, domain, &defined, warn)?
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))?)
    })
}

fn probe(args: Args, warn: &dyn Fn(&str)) -> Result<u8> {
    anyhow::ensure!(!args.specs.is_empty(), Usage("say what to probe, as in 'main $params'"));
    let specs = parse(&args.specs)?;
    let path = args.output.filter(|path| path != Path::new("-"));
    path.as_ref().map(|path| output::refuse_to_replace(path, &args.command)).transpose()?;
    let target = match args.pid {
        Some(pid) => Target::Process(pid),
        None if !args.command.is_empty() => Target::Command(args.command),
        None => anyhow::bail!(Usage("give a command after --, or a process with -p")),
    };
    let backend = args.backend.map(|backend| match backend {
        Backend::Uprobe => live::Backend::Uprobe,
        Backend::Ptrace => live::Backend::Ptrace,
    });
    let search = DebugSearch { folders: args.debug_folders };
    let options =
        Options { specs, target, backend, binaries: args.binaries, search, json: args.json };
    let run = |hits: &mut dyn Write| {
        live::run(&options, Streams { hits, summary: &mut output::stderr(), warn })
    };
    let Some(path) = path else {
        return run(&mut output::named(io::stdout(), output::STANDARD_OUTPUT));
    };
    let mut file = HitFile {
        destination: output::claim(&path, kinds::probe_output(Vec::new()).or(Kind::profile()))?,
        is_published: false,
    };
    let status = run(&mut output::named(&mut file, path.display()));
    if file.is_published {
        file.destination.finish()?;
    }
    status
}

/// Replaces the old file only when there is something to put in its place, and then grows.
struct HitFile {
    destination: Destination,
    is_published: bool,
}

impl Write for HitFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.destination.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.destination.publish().map_err(io::Error::other)?;
        self.is_published = true;
        Ok(())
    }
}

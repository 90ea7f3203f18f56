//! `arcprof probe`

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use arcprof_output::{Destination, Kind};
use arcprof_probe::live::{self, Choice, Form, Options, Streams, Target, Warn};
use arcprof_probe::{Kernel, KernelFiles, Module, Spec, SpecError, definitions, listing};
use arcprof_profile::Profile;
use arcprof_profile::analysis::LabelTest;
use arcprof_profile::text::{parse_duration, printable};
use arcprof_report::{probes_json, write_probes};
use arcprof_symbols::{Binary, DebugSearch};
use serde_json::{Value, json};

use crate::kinds;
use crate::output::{self, Output};
use crate::sampling::positive_seconds;

const HELP: &str = "\
A SPEC is [NAME=]PLACE [ARGUMENT...], as for `perf probe`:
  PLACE     FUNCTION[@FILE][+OFFSET | :LINE | %return], FILE:LINE, or the SDT marker
            %PROVIDER:NAME; globs are allowed
  ARGUMENT  $params, $vars, $retval, a variable, a->b.c[2], *p, $arg1, %di or +8(%sp),
            with NAME= before it or :TYPE after it (s32, u8, x64, f64, string, ...)

Example:
  arcprof probe 'parse $params' 'parse%return $retval' -- ./prog input.txt
  arcprof probe --summary --by kind 'handle%return kind=request->kind' -p 1234 --duration 10
  arcprof probe --slower-than 1ms --stack 'handle%return $params' -- ./server
  arcprof probe 'main.c:42 request->path' -p 1234
  arcprof probe --kernel 'vfs_fstatat $params' -- ls
  arcprof probe --kernel -a --summary --duration 10 'vfs_read%return'
  arcprof probe -k vmlinux -D 'vfs_fstatat $params'";

/// Print a function's arguments and results as it runs, or sum up how long its calls take
#[derive(clap::Args)]
#[command(after_help = HELP, arg_required_else_help = true)]
pub struct Args {
    /// Where to probe, and what to read there
    #[arg(value_name = "SPEC")]
    specs: Vec<String>,

    /// Probe these running processes until they end or Ctrl-C
    #[arg(short, long, conflicts_with_all = ["command", "question"], value_name = "PID,...", value_delimiter = ',', value_parser = crate::target::id())]
    pid: Vec<u32>,

    /// Probe the running kernel's functions, as the target calls them; it takes root
    #[arg(long, conflicts_with_all = ["binaries", "backend"])]
    kernel: bool,

    /// With --kernel, in all processes: until any command ends, or Ctrl-C
    #[arg(short, long, alias = "all-cpus", conflicts_with_all = ["pid", "question"])]
    all: bool,

    /// Write each hit, or the summary, as a line of JSON
    #[arg(long, conflicts_with = "question")]
    json: bool,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// How to probe; a site that it cannot serve gets a breakpoint
    #[arg(long, conflicts_with = "question", default_value = "patch")]
    backend: Backend,

    /// Print no hits, but percentiles, a histogram, the callers and the slowest calls
    #[arg(long, conflicts_with = "question")]
    summary: bool,

    /// The same, for each form of this value; repeat for several
    #[arg(long, value_name = "NAME", conflicts_with = "question")]
    by: Vec<String>,

    /// Keep only the hits with such a value, as in kind=2, user!=web or 'size>4096'; repeat for several
    #[arg(long = "where", value_name = "TEST", conflicts_with = "question")]
    tests: Vec<LabelTest>,

    /// Keep only the calls that took longer, as in 1ms or 250us
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "question")]
    slower_than: Option<u64>,

    /// Add each hit's whole stack
    #[arg(long, conflicts_with = "question")]
    stack: bool,

    /// Stop probing after S seconds; the program runs on
    #[arg(long, value_name = "S", value_parser = positive_seconds, conflicts_with = "question")]
    duration: Option<Duration>,

    /// In a summary, list at most this many values and callers, or all with 0 [default: 20]
    #[arg(short = 'n', long, value_name = "ROWS", conflicts_with = "question")]
    limit: Option<usize>,

    /// The program or library to look into; for a running program, probe only these
    #[arg(short = 'x', long = "binary", alias = "exec", value_name = "BINARY")]
    binaries: Vec<PathBuf>,

    /// The kernel image to look into; for a running kernel it implies --kernel [default: found by build id]
    #[arg(short = 'k', long, conflicts_with_all = ["binaries", "backend"])]
    vmlinux: Option<PathBuf>,

    /// Look only into this module of the kernel, given by its name or file; repeat for several
    #[arg(short, long = "module", value_name = "MODULE", conflicts_with_all = ["binaries", "backend"])]
    modules: Vec<PathBuf>,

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
    /// Code in the program records each hit
    Patch,
    /// The kernel does; it takes root
    Uprobe,
    /// Each hit stops its thread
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
    let said = Mutex::new(HashSet::new());
    let warn: Warn = Arc::new(move |message| {
        if said.lock().is_ok_and(|mut said| said.insert(message.to_owned())) {
            output::say(message);
        }
    });
    let Question { definitions, variables, lines, functions } = &args.question;
    let is_live =
        definitions.is_empty() && variables.is_empty() && lines.is_none() && functions.is_none();
    match if is_live { probe(args, warn) } else { answer(&args, &*warn).map(|()| 0) } {
        Err(error) if error.is::<SpecError>() || error.is::<Usage>() => {
            output::say(error);
            Ok(ExitCode::from(2))
        }
        status => status.map(ExitCode::from),
    }
}

impl Args {
    /// Only if it is the kernel that is probed.
    fn kernel_files(&self) -> Option<KernelFiles> {
        let (vmlinux, modules) = (self.vmlinux.clone(), self.modules.clone());
        (self.kernel || vmlinux.is_some() || !modules.is_empty())
            .then_some(KernelFiles { vmlinux, modules })
    }

    /// The one file that a question is about, unless it is about the running kernel.
    fn file(&self, search: &DebugSearch) -> Result<Option<Module>> {
        let path = match (&self.vmlinux, &self.modules[..], &self.binaries[..]) {
            _ if self.kernel => return Ok(None),
            (_, [path], _) if KernelFiles::is_file(path) => path,
            (_, [_, ..], _) => return Ok(None),
            (Some(path), ..) | (.., [path]) => path,
            _ => anyhow::bail!(Usage(
                "name one file to look into, with -x BINARY or -k VMLINUX, or give --kernel"
            )),
        };
        let binary = Binary::open(path)?;
        match self.binaries.is_empty() || binary.is_vmlinux() || binary.is_kernel_module() {
            true => Module::of_kernel(binary, search).map(Some),
            false => Module::new(binary, search).map(Some),
        }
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
    let search = DebugSearch { folders: args.debug_folders.clone() };
    let file = args.file(&search)?;
    let files = args.kernel_files().filter(|_| file.is_none());
    let kernel = files.map(|files| Kernel::open(&files, &search, false, warn)).transpose()?;
    let all = || kernel.as_ref().map_or(Ok(Vec::from_iter(&file)), Kernel::modules);
    let holders = |spec| kernel.as_ref().map_or_else(all, |kernel| kernel.holders(spec));
    let path = args.output.as_deref().unwrap_or(Path::new("-"));
    let names = if path.is_file() { listing::function_names(&all()?) } else { Vec::new() };
    Output::claim(path, kinds::probe_output(names))?.write(|out| {
        if let Some(glob) = functions {
            return listing::functions(&all()?, glob.as_deref(), out);
        }
        if let Some(spec) = &lines {
            let holders = kernel.as_ref().map_or_else(all, |it| it.holders_of_source(spec))?;
            return holders.iter().try_for_each(|module| listing::lines(module, spec, out, warn));
        }
        for spec in &variables {
            holders(spec)?.iter().try_for_each(|it| listing::variables(it, spec, out, warn))?;
        }
        let mut wanted = Vec::new();
        for spec in &defined {
            wanted.extend(holders(spec)?.into_iter().map(|module| (module, spec)));
        }
        Ok(definitions(&wanted, warn)?.iter().try_for_each(|line| writeln!(out, "{line}"))?)
    })
}

fn probe(args: Args, warn: Warn) -> Result<u8> {
    anyhow::ensure!(!args.specs.is_empty(), Usage("say what to probe, as in 'main $params'"));
    let specs = parse(&args.specs)?;
    let kernel = args.kernel_files();
    let path = args.output.filter(|path| path != Path::new("-"));
    path.as_ref().map(|path| output::refuse_to_replace(path, &args.command)).transpose()?;
    let target = match (args.pid.is_empty(), args.command.is_empty()) {
        _ if args.all && kernel.is_none() => {
            anyhow::bail!(Usage("-a is only for probes in the kernel; add --kernel"))
        }
        _ if args.all => Target::Machine(args.command),
        (false, _) => Target::Processes(args.pid),
        (_, false) => Target::Command(args.command),
        _ if kernel.is_some() => {
            anyhow::bail!(Usage("give a command after --, a process with -p, or -a for all"))
        }
        _ => anyhow::bail!(Usage("give a command after --, or a process with -p")),
    };
    let backend = match args.backend {
        _ if kernel.is_some() => live::Backend::Kprobe,
        Backend::Patch => live::Backend::Patch,
        Backend::Uprobe => live::Backend::Uprobe,
        Backend::Ptrace => live::Backend::Ptrace,
    };
    for name in args.by.iter().chain(args.tests.iter().map(|test| &test.key)) {
        anyhow::ensure!(
            specs.iter().any(|spec| spec.may_have_value(name)),
            Usage(
                "--by and --where take the names of values, as `kind` in 'handle kind=request->kind'"
            )
        );
    }
    let is_summary = args.summary || !args.by.is_empty();
    let options = Options {
        specs,
        target,
        backend,
        binaries: args.binaries,
        search: DebugSearch { folders: args.debug_folders },
        choice: Choice { tests: args.tests, slower_than_ns: args.slower_than },
        stacks: args.stack,
        duration: args.duration,
        form: match (is_summary, args.json) {
            (true, _) => Form::Summary(args.by),
            (_, true) => Form::Json,
            _ => Form::Text,
        },
    };
    let run = |hits: &mut dyn Write, figures: &mut dyn FnMut(Profile) -> Result<()>| {
        let streams = Streams { hits, figures, sites: &mut output::stderr(), warn: warn.clone() };
        match &kernel {
            Some(files) => live::run_in_kernel(&options, files, streams),
            None => live::run(&options, streams),
        }
    };
    if is_summary {
        let claim = |path| Output::claim(path, kinds::probe_output(Vec::new()));
        let mut file = path.as_deref().map(claim).transpose()?;
        return run(&mut io::sink(), &mut |profile| {
            write_summary(&profile, file.take(), args.json, args.limit)
        });
    }
    let run = |hits: &mut dyn Write| run(hits, &mut |_| Ok(()));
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

fn write_summary(
    profile: &Profile,
    file: Option<Output>,
    json: bool,
    limit: Option<usize>,
) -> Result<()> {
    let caveats = &profile.run.caveats;
    let write = |out: &mut dyn Write, width| {
        if json {
            let caveats =
                caveats.iter().map(|it| json!({"kind": it.kind(), "message": it.to_string()}));
            write!(out, r#"{{"version":1,"probes":"#)?;
            serde_json::to_writer(&mut *out, &probes_json(profile))?;
            return Ok(writeln!(out, r#","caveats":{}}}"#, Value::from_iter(caveats))?);
        }
        write_probes(out, profile, limit, width)?;
        caveats
            .iter()
            .try_for_each(|caveat| writeln!(out, "! {}", printable(&caveat.to_string())))?;
        anyhow::Ok(out.flush()?)
    };
    match file {
        Some(mut file) => {
            let mut text = anstream::StripStream::new(Vec::new());
            write(&mut text, None)?;
            file.write(|out| Ok(out.write_all(&text.into_inner())?))
        }
        None if json => output::print(|out| write(out, None)),
        None => {
            _ = writeln!(io::stderr());
            write(&mut output::stdout(), output::width(io::stdout()))
        }
    }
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

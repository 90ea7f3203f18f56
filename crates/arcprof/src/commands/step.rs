//! `arcprof step`

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use arcprof_collect::downloads;
use arcprof_linux::guard;
use arcprof_linux::launch::{HeldChild, exit_code};
use arcprof_output::{Destination, failed_to_start};
use arcprof_profile::formats::native;
use arcprof_profile::text::{counted, printable};
use arcprof_profile::{Id, MetricId, Profile};
use arcprof_step::{Engine, Outcome, Progress, Request, Scope};
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols, demangle};

use crate::input::{DEFAULT_FILE, await_downloads};
use crate::kinds;
use crate::output::{self, Output};

use indicatif::ProgressBar;

/// Seconds between lines of progress where there is no terminal.
const QUIET_SECONDS: u32 = 5;

/// Count every instruction that a command executes, exactly
///
/// The scope is every module of every process, unless --function, --module or --range narrows it.
/// Code outside the scope runs at full speed.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof step -o new.data -- ./benchmark\n  \
    arcprof step --function parse -- ./prog input.txt\n  \
    arcprof annotate parse\n  arcprof step --module libdemo.so --gmon gmon.out -- ./prog")]
pub struct Args {
    /// Where to write the profile
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,

    /// Also write a gmon.out with two bytes of code a bucket
    #[arg(long, value_name = "FILE")]
    gmon: Option<PathBuf>,

    /// Count this function, in whichever module has it; may be repeated
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    function: Vec<String>,

    /// Count this executable or library, or look for --function or --range in it; may be repeated
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    module: Vec<String>,

    /// Count from LOW up to but not including HIGH, in hexadecimal as nm prints them
    #[arg(long, value_name = "LOW-HIGH", value_parser = parse_range, conflicts_with = "function")]
    range: Option<Range<u64>>,

    /// Stop after each instruction with ptrace: the same counts, far more slowly
    #[arg(long)]
    single_step: bool,

    /// Single-step, and list each counted instruction's address and thread (- is standard output)
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Single-step the whole program, and print its instructions by module and thread
    #[arg(long)]
    table: bool,

    /// Keep address randomization, which is turned off so that counts repeat
    #[arg(long)]
    aslr: bool,

    /// Do not show progress
    #[arg(short, long)]
    quiet: bool,

    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn parse_range(text: &str) -> Result<Range<u64>, String> {
    let address = |text: &str| {
        let digits = text.trim().trim_start_matches("0x").trim_start_matches("0X");
        u64::from_str_radix(digits, 16)
            .map_err(|_| format!("`{text}` is not a hexadecimal address"))
    };
    let (low, high) = text.split_once('-').ok_or("write two addresses, as in 0x1130-0x1180")?;
    let range = address(low)?..address(high)?;
    if range.is_empty() {
        Err("the range is empty: HIGH must be above LOW".into())
    } else {
        Ok(range)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (destination, gmon, trace) = claim_outputs(&args)?;
    let child = arcprof_step::hold(&args.command, args.aslr)?;
    downloads::begin();
    await_functions(&args);
    let mut outputs = Some((destination, gmon));
    let outcome = count(&args, child, trace, &mut || outputs = None)?;
    let (mut destination, gmon) = outputs.expect("an abandoned count is an error");
    let profile = &outcome.profile;
    let instructions = profile.samples.rows().iter().map(|sample| sample.amount.samples).sum();
    if instructions == 0
        && let Err(error) = outcome.status
    {
        return Err(error);
    }

    if let Ok(&status) = outcome.status.as_ref()
        && destination.displaces_output()
        && failed_to_start(status, profile, instructions)
    {
        output::say(destination.left_as_it_was());
        return Ok(exit_code(status).into());
    }

    save(&mut destination, &native::write(profile)?)?;
    if let Some(rename) = await_downloads(&DebugSearch::default()) {
        save(&mut destination, &native::write(&rename(profile.clone()))?)?;
    }
    profile.run.caveats.iter().for_each(output::say);
    output::say(format_args!(
        "counted {} and {}; wrote {}",
        counted(instructions, "instruction"),
        counted(profile.arcs.iter().map(|arc| arc.calls).sum(), "call"),
        destination.name().display()
    ));
    if instructions == 0 {
        output::say("the program never executed the code in the scope");
    }
    if let Some(destination) = gmon {
        write_gmon(profile, outcome.counted_modules, destination)?;
    }
    if args.table {
        let mut out = output::stdout();
        outcome.table.write(&mut out, output::width(std::io::stdout()))?;
        out.flush()?;
    }
    Ok(exit_code(outcome.status?).into())
}

/// The files of the profile, of --gmon and of --trace.
fn claim_outputs(args: &Args) -> Result<(Destination, Option<Destination>, Option<Output>)> {
    let named = [
        ("-o", Some(&args.output)),
        ("--gmon", args.gmon.as_ref()),
        ("--trace", args.trace.as_ref()),
    ];
    let mut taken = Vec::new();
    for (option, path) in named.into_iter().filter_map(|(option, path)| Some((option, path?))) {
        output::refuse_to_replace(path, &args.command)?;
        let full = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if let Some((other, _)) = taken.iter().find(|(_, other)| *other == full) {
            let is_device = full.exists() && !full.is_file();
            ensure!(
                is_device,
                "{option} and {other} both name {}; choose two files",
                path.display()
            );
        }
        taken.push((option, full));
    }
    Ok((
        output::claim_profile(&args.output, &args.command)?,
        args.gmon.as_ref().map(|path| output::claim(path, kinds::gmon())).transpose()?,
        args.trace
            .as_ref()
            .map(|path| Output::claim(path, kinds::instruction_trace()))
            .transpose()?,
    ))
}

/// A function that only a server's debug file names must be known before the program starts.
fn await_functions(args: &Args) {
    let mut missing: Vec<_> = args.function.iter().collect();
    if missing.is_empty() {
        return;
    }
    let suffices = |binary: Binary| {
        let module = ModuleSymbols::load(binary.into(), &DebugSearch::default());
        for symbol in module.table.symbols() {
            let readable = demangle(&symbol.name);
            let bare = readable.split('(').next().unwrap_or_default();
            missing.retain(|&name| ![&*symbol.name, &readable, bare].contains(&name.as_str()));
        }
        missing.is_empty()
    };
    downloads::wait_unless(downloads::files_of_command(&args.command), suffices, &|note| {
        output::say(note)
    });
}

/// After a SIGKILL, this process stays only for the program's sake, and frees the outputs' names.
fn count(
    args: &Args,
    child: HeldChild,
    trace: Option<Output>,
    free_outputs: &mut dyn FnMut(),
) -> Result<Outcome> {
    let engine = match args.single_step || args.table || args.trace.is_some() {
        true => Engine::SingleStep { everything: args.table },
        false => Engine::Blocks,
    };
    let scope = Scope {
        functions: args.function.clone(),
        modules: args.module.clone(),
        range: args.range.clone(),
    };
    let request = Request {
        command: &args.command,
        scope,
        engine,
        trace: None,
        warn: &|warning| output::say(warning),
    };
    let mut display = ProgressDisplay::default();
    let mut show = |progress| {
        if guard::is_abandoned() {
            free_outputs()
        } else if !args.quiet {
            display.show(progress)
        }
    };
    let Some(mut trace) = trace else { return arcprof_step::count(child, request, &mut show) };
    let mut outcome = None;
    trace.write(|trace| {
        outcome =
            Some(arcprof_step::count(child, Request { trace: Some(trace), ..request }, &mut show)?);
        Ok(())
    })?;
    Ok(outcome.expect("it is set unless there was an error"))
}

fn save(destination: &mut Destination, bytes: &[u8]) -> Result<()> {
    output::replace(destination, |out| Ok(out.write_all(bytes)?))
}

/// A gmon file holds one module, so the second and later ones get their names appended.
fn write_gmon(
    profile: &Profile,
    counted_modules: usize,
    mut destination: Destination,
) -> Result<()> {
    if counted_modules == 0 {
        output::say(format_args!(
            "did not write {}, since nothing was counted",
            destination.path().display()
        ));
    }
    let first_path = destination.path().to_owned();
    for (id, module) in profile.modules.iter().take(counted_modules) {
        if id.index() > 0 {
            destination =
                output::claim(&first_path.with_added_extension(&*module.name()), kinds::gmon())?;
        }
        save(&mut destination, &arcprof_gmon::export(profile, MetricId::from_index(0), id)?)?;
        output::say(format_args!("wrote {} for {}", destination.path().display(), module.name()));
    }
    Ok(())
}

#[derive(Default)]
struct ProgressDisplay {
    seconds: u32,
    line: Option<ProgressBar>,
}

impl ProgressDisplay {
    fn show(&mut self, progress: Progress) {
        self.seconds += 1;
        let mut text =
            format!("{} after {} s", counted(progress.instructions, "instruction"), self.seconds);
        if progress.has_ended {
            text += "; waiting for processes that the command left behind";
        } else if !progress.missing.is_empty() {
            text += &format!("; not loaded so far: {}", progress.missing.join(", "));
        }
        if std::io::stderr().is_terminal() {
            let line = self.line.get_or_insert_with(ProgressBar::new_spinner);
            line.set_message(printable(&text).into_owned());
            line.tick();
        } else if self.seconds.is_multiple_of(QUIET_SECONDS) {
            output::say(text);
        }
    }
}

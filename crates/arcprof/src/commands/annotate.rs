//! `arcprof annotate`

use std::io::Write;
use std::mem::ManuallyDrop;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use arcprof_annotate::{Annotator, Layout, Options, Syntax, View};
use arcprof_profile::analysis::{Flat, Grouping, in_inlined_copies};
use arcprof_profile::text::counted;
use arcprof_profile::{Function, FunctionKind, MetricId, ModuleKind, Profile};
use arcprof_report::summary_lines;

use crate::input::Input;
use crate::output;

/// Show which lines and instructions of a function took the time
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("name").args(["function", "symbol"]).multiple(true)))]
#[command(
    after_help = "Examples:\n  arcprof annotate parse\n  arcprof annotate lexer.c:next --source\n  \
    arcprof annotate main gmon.out -x ./prog --asm --all"
)]
pub struct Args {
    /// A name or an entry address, perhaps after its source file or module and a colon
    /// [default: the function with the most time of its own]
    #[arg(value_name = "FUNCTION")]
    function: Option<String>,

    /// The function, as perf is given one
    #[arg(short, long, value_name = "FUNCTION")]
    symbol: Option<String>,

    /// Show only the source
    #[arg(long, conflicts_with = "asm")]
    source: bool,

    /// Show only the assembly
    #[arg(long)]
    asm: bool,

    /// Show the whole function in order, with nothing folded
    #[arg(long)]
    all: bool,

    /// Show the copies that were inlined into other functions
    #[arg(long, requires = "name")]
    inlined: bool,

    /// Write x86 instructions in Intel's syntax
    #[arg(long)]
    intel: bool,

    /// Print every line and instruction as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    input: Input,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.symbol.is_some() {
        let first_file = std::mem::replace(&mut args.function, args.symbol.take());
        args.input.operands.splice(..0, first_file.map(Into::into));
    }
    let (profile, metric) = args.input.load()?;
    let mut annotator = Annotator::new(Options {
        recorded: args.input.written(),
        skips_source: args.asm,
        syntax: if args.intel { Syntax::Intel } else { Syntax::Att },
        ..args.input.symbols.annotation_options()?
    });
    let function = match &args.function {
        Some(name) => annotator.find(&profile, metric, name, args.inlined)?,
        None => hottest(&profile, metric, &mut annotator)
            .context("no function has samples; name one")?,
    };
    let mut annotation = annotator.annotate_function(&profile, metric, &function);
    if args.asm && annotation.binary_changed {
        bail!("{} --force disassembles the new build.", annotation.warnings[0]);
    }
    if let samples @ 1.. = in_inlined_copies(&profile, metric, &function).samples {
        annotation.warnings.push(format!(
            "Its copies in other functions have {} more; --inlined shows them.",
            counted(samples, "sample")
        ));
    }
    annotation.warnings.extend(arcprof_annotate::other_versions(&profile, metric, &function));
    let summary = summary_lines(&profile, metric).into_iter();
    annotation.warnings.extend(summary.filter(|line| line.is_warning()).map(|line| line.text));
    annotation.warnings.iter().for_each(output::say);
    // Freeing a large function's instructions piece by piece takes a tenth of the run.
    let (annotation, _kept) =
        (ManuallyDrop::new(annotation), ManuallyDrop::new((annotator, profile)));

    if args.json {
        output::print(|out| Ok(annotation.write_json(out)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let view = match (args.source, args.asm) {
        (true, _) => View::Source,
        (_, true) => View::Assembly,
        _ => View::Both,
    };
    let (mut out, width) = (output::stdout(), output::width(std::io::stdout()));
    annotation.write(&mut out, Layout { view, whole: args.all }, width)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Among those whose code is in a file, or can be read from the kernel.
fn hottest(profile: &Profile, metric: MetricId, annotator: &mut Annotator) -> Option<Function> {
    let flat = Flat::new(profile, metric, Grouping::Function);
    let sampled = flat.hottest(profile).into_iter().filter(|&id| flat.rows[id].own.weight > 0);
    let functions = sampled.filter_map(|id| Some(&profile.functions[flat.group(id).function()?]));
    let has_file = |function: &&Function| {
        profile.module_of(function).is_some_and(|module| match module.kind {
            ModuleKind::Executable | ModuleKind::Library => true,
            ModuleKind::Kernel => annotator.has_code(module),
            ModuleKind::Runtime | ModuleKind::Generated => false,
        })
    };
    functions.filter(|function| function.kind == FunctionKind::Code).find(has_file).cloned()
}

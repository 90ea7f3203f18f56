//! `arcprof report`

use std::cell::OnceCell;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use arcprof_profile::analysis::{Flat, Grouping};
use arcprof_report::{Report, json, lack_of_lines, write_summary};

use crate::input::{Input, load_files};
use crate::output;

/// Show where the time went, and who called what how often
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof report\n  arcprof report --tree --focus parse\n  \
    arcprof report --callers malloc\n  arcprof report gmon.out -x ./prog --by line")]
pub struct Args {
    /// What each row stands for
    #[arg(long, value_enum, default_value = "function")]
    by: By,

    /// Show the call tree, from the outermost frames down
    #[arg(long, conflicts_with = "callers")]
    tree: bool,

    /// Show who calls this function, and what it calls
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,

    /// Print every row as JSON
    #[arg(long)]
    json: bool,

    /// List at most this many rows, or all with 0 [default: 30 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    /// Hide the tree's branches below this share [default: 0.5, or 0 with --json]
    #[arg(long, value_name = "PERCENT", requires = "tree")]
    min_percent: Option<f64>,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    /// Functions as they exist in the machine code
    Function,
    /// Inlined functions too
    Inline,
    /// Source lines
    Line,
    /// Executables and libraries
    Module,
    Thread,
    Process,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let grouping = match args.by {
        By::Function => Grouping::Function,
        By::Inline => Grouping::Inline,
        By::Line => Grouping::Line,
        By::Module => Grouping::Module,
        By::Thread => Grouping::Thread,
        By::Process => Grouping::Process,
    };
    if args.callers.is_some()
        && !matches!(grouping, Grouping::Function | Grouping::Inline | Grouping::Line)
    {
        let message = "--callers goes with --by function, inline or line\n";
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit();
    }
    let mut profile = load_files(&args.input.files, &args.input.symbols)?;
    let wall = profile.add_wall();
    let (mut profile, metric) = args.input.selection.apply(profile, wall)?;
    if matches!(grouping, Grouping::Inline | Grouping::Line) {
        let lack = lack_of_lines(&profile, metric);
        profile.run.caveats.extend(lack);
    }
    ensure!(
        profile.metrics[metric].has_stacks
            || !args.tree
            || !matches!(grouping, Grouping::Inline | Grouping::Line | Grouping::Module),
        "this profile has no stacks, and its tree is estimated only by function; leave --by out"
    );

    let width = output::width(std::io::stdout());
    let filtered = !args.input.selection.filter().is_empty();
    let (flat, inline) = (Flat::new(&profile, metric, grouping), OnceCell::new());
    let mut report = Report { profile: &profile, flat: &flat, width, filtered };
    let mut callers_of = None;
    if let Some(name) = &args.callers {
        // A function that was inlined everywhere has no row among those of the machine code.
        if grouping == Grouping::Function && report.find(name).is_err() {
            log::debug!("no machine code is named `{name}`; trying inlined functions");
            report.flat = inline.get_or_init(|| Flat::new(&profile, metric, Grouping::Inline));
        }
        callers_of = Some(report.find(name)?);
    }

    if args.json {
        let tree = args.tree.then(|| args.min_percent.unwrap_or(0.0));
        output::print(|out| Ok(report.write_json(out, &json::Extras { tree, callers_of })?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = output::stdout();
    write_summary(&mut out, &profile, metric, width)?;
    report.write_parts(&mut out, |report, out| {
        if let Some(rows) = &callers_of {
            rows.iter().enumerate().try_for_each(|(position, &row)| {
                write!(out, "{}", if position > 0 { "\n" } else { "" })?;
                report.write_callers(out, row)
            })
        } else if args.tree {
            report.write_tree(out, args.min_percent.unwrap_or(0.5))
        } else {
            report.write_flat(out, output::row_limit(args.limit))
        }
    })?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

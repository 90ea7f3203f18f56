//! `arcprof report`

use std::cell::OnceCell;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use arcprof_profile::analysis::{Flat, Grouping, keep_label};
use arcprof_report::{Report, json, lack_of_lines, write_probes, write_summary};
use arcprof_symbols::Wanted;

use crate::input::Input;
use crate::output;

/// Show where the time went, and who called what how often
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof report\n  arcprof report --tree --focus parse\n  \
    arcprof report --callers malloc\n  arcprof report --slower-than 1ms --where kind=2\n  arcprof report gmon.out -x ./prog --by line")]
pub struct Args {
    /// What each row stands for: function, inline (inlined functions too), line, module, thread,
    /// process, or label:NAME
    #[arg(long, default_value = "function", value_parser = by)]
    by: By,

    /// Show the probed calls: their percentiles, values and callers, and the slowest
    #[arg(long, conflicts_with_all = ["tree", "callers"])]
    probes: bool,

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

#[derive(Clone)]
struct By {
    grouping: Grouping,
    label: Option<String>,
}

fn by(text: &str) -> Result<By, &'static str> {
    let label = text.strip_prefix("label:").filter(|key| !key.is_empty());
    let grouping = match text {
        "function" => Grouping::Function,
        "inline" => Grouping::Inline,
        "line" => Grouping::Line,
        "module" => Grouping::Module,
        "thread" => Grouping::Thread,
        "process" => Grouping::Process,
        _ if label.is_some() => Grouping::Labels,
        _ => return Err("choose function, inline, line, module, thread, process or label:NAME"),
    };
    Ok(By { grouping, label: label.map(Into::into) })
}

impl Args {
    /// Filters and `--callers` also know inlined functions, and JSON gives each function's place.
    fn wanted(&self) -> Wanted {
        let filter = self.input.selection.filter();
        let names_functions =
            filter.focus.is_some() || filter.ignore.is_some() || self.callers.is_some();
        let has_lines = matches!(self.by.grouping, Grouping::Inline | Grouping::Line);
        if names_functions || has_lines || self.json { Wanted::Lines } else { Wanted::Functions }
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let grouping = args.by.grouping;
    if args.callers.is_some()
        && !matches!(grouping, Grouping::Function | Grouping::Inline | Grouping::Line)
    {
        let message = "--callers goes with --by function, inline or line\n";
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit();
    }
    args.input.symbols.wanted = args.wanted();
    let mut profile = args.input.read()?;
    let wall = profile.add_wall();
    ensure!(
        !args.probes || !profile.timed_calls.is_empty(),
        "the profile has no figures of probed calls; only a native file of `record --probe` does"
    );
    let (mut profile, metric) = args.input.selection.apply(profile, wall)?;
    if let Some(key) = &args.by.label {
        keep_label(&mut profile, key).map_err(anyhow::Error::msg)?;
    }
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
    if args.probes {
        write_probes(&mut out, &profile, args.limit, width)?;
        return Ok(out.flush().map(|()| ExitCode::SUCCESS)?);
    }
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

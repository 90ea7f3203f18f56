//! `arcprof report`

mod words;

use std::cell::OnceCell;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use arcprof_profile::analysis::{Flat, Grouping, Sort, keep_label};
use arcprof_report::{
    Report, Shape, TreeOptions, json, lack_of_lines, write_probes, write_summary,
};
use arcprof_symbols::Wanted;
use clap::ArgGroup;

use crate::input::Input;
use crate::output;

pub use words::sort_parser;
use words::{By, CallGraph, SortKeys};

const PERF_HEADING: &str = "As in perf";

/// Show where the time went, and who called what how often
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof report\n  arcprof report --tree --focus parse\n  \
    arcprof report --tree --inverted --depth 3\n  arcprof report --callers malloc\n  \
    arcprof report --sort calls --short-names\n  arcprof report --slower-than 1ms --where kind=2\n  \
    arcprof report gmon.out -x ./prog --by line")]
#[command(group = ArgGroup::new("trees").multiple(true).args(["tree", "inverted", "call_graph", "callers"]))]
pub struct Args {
    /// What each row stands for: function, inline (inlined functions too), line, module, thread,
    /// process, or label:NAME [default: function]
    #[arg(long, value_parser = words::by)]
    by: Option<By>,

    /// Give inlined functions rows and frames of their own, as --by inline does
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,

    /// Order by self, total, calls or name. perf's comm, pid, tid, dso, sym and srcline stand for
    /// --by [default: self; in trees, total]
    #[arg(short, long, value_name = "KEYS", value_parser = words::sort_keys)]
    sort: Option<SortKeys>,

    /// Show the probed calls: their percentiles, values and callers, and the slowest
    #[arg(long, conflicts_with = "trees")]
    probes: bool,

    /// Show the call tree, from the outermost frames down
    #[arg(long)]
    tree: bool,

    /// Show the tree from the sampled functions up through their callers
    #[arg(long)]
    inverted: bool,

    /// Show who calls this function, who calls those, and what it calls
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["tree", "inverted", "call_graph"])]
    callers: Option<String>,

    /// Show this many levels of the tree or of callers, or all with 0 [default: all]
    #[arg(long, value_name = "LEVELS", requires = "trees")]
    depth: Option<usize>,

    /// Hide the branches below this share [default: 0.5; of a function's callers, 2; with --json, 0]
    #[arg(long, value_name = "PERCENT", requires = "trees", value_parser = words::percent)]
    min_percent: Option<f64>,

    /// Whether a recursion keeps every frame [default: fold, but keep in the tree of --tree --json]
    #[arg(long, value_enum, value_name = "HOW", requires = "trees")]
    recursion: Option<Recursion>,

    /// Leave out return types, template arguments and parameters; JSON gains short_name
    #[arg(long)]
    short_names: bool,

    /// Print every row as JSON
    #[arg(long)]
    json: bool,

    /// List at most this many rows, or all with 0 [default: 30 of a table on a terminal, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    /// The tree; with callee or --no-children, the inverted one
    #[arg(short = 'g', long, value_name = "graph,PERCENT,caller|callee", help_heading = PERF_HEADING)]
    #[arg(num_args = 0..=1, default_missing_value = "graph", value_parser = words::call_graph)]
    call_graph: Option<CallGraph>,

    /// Order by total time
    #[arg(long, overrides_with = "no_children", help_heading = PERF_HEADING)]
    children: bool,

    /// Order by self time, as is the default
    #[arg(long, help_heading = PERF_HEADING)]
    no_children: bool,

    /// Count inlined functions as their callers, as is the default
    #[arg(long, help_heading = PERF_HEADING)]
    no_inline: bool,

    /// Print the report, as always; `arcprof browse` is the interactive one
    #[arg(long, help_heading = PERF_HEADING)]
    stdio: bool,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Recursion {
    Fold,
    Keep,
}

fn conflict(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

impl Args {
    fn grouping(&self) -> Grouping {
        let by_line = self.call_graph.as_ref().is_some_and(|graph| graph.by_line);
        let of_keys = self.sort.as_ref().and_then(|keys| keys.grouping);
        let grouping = match (self.by.as_ref().map(|by| by.grouping), of_keys) {
            (Some(Grouping::Inline), Some(Grouping::Function)) => Grouping::Inline,
            (Some(by), Some(of_keys)) if by != of_keys => {
                conflict("--by and the keys of --sort ask for different rows; leave one out")
            }
            (by, of_keys) => by.or(of_keys).unwrap_or_default(),
        };
        match grouping {
            Grouping::Function | Grouping::Inline if by_line => Grouping::Line,
            Grouping::Function if self.inline => Grouping::Inline,
            Grouping::Function | Grouping::Inline | Grouping::Line => grouping,
            _ if self.callers.is_some() => {
                conflict("--callers goes with --by function, inline or line")
            }
            _ => grouping,
        }
    }

    /// Filters and `--callers` also know inlined functions, and JSON gives each function's place.
    fn wanted(&self) -> Wanted {
        let filter = self.input.selection.filter();
        let names_functions =
            filter.focus.is_some() || filter.ignore.is_some() || self.callers.is_some();
        let has_lines = matches!(self.grouping(), Grouping::Inline | Grouping::Line);
        if names_functions || has_lines || self.json { Wanted::Lines } else { Wanted::Functions }
    }

    fn order(&self) -> Option<Sort> {
        self.sort.as_ref().and_then(|keys| keys.order).or(self.children.then_some(Sort::Total))
    }

    fn tree(&self) -> Option<Shape> {
        let graph = self.call_graph.as_ref().filter(|graph| !graph.is_hidden);
        if self.inverted || graph.is_some_and(|it| it.is_inverted.unwrap_or(self.no_children)) {
            return Some(Shape::Inverted);
        }
        (self.tree || graph.is_some()).then_some(Shape::Forward)
    }

    fn tree_options(&self) -> TreeOptions {
        let graph = self.call_graph.clone().unwrap_or_default();
        let usual_percent = match self.callers {
            _ if self.json => 0.0,
            Some(_) => 2.0,
            None => 0.5,
        };
        // Programs read that tree as the stacks themselves.
        let is_verbatim = self.json && self.tree() == Some(Shape::Forward);
        TreeOptions {
            folds_recursion: self.recursion.map_or(!is_verbatim, |it| it == Recursion::Fold),
            least_percent: self.min_percent.or(graph.least_percent).unwrap_or(usual_percent),
            levels: self.depth.filter(|&levels| levels > 0),
            rows: self.limit.or(graph.rows).filter(|&rows| rows > 0),
        }
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let (grouping, tree, options) = (args.grouping(), args.tree(), args.tree_options());
    args.input.symbols.wanted = args.wanted();
    let mut profile = args.input.read()?;
    let wall = profile.add_wall();
    ensure!(
        !args.probes || !profile.timed_calls.is_empty(),
        "the profile has no figures of probed calls; only a native file of `record --probe` does"
    );
    let (mut profile, metric) = args.input.selection.apply(profile, wall)?;
    if let Some(key) = args.by.as_ref().and_then(|by| by.label.as_ref()) {
        keep_label(&mut profile, key).map_err(anyhow::Error::msg)?;
    }
    if matches!(grouping, Grouping::Inline | Grouping::Line) {
        let lack = lack_of_lines(&profile, metric);
        profile.run.caveats.extend(lack);
    }
    ensure!(
        profile.metrics[metric].has_stacks
            || tree.is_none()
            || !matches!(grouping, Grouping::Inline | Grouping::Line | Grouping::Module),
        "this profile has no stacks, and its tree is estimated only by function; leave {} out",
        if args.inline { "--inline" } else { "--by" }
    );
    if args.sort.as_ref().is_some_and(|keys| keys.lacks_tasks) && profile.threads.len() > 1 {
        output::say(
            "Each row adds up all threads. --by thread or --by process lists them, and --thread or --process chooses one.",
        );
    }

    let width = output::width(std::io::stdout());
    let (flat, inline) = (Flat::new(&profile, metric, grouping), OnceCell::new());
    let mut report = Report {
        filtered: !args.input.selection.filter().is_empty(),
        sort: args.order(),
        short_names: args.short_names,
        ..Report::new(&profile, &flat, width)
    };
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
        let extras = json::Extras { tree, callers_of, options };
        output::print(|out| Ok(report.write_json(out, &extras)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = output::stdout();
    write_summary(&mut out, &profile, metric, width)?;
    if args.probes {
        write_probes(&mut out, &profile, args.limit, width)?;
        return Ok(out.flush().map(|()| ExitCode::SUCCESS)?);
    }
    report.write_parts(&mut out, |report, out| match (&callers_of, tree) {
        (Some(rows), _) => report.write_callers(out, rows, &options),
        (_, Some(shape)) => report.write_tree(out, shape, &options),
        _ => report.write_flat(out, output::row_limit(args.limit)),
    })?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

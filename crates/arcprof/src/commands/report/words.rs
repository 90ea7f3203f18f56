//! The values of `--by`, `--sort` and `-g`, perf's among them.

use arcprof_profile::analysis::{Grouping, Sort};
use clap::builder::{PossibleValuesParser, TypedValueParser};

#[derive(Clone, Default)]
pub struct By {
    pub grouping: Grouping,
    pub label: Option<String>,
}

pub fn by(text: &str) -> Result<By, &'static str> {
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

/// For the commands that take only a column.
pub fn sort_parser() -> impl TypedValueParser<Value = Sort> {
    PossibleValuesParser::new(Sort::ALL.map(Sort::name))
        .map(|name| Sort::from_name(&name).expect("it is one of those names"))
}

/// perf's `--sort` says both what the rows are and how they are ordered.
#[derive(Clone, Default)]
pub struct SortKeys {
    pub order: Option<Sort>,
    /// The finest of the keys; a row of code before one of a task.
    pub grouping: Option<Grouping>,
    /// Rows of both were asked for, and those of code are not split by task.
    pub lacks_tasks: bool,
}

pub fn sort_keys(text: &str) -> Result<SortKeys, String> {
    // From coarse to fine. perf's `comm` is a thread's name, and beside `pid` only names a process.
    const KEYS: [(&[&str], Grouping); 6] = [
        (&["comm"], Grouping::Thread),
        (&["pid", "tgid"], Grouping::Process),
        (&["tid"], Grouping::Thread),
        (&["dso"], Grouping::Module),
        (&["sym", "symbol"], Grouping::Function),
        (&["srcline"], Grouping::Line),
    ];
    let (mut order, mut ranks) = (None, Vec::new());
    for key in text.trim_start_matches('+').split(',').map(str::trim) {
        let column = match key {
            "overhead" | "sample" | "period" => Some(Sort::Own),
            "overhead_children" => Some(Sort::Total),
            _ => Sort::from_name(key),
        };
        match (column, KEYS.iter().position(|(names, _)| names.contains(&key))) {
            (Some(column), _) => _ = order.get_or_insert(column),
            (_, Some(rank)) => ranks.push(rank),
            _ => return Err(instead_of(key)),
        }
    }
    let grouping = ranks.iter().max().map(|&rank| KEYS[rank].1);
    let has_tasks = ranks.iter().any(|&rank| !KEYS[rank].1.is_by_code());
    Ok(SortKeys {
        order,
        grouping,
        lacks_tasks: has_tasks && grouping.is_some_and(Grouping::is_by_code),
    })
}

fn instead_of(key: &str) -> String {
    let advice = match key {
        "parent" => "use --callers FUNCTION, or --tree --inverted",
        "srcfile" => "use --by line, which names the file of each line",
        "time" => "choose a part of the run with --from and --to",
        "symoff" | "addr" => "`arcprof annotate FUNCTION` shows each instruction",
        "cpu" | "socket" => "a profile does not keep a sample's CPU; --by thread is the nearest",
        "cgroup" | "cgroup_id" => "record one cgroup with --cgroup, or use --by process",
        _ if by(key).is_ok() => return format!("use --by {key}"),
        _ => {
            return "choose self, total, calls or name, or perf's comm, pid, tid, dso, sym or srcline".into();
        }
    };
    format!("perf's key `{key}` has no equivalent; {advice}")
}

/// What perf's `-g` asks for.
#[derive(Clone, Default)]
pub struct CallGraph {
    pub is_hidden: bool,
    pub is_inverted: Option<bool>,
    pub least_percent: Option<f64>,
    pub rows: Option<usize>,
    pub by_line: bool,
}

pub fn call_graph(text: &str) -> Result<CallGraph, String> {
    let mut graph = CallGraph::default();
    for word in text.split(',').map(str::trim) {
        match word {
            "none" => graph.is_hidden = true,
            "caller" | "callee" => graph.is_inverted = Some(word == "callee"),
            "srcline" => graph.by_line = true,
            // The tree has both shares and amounts.
            "" | "graph" | "function" | "percent" | "period" | "count" => {}
            "folded" | "flat" => {
                return Err("`arcprof export --format folded` lists whole stacks".into());
            }
            "fractal" => {
                return Err("use graph; --focus FUNCTION or --callers FUNCTION gives shares of one function".into());
            }
            "address" | "branch" => {
                return Err(
                    "use srcline; `arcprof annotate FUNCTION` shows each instruction".into()
                );
            }
            _ if graph.least_percent.is_none() && percent(word).is_ok() => {
                graph.least_percent = percent(word).ok();
            }
            _ => {
                let unknown = "give graph or none, a least percentage, and caller or callee, as in \
                    graph,0.5,caller; a file's name goes before -g";
                graph.rows = Some(word.parse().map_err(|_| unknown)?);
            }
        }
    }
    Ok(graph)
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or("give a percentage from 0 to 100")
}

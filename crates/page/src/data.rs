//! What the page is told. `page/profile.js` describes the same shapes.

use std::borrow::Cow;

use arcprof_profile::analysis::{
    Flat, GroupId, Grouping, ProbeSummary, function_in_estimate, probe_summaries,
};
use arcprof_profile::text::printable;
use arcprof_profile::*;
use arcprof_report::{FIGURE_HEADINGS, INFLATED, figure_cells};
use serde::Serialize;

use crate::listings::{Code, Listing};
use arcprof_formats::Subject;
use arcprof_formats::graph::Graph;
use arcprof_formats::trie::Label;

const GRAPH_NODES: usize = 24;

/// Decimal text, since JavaScript's numbers are exact only up to 2^53.
type Calls = Option<String>;

#[derive(Serialize)]
pub struct Page<'a> {
    is_time: bool,
    estimated: bool,
    all: u64,
    /// Each line, and whether it is a warning.
    summary: Vec<(String, bool)>,
    modules: Vec<(String, &'static str)>,
    files: Vec<Cow<'a, str>>,
    functions: Vec<FunctionRow>,
    threads: Vec<String>,
    tree: Tree,
    /// Without inlined functions, then with them if there are any.
    views: Vec<View>,
    listings: Vec<Listing>,
    /// The rows of a table, the headings first. Each is a kind and its cells.
    probes: Vec<(&'static str, Vec<String>)>,
}

/// Name, kind, module, file, line, and the function whose row it shares when inlined.
#[derive(Serialize)]
struct FunctionRow(String, &'static str, Option<usize>, Option<usize>, u32, usize);

/// By column. The roots are threads, and all other nodes functions.
#[derive(Default, Serialize)]
struct Tree {
    /// How many nodes back the parent is; 0 for a root.
    back: Vec<usize>,
    label: Vec<usize>,
    own: Vec<u64>,
}

#[derive(Serialize)]
struct View {
    /// Function, own weight, total weight, calls, recursive calls.
    rows: Vec<(usize, u64, u64, Calls, Calls)>,
    /// Caller, callee, weight if it is known, calls.
    edges: Vec<(Option<usize>, usize, Option<u64>, Calls)>,
    nodes: Vec<usize>,
    /// Caller, callee, weight, calls, whether it is indirect.
    links: Vec<(usize, usize, u64, Calls, bool)>,
}

impl<'a> Page<'a> {
    pub fn new(subject: &Subject<'a>, code: &mut Code) -> Self {
        let (profile, metric) = (subject.profile, subject.metric);
        let estimate = subject.estimate();
        let drawn = Subject { profile: estimate.as_ref().unwrap_or(profile), ..*subject };
        let has_inlined = profile.locations.rows().iter().any(|at| !at.inlined.is_empty());
        let inline = (has_inlined && estimate.is_none())
            .then(|| Flat::new(profile, metric, Grouping::Inline));
        let (flat, tree) =
            rayon::join(|| Flat::new(profile, metric, Grouping::Function), || Tree::new(&drawn));
        let stacks = estimate.as_ref().map(|it| Flat::new(it, metric, Grouping::Function));
        let mut views = vec![View::new(profile, &flat, stacks.as_ref().unwrap_or(&flat))];
        views.extend(inline.as_ref().map(|flat| View::new(profile, flat, flat)));

        let line = |line: arcprof_report::Line| (printable(&line.text).into(), line.is_warning());
        Self {
            is_time: subject.metric().unit.is_time(),
            estimated: estimate.is_some(),
            all: flat.all.weight,
            summary: subject.summary().into_iter().map(line).collect(),
            modules: profile.modules.rows().iter().map(module).collect(),
            files: profile.files.rows().iter().map(|path| printable(path)).collect(),
            functions: functions(drawn.profile, inline.as_ref()),
            threads: drawn
                .profile
                .threads
                .iter()
                .map(|(id, _)| printable(&drawn.thread_name(id)).into())
                .collect(),
            tree,
            views,
            listings: code.listings(profile, &flat, inline.as_ref()),
            probes: probes(profile),
        }
    }
}

fn probes(profile: &Profile) -> Vec<(&'static str, Vec<String>)> {
    const MOST_ROWS: usize = 20;
    let row = |kind, name: &str, figures| {
        (kind, [vec![printable(name).into()], figure_cells(figures)].concat())
    };
    let (summaries, mut rows) = (probe_summaries(profile), Vec::new());
    for ProbeSummary { name, all, groups, callers, .. } in &summaries {
        rows.push(row("probe", name, all));
        let groups = groups.iter().map(|(labels, own)| row("part", &labels_as_text(labels), own));
        let callers =
            callers.iter().map(|(it, own)| row("part", &format!("from {}", it.name), own));
        rows.extend(groups.take(MOST_ROWS).chain(callers.take(MOST_ROWS)));
    }
    if rows.iter().flat_map(|(_, cells)| &cells[1..]).any(|cell| cell.ends_with('*')) {
        rows.push(("note", vec![INFLATED.into()]));
    }
    let headings = ["Probe"].into_iter().chain(FIGURE_HEADINGS).map(String::from);
    (!rows.is_empty()).then(|| ("headings", headings.collect())).into_iter().chain(rows).collect()
}

fn module(module: &Module) -> (String, &'static str) {
    let kind = match module.kind {
        ModuleKind::Executable => "program",
        ModuleKind::Kernel => "kernel",
        _ => "library",
    };
    (printable(&module.name()).into(), kind)
}

fn functions(profile: &Profile, inline: Option<&Flat>) -> Vec<FunctionRow> {
    let mut rows: Vec<_> = (0..profile.functions.len()).collect();
    if let Some(flat) = inline {
        for (id, location) in profile.locations.iter() {
            for (frame, &group) in location.frames().zip(&flat.groups.of_location[id]) {
                rows[frame.function.index()] = function_of(profile, flat, group);
            }
        }
    }
    let describe = |(function, row): (&Function, usize)| {
        let kind = match function.kind {
            FunctionKind::Code => "",
            FunctionKind::Inlined => "inlined",
            FunctionKind::Counting => "counting",
            FunctionKind::Unnamed | FunctionKind::CutMarker | FunctionKind::Unsampled => "unknown",
        };
        let SourceLine { file, line } = function.declared;
        let name = printable(&function.name).into();
        FunctionRow(name, kind, function.module.map(Id::index), file.map(Id::index), line, row)
    };
    profile.functions.rows().iter().zip(rows).map(describe).collect()
}

fn function_of(profile: &Profile, flat: &Flat, id: GroupId) -> usize {
    function_in_estimate(profile, flat.group(id)).expect("the page groups by function").index()
}

impl Tree {
    fn new(subject: &Subject) -> Self {
        let (trie, own) = Subject { inline: true, by_thread: true, ..*subject }.stacks();
        let mut tree =
            Self { own: own.iter().map(|amount| amount.weight).collect(), ..Self::default() };
        for (node, &(parent, label)) in trie.nodes().iter().enumerate() {
            tree.back.push(node - parent.unwrap_or(node));
            tree.label.push(match label {
                Label::Thread(thread) => thread.index(),
                Label::Function(function) => function.index(),
            });
        }
        tree
    }
}

impl View {
    fn new(profile: &Profile, flat: &Flat, stacks: &Flat) -> Self {
        let function = |id| function_of(profile, flat, id);
        let text = |calls: Option<u64>| calls.map(|calls| calls.to_string());
        let rows = flat.hottest(profile).into_iter().map(|id| {
            let row = flat.rows[id];
            let recursive = Some(row.recursive_calls).filter(|&calls| calls > 0);
            (function(id), row.own.weight, row.total.weight, text(row.calls), text(recursive))
        });
        let edges = flat.edges.iter().map(|edge| {
            let weight = edge.is_timed.then_some(edge.total.weight);
            (edge.caller.map(function), function(edge.callee), weight, text(edge.calls))
        });
        let graph = Graph::new(profile, flat, stacks, GRAPH_NODES);
        let links = graph.links.iter().filter(|link| link.caller != link.callee).map(|link| {
            (
                function(link.caller),
                function(link.callee),
                link.weight,
                text(link.calls),
                link.is_indirect,
            )
        });
        let nodes = graph.nodes.iter().map(|&id| function(id)).collect();
        Self { rows: rows.collect(), edges: edges.collect(), nodes, links: links.collect() }
    }
}

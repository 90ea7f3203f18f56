//! The pruned call graph in Graphviz's language.

use std::io::{self, Write};

use arcprof_profile::Id;
use arcprof_profile::analysis::{Flat, GroupId};
use arcprof_profile::text::{counted, printable};
use arcprof_report::shorten;

use crate::Subject;
use crate::graph::{Graph, Link};

const NAME_WIDTH: usize = 60;
/// Graphviz refuses a string above 16 KB, and escaping makes a name longer.
const TOOLTIP_WIDTH: usize = 1000;
const SUMMARY_LINES: usize = 10;

pub fn write(subject: &Subject, most_nodes: usize, out: &mut dyn Write) -> io::Result<()> {
    let flat = Flat::new(subject.profile, subject.metric, subject.grouping());
    let estimate = subject.estimate().map(|it| Flat::new(&it, subject.metric, subject.grouping()));
    let graph = Graph::new(subject.profile, &flat, estimate.as_ref().unwrap_or(&flat), most_nodes);

    let all = flat.hottest(subject.profile).len() as u64;
    let mut legend = vec![subject.title()];
    legend.extend(subject.summary_text().into_iter().take(SUMMARY_LINES));
    legend.push(format!(
        "Showing {} of {}. Dashed arrows pass through functions that are not shown.",
        graph.nodes.len(),
        counted(all, "function")
    ));
    writeln!(out, "digraph arcprof {{")?;
    let legend = legend.iter().map(|line| escape(&shorten(line, TOOLTIP_WIDTH / 5)) + "\\l");
    writeln!(
        out,
        r#"  graph [fontname="sans-serif" labelloc=t labeljust=l label="{}"]"#,
        legend.collect::<String>()
    )?;
    writeln!(out, r#"  node [fontname="sans-serif" shape=box style="filled,rounded"]"#)?;
    writeln!(out, r##"  edge [fontname="sans-serif" fontsize=10 color="#555555"]"##)?;
    graph.nodes.iter().try_for_each(|&id| write_node(subject, &flat, id, out))?;
    graph.links.iter().try_for_each(|link| write_link(subject, &flat, link, out))?;
    writeln!(out, "}}")
}

fn write_node(subject: &Subject, flat: &Flat, id: GroupId, out: &mut dyn Write) -> io::Result<()> {
    let (row, all) = (flat.rows[id], flat.all.weight);
    let name = flat.group(id).name(subject.profile);
    let mut lines = vec![escape(&shorten(&name, NAME_WIDTH))];
    lines.extend(flat.group(id).module(subject.profile).map(|module| escape(&module.name())));
    lines.push(format!("self {}", subject.share(row.own.weight, all)));
    lines.push(format!("total {}{}", mark(subject), subject.share(row.total.weight, all)));
    lines.extend(row.calls.map(|calls| counted(calls, "call")));
    let heat = (row.own.weight as f64 / all.max(1) as f64).sqrt();
    writeln!(
        out,
        r#"  n{} [label="{}" tooltip="{}" fontsize={:.0} fillcolor="0.06 {:.2} 1"]"#,
        id.index(),
        lines.join("\\n"),
        escape(&shorten(&name, TOOLTIP_WIDTH)),
        10.0 + 12.0 * heat,
        0.04 + 0.8 * heat,
    )
}

fn write_link(subject: &Subject, flat: &Flat, link: &Link, out: &mut dyn Write) -> io::Result<()> {
    let has_time = link.weight > 0 && link.caller != link.callee;
    let time = has_time
        .then(|| format!(" {}{}", mark(subject), subject.share(link.weight, flat.all.weight)));
    let calls = link.calls.map(|calls| format!(" {}", counted(calls, "call")));
    let share = link.weight as f64 / flat.all.weight.max(1) as f64;
    writeln!(
        out,
        r#"  n{} -> n{} [label="{}" penwidth={:.1} weight={:.0} style={}]"#,
        link.caller.index(),
        link.callee.index(),
        time.into_iter().chain(calls).collect::<Vec<_>>().join("\\n"),
        1.0 + 5.0 * share,
        1.0 + 20.0 * share,
        if link.is_indirect { "dashed" } else { "solid" },
    )
}

fn mark(subject: &Subject) -> &'static str {
    if subject.metric().has_stacks { "" } else { "~" }
}

/// Graphviz expands both backslash sequences and HTML entities in a quoted string.
fn escape(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

//! The call graph.

use std::cmp::Reverse;
use std::io;

use super::Printer;
use crate::graph::{Edge, Node};

const EXPLANATION: &str = include_str!("call_graph.txt");
const ESTIMATED: &str = " The time along arcs is an estimate: a callee's time is shared out by call
 counts, as if every call cost the same. `arcprof record` measures it instead.
";
const MEASURED: &str =
    " The time along arcs was measured in sampled stacks. An arc with 0 calls was
 seen in those, but leads to code whose calls were not counted.
";

const HEADING: &str = "index % time    self  children    called     name\n";
const TRADITIONAL_HEADING: &str = "                                  called/total       parents \n\
    index  %time    self descendants  called+self    name    \tindex\n                                  \
    called/total       children\n\n";
const SEPARATOR: &str = "-----------------------------------------------";

/// The width of the index and percentage columns, and of the `called` column.
const LEAD: usize = 12;
const CALLED: usize = 16;

impl Printer<'_> {
    pub(super) fn call_graph(&mut self) -> io::Result<()> {
        let (options, graph) = (self.options, self.graph);
        let all: f64 = graph.nodes[..graph.rows()].iter().map(|node| node.weighted_own).sum();
        self.begin_section();
        match (options.traditional, options.brief) {
            (false, true) => _ = self.page.text("\t\t\tCall graph\n\n"),
            (false, false) => _ = self.page.text("\t\t     Call graph (explanation follows)\n\n"),
            (true, false) => {
                self.page.text("\n\n\ncall graph profile:\n");
                self.explain_graph();
            }
            (true, true) => {}
        }
        self.granularity(all, " no time propagated\n\n");
        self.page.text(if options.traditional { TRADITIONAL_HEADING } else { HEADING });

        let mut edges = Vec::new();
        for &position in &graph.order {
            let node = &graph.nodes[position];
            let is_unused = node.calls == 0 && node.inner_calls == 0 && node.total() == 0.0;
            if !node.is_printed
                || is_unused && !options.show_unused
                || options.by_line && node.calls == 0
            {
                continue;
            }
            match position.checked_sub(graph.rows()) {
                Some(cycle) => self.cycle_entry(position, &graph.cycles[cycle], all)?,
                None => self.function_entry(position, all, &mut edges)?,
            }
            let gap = if options.traditional { "\n" } else { "" };
            self.page.text(gap).text(SEPARATOR).text(gap).end_line()?;
        }
        if !options.brief && !options.traditional {
            self.explain_graph();
        }
        Ok(())
    }

    fn explain_graph(&mut self) {
        self.page.text(EXPLANATION).text(if self.graph.is_measured { MEASURED } else { ESTIMATED });
    }

    fn function_entry(&mut self, row: usize, all: f64, edges: &mut Vec<Edge>) -> io::Result<()> {
        let (graph, rows) = (self.graph, &self.rows.all);
        // Recursion, then the rest of the cycle, then the others.
        let importance = |edge: &Edge| {
            (
                edge.caller != edge.callee,
                !graph.is_inner(edge),
                (edge.own + edge.children).to_bits(),
                edge.calls,
            )
        };
        edges.clear();
        edges.extend(
            graph
                .callers
                .of(row)
                .map(|edge| graph.edges[edge])
                .filter(|edge| !rows[edge.caller].is_hidden),
        );
        edges.sort_by_key(importance);
        if edges.is_empty() {
            let width = LEAD + self.times_width() + CALLED + 5;
            self.page.spaces(width).text("<spontaneous>").end_line()?;
        }
        edges.iter().try_for_each(|edge| self.arc_line(edge, edge.caller))?;

        let node = &graph.nodes[row];
        self.primary_columns(node, all);
        if node.calls == 0 && node.inner_calls == 0 {
            self.page.spaces(CALLED);
        } else {
            self.called(node);
        }
        self.page.spaces(1);
        self.cite(row)?;

        edges.clear();
        edges.extend(
            graph
                .callees
                .of(row)
                .map(|edge| graph.edges[edge])
                .filter(|edge| !rows[edge.callee].is_hidden),
        );
        edges.sort_by_key(|edge| Reverse(importance(edge)));
        edges.iter().try_for_each(|edge| self.arc_line(edge, edge.callee))
    }

    fn cycle_entry(&mut self, cycle: usize, members: &[usize], all: f64) -> io::Result<()> {
        let (graph, node) = (self.graph, &self.graph.nodes[cycle]);
        self.primary_columns(node, all);
        self.called(node);
        let name = format!(" <cycle {} as a whole> [{}]", graph.cycle_number(cycle), node.index);
        self.page.text(&name).end_line()?;

        let mut members: Vec<_> =
            members.iter().copied().filter(|&row| !self.rows.all[row].is_hidden).collect();
        members.sort_by_key(|&member| {
            let node = &graph.nodes[member];
            Reverse((node.total().to_bits(), node.calls.saturating_add(node.inner_calls)))
        });
        for member in members {
            let node = &graph.nodes[member];
            self.page.spaces(LEAD);
            self.times(node.weighted_own, node.weighted_children);
            self.called(node);
            self.page.spaces(5);
            self.cite(member)?;
        }
        Ok(())
    }

    fn arc_line(&mut self, edge: &Edge, other: usize) -> io::Result<()> {
        self.page.spaces(LEAD);
        if self.graph.is_inner(edge) {
            let width = self.times_width() + 1;
            self.page.spaces(width).right(edge.calls, 7).spaces(8);
        } else {
            self.times(edge.own, edge.children);
            let all_calls = self.graph.nodes[self.graph.whole(edge.callee)].calls;
            self.page.spaces(1).right(edge.calls, 7).text("/").left(all_calls, 7);
        }
        self.page.spaces(5);
        self.cite(other)
    }

    fn primary_columns(&mut self, node: &Node, all: f64) {
        let digits = node.index.ilog10() as usize + 1;
        self.page
            .text("[")
            .right(node.index as u64, 0)
            .text("]")
            .spaces(4usize.saturating_sub(digits) + 1);
        self.page.fixed(if all > 0.0 { 100.0 * node.total() / all } else { 0.0 }, 5, 1);
        self.times(node.weighted_own, node.weighted_children);
    }

    fn times_width(&self) -> usize {
        if self.options.traditional { 20 } else { 16 }
    }

    fn times(&mut self, own: f64, children: f64) {
        let (rate, children_width) = (self.report.scale.rate, self.times_width() - 9);
        self.page.spaces(1).fixed(own / rate, 7, 2).spaces(1).fixed(
            children / rate,
            children_width,
            2,
        );
    }

    fn called(&mut self, node: &Node) {
        self.page.spaces(1).right(node.calls, 7);
        match node.inner_calls {
            0 => self.page.spaces(8),
            calls => self.page.text("+").left(calls, 7),
        };
    }
}

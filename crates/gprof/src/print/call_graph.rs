//! The call graph.

use std::cmp::Reverse;
use std::io;

use super::Printer;
use crate::graph::{Edge, Node};
use crate::prefetch::{prefetch, upcoming};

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

/// A caller or callee in the entry of a function.
struct ArcLine<'a> {
    is_callee: bool,
    edge: Edge,
    is_inner: bool,
    /// Into the callee, from anywhere.
    all_calls: u64,
    citation: &'a str,
}

impl ArcLine<'_> {
    /// Recursion, then the rest of the cycle, then the others.
    fn importance(&self) -> impl Ord + use<> {
        let edge = &self.edge;
        (
            edge.caller != edge.callee,
            !self.is_inner,
            (edge.own + edge.children).to_bits(),
            edge.calls,
        )
    }
}

impl<'a> Printer<'a> {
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

        let is_shown = |&position: &usize| {
            let node = &graph.nodes[position];
            let is_unused = node.calls == 0 && node.inner_calls == 0 && node.total() == 0.0;
            node.is_printed
                && (!is_unused || options.show_unused)
                && (!options.by_line || node.calls > 0)
        };
        let shown: Vec<usize> = graph.order.iter().copied().filter(is_shown).collect();
        let mut lines = Vec::new();
        for (number, &position) in shown.iter().enumerate() {
            let later = upcoming(&shown, number);
            self.prefetch_entries(later.map(|node| node.filter(|&node| node < graph.rows())));
            match position.checked_sub(graph.rows()) {
                Some(cycle) => self.cycle_entry(position, &graph.cycles[cycle], all)?,
                None => {
                    self.find_lines(position, &mut lines);
                    self.function_entry(position, all, &mut lines)?;
                }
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

    /// For each of four later entries, asks for the next step of the way to what it shows.
    fn prefetch_entries(&self, [bounds, links, ends, names]: [Option<usize>; 4]) {
        let (graph, citations) = (self.graph, self.citations());
        if let Some(row) = bounds {
            prefetch(&graph.nodes[row]);
            prefetch(&citations.rows[row]);
        }
        links.inspect(|&row| citations.prefetch_text(row));
        for side in [&graph.callers, &graph.callees] {
            bounds.inspect(|&row| side.prefetch_bounds(row));
            links.inspect(|&row| side.prefetch_links(row));
            for (edge, far) in ends.into_iter().flat_map(|row| side.links(row)) {
                prefetch(&graph.edges[edge]);
                prefetch(&citations.rows[far]);
            }
            names.inspect(|&row| side.neighbours(row).for_each(|far| citations.prefetch_text(far)));
        }
    }

    /// The row's callers and then its callees.
    fn find_lines(&self, row: usize, lines: &mut Vec<ArcLine<'a>>) {
        let (graph, citations) = (self.graph, self.citations());
        let own = &citations.rows[row];
        lines.clear();
        for (is_callee, side) in [(false, &graph.callers), (true, &graph.callees)] {
            // Hidden rows have no citation.
            for (edge, far) in side.links(row).filter(|&(_, far)| !citations.of(far).is_empty()) {
                let other = &citations.rows[far];
                lines.push(ArcLine {
                    is_callee,
                    edge: graph.edges[edge],
                    is_inner: other.whole == own.whole,
                    all_calls: if is_callee { other.all_calls } else { own.all_calls },
                    citation: citations.of(far),
                });
            }
        }
    }

    fn function_entry(&mut self, row: usize, all: f64, lines: &mut [ArcLine]) -> io::Result<()> {
        let (callers, callees) = lines.split_at_mut(lines.partition_point(|line| !line.is_callee));
        callers.sort_by_key(ArcLine::importance);
        if callers.is_empty() {
            let width = LEAD + self.times_width() + CALLED + 5;
            self.page.spaces(width).text("<spontaneous>").end_line()?;
        }
        callers.iter().try_for_each(|line| self.arc_line(line))?;

        let node = &self.graph.nodes[row];
        self.primary_columns(node, all);
        if node.calls == 0 && node.inner_calls == 0 {
            self.page.spaces(CALLED);
        } else {
            self.called(node);
        }
        self.page.spaces(1);
        self.cite(row)?;

        callees.sort_by_key(|line| Reverse(line.importance()));
        callees.iter().try_for_each(|line| self.arc_line(line))
    }

    fn cycle_entry(&mut self, cycle: usize, members: &[usize], all: f64) -> io::Result<()> {
        let (graph, node) = (self.graph, &self.graph.nodes[cycle]);
        self.primary_columns(node, all);
        self.called(node);
        let name = format!(" <cycle {} as a whole> [{}]", graph.cycle_number(cycle), node.index);
        self.page.text(&name).end_line()?;

        let mut members: Vec<_> =
            members.iter().copied().filter(|&row| !self.rows.all[row].is_hidden).collect();
        members.sort_by_cached_key(|&member| {
            let node = &graph.nodes[member];
            Reverse((node.total().to_bits(), node.calls.saturating_add(node.inner_calls)))
        });
        for (position, &member) in members.iter().enumerate() {
            let [further, nearer] = upcoming(&members, position);
            further.inspect(|&row| prefetch(&graph.nodes[row]));
            further.inspect(|&row| prefetch(&self.citations().rows[row]));
            nearer.inspect(|&row| self.citations().prefetch_text(row));
            let node = &graph.nodes[member];
            self.page.spaces(LEAD);
            self.times(node.weighted_own, node.weighted_children);
            self.called(node);
            self.page.spaces(5);
            self.cite(member)?;
        }
        Ok(())
    }

    fn arc_line(&mut self, line: &ArcLine) -> io::Result<()> {
        let edge = &line.edge;
        self.page.spaces(LEAD);
        if line.is_inner {
            let width = self.times_width() + 1;
            self.page.spaces(width).right(edge.calls, 7).spaces(8);
        } else {
            self.times(edge.own, edge.children);
            self.page.spaces(1).right(edge.calls, 7).text("/").left(line.all_calls, 7);
        }
        self.page.spaces(5).text(line.citation).end_line()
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

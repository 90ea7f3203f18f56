//! The call graph: time and calls for each row, its cycles, and what passes along each arc.

mod adjacency;
mod cycles;
mod propagate;
mod stacks;

use std::cmp::Reverse;

use arcprof_gmon::program::{Call, Program};
use arcprof_profile::{Amount, Distinct, ModuleAddress, Profile};

use crate::Options;
use crate::report::{Scale, Subject};
use crate::rows::Rows;
use adjacency::Adjacency;

/// How many rows are fetched from memory together.
pub const BATCH: usize = 64;

/// A row or, after the rows, a cycle as a whole. Times are in samples.
#[derive(Clone, Default)]
pub struct Node {
    pub own: f64,
    pub children: f64,
    /// From others, and for a cycle from outside it.
    pub calls: u64,
    /// From itself, and for a cycle among its members.
    pub inner_calls: u64,
    /// How much of its time `-n` and `-N` leave in the graph, from 0 to 1.
    weight: f64,
    pub weighted_own: f64,
    pub weighted_children: f64,
    pub is_printed: bool,
    /// Its number in the report, from 1.
    pub index: usize,
}

impl Node {
    pub fn total(&self) -> f64 {
        self.weighted_own + self.weighted_children
    }
}

#[derive(Clone, Copy, Default)]
pub struct Edge {
    pub caller: usize,
    pub callee: usize,
    pub calls: u64,
    /// The caller's part of the callee's own time, and of its descendants'.
    pub own: f64,
    pub children: f64,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// For each node, its cycle's node or else itself. Apart from the nodes, so that it fits the cache.
    wholes: Vec<u32>,
    pub edges: Vec<Edge>,
    pub callers: Adjacency,
    pub callees: Adjacency,
    /// The members of each cycle, in the order in which they were reached.
    pub cycles: Vec<Vec<usize>>,
    /// The nodes in the order of the report.
    pub order: Vec<usize>,
    /// Whether stacks gave the time along the arcs, which call counts otherwise estimate.
    pub is_measured: bool,
}

/// Collects the edges that the options leave.
struct Edges<'a> {
    all: Vec<Edge>,
    known: Distinct,
    rows: &'a Rows,
    options: &'a Options,
}

impl Edges<'_> {
    fn add(&mut self, caller: usize, callee: usize, calls: u64) -> Option<usize> {
        let rows = self.rows;
        self.options
            .arcs
            .admits(false, |spec| spec.matches(rows, &rows.all[caller], &rows.all[callee]))
            .then_some(())?;
        let ends = |index: usize| (self.all[index].caller, self.all[index].callee);
        let known =
            self.known.find_or_add((caller, callee), |index| ends(index) == (caller, callee));
        let index = known.unwrap_or_else(|| {
            self.all.push(Edge { caller, callee, ..Edge::default() });
            self.all.len() - 1
        });
        self.all[index].calls = self.all[index].calls.saturating_add(calls);
        Some(index)
    }

    fn add_counted(&mut self, profile: &Profile) {
        let rows = self.rows;
        self.known.reserve(profile.arcs.len());
        self.all.reserve(profile.arcs.len());
        let entered = profile.locations.map(|location| rows.of_function[location.frame.function]);
        // In batches, so that the cache misses of these look-ups overlap.
        let mut ends = Vec::new();
        for arcs in profile.arcs.chunks(256) {
            ends.extend(arcs.iter().filter_map(|arc| {
                let caller = arc.site.map(|site| rows.of_location[site]).or(rows.outside)?;
                Some((caller, entered[arc.callee], arc.calls))
            }));
            ends.drain(..).for_each(|(caller, callee, calls)| _ = self.add(caller, callee, calls));
        }
    }

    /// Adds the direct calls in the machine code, made or not.
    fn add_static(&mut self, program: &Program) {
        let (code, rows) = (program.code(), self.rows);
        let row_of =
            |address| rows.own_row_at(address).filter(|&row| rows.all[row].address == address);
        let Some(binary) = program.symbols.binary.as_ref().filter(|_| code.can_read_calls()) else {
            return;
        };
        for (part, function) in
            code.table.parts_of(code.module.text.start.0..code.module.text.end.0)
        {
            // A damaged symbol may claim far more code than the file has.
            if binary.bytes_at(ModuleAddress(part.start), part.end - part.start).is_none() {
                continue;
            }
            for address in part {
                let Some(Call::Direct(target)) = code.call_returning_to(address + 1) else {
                    continue;
                };
                let callee = code.entered_by(target).and_then(|function| row_of(function.start.0));
                let caller = match self.options.by_line {
                    true => rows.own_row_at(address),
                    false => row_of(function.start.0),
                };
                caller.zip(callee).and_then(|(caller, callee)| self.add(caller, callee, 0));
            }
        }
    }
}

impl Graph {
    pub fn new(subject: &Subject, scale: &Scale, rows: &Rows, options: &Options) -> Self {
        let profile = subject.profile;
        let is_measured = profile.metrics[subject.metric].has_stacks && !options.by_line;
        let mut edges = Edges { all: Vec::new(), known: Distinct::default(), rows, options };
        edges.add_counted(profile);
        let stack_edges = is_measured.then(|| stacks::add_edges(subject, &mut edges));
        if let Some(program) = subject.program.filter(|_| options.static_arcs) {
            edges.add_static(program);
        }

        let (count, edges) = (rows.all.len(), edges.all);
        let mut graph = Self {
            nodes: own_times(subject, scale, rows, options),
            callers: Adjacency::new(count, &edges, |edge| (edge.callee, edge.caller)),
            callees: Adjacency::new(count, &edges, |edge| (edge.caller, edge.callee)),
            edges,
            is_measured,
            ..Self::default()
        };
        let components = cycles::components(&graph);
        graph.add_cycles(&components);
        graph.count_calls();
        if let Some(stack_edges) = stack_edges {
            stacks::measure(&mut graph, subject, scale, rows, &stack_edges);
        }
        graph.propagate(&components, rows, options);
        graph.number(rows);
        graph
    }

    pub fn rows(&self) -> usize {
        self.nodes.len() - self.cycles.len()
    }

    /// From 1.
    pub fn cycle_number(&self, node: usize) -> usize {
        node - self.rows() + 1
    }

    /// The node's cycle, or else the node.
    pub fn whole(&self, node: usize) -> usize {
        self.wholes[node] as usize
    }

    /// The node of the cycle that it is a member of.
    pub fn cycle_of(&self, node: usize) -> Option<usize> {
        Some(self.whole(node)).filter(|&whole| whole != node)
    }

    /// Whether the edge stays in one function or cycle, so that it carries no time.
    pub fn is_inner(&self, edge: &Edge) -> bool {
        self.whole(edge.caller) == self.whole(edge.callee)
    }

    fn add_cycles(&mut self, components: &cycles::Components) {
        self.cycles =
            components.iter().filter(|members| members.len() > 1).map(<[_]>::to_vec).collect();
        self.cycles.sort_by_key(|members| members[0]);
        self.wholes = (0..(self.nodes.len() + self.cycles.len()) as u32).collect();
        for members in &self.cycles {
            members.iter().for_each(|&member| self.wholes[member] = self.nodes.len() as u32);
            self.nodes.push(Node::default());
        }
    }

    fn count_calls(&mut self) {
        for edge in &self.edges {
            let is_recursive = edge.caller == edge.callee;
            let cycle = self.cycle_of(edge.callee).filter(|_| !is_recursive);
            let cycle = cycle.map(|cycle| (cycle, self.whole(edge.caller) == cycle));
            for (node, is_inner) in cycle.into_iter().chain([(edge.callee, is_recursive)]) {
                let node = &mut self.nodes[node];
                let calls = if is_inner { &mut node.inner_calls } else { &mut node.calls };
                *calls = calls.saturating_add(edge.calls);
            }
        }
    }

    fn number(&mut self, rows: &Rows) {
        let key = |(position, node): (usize, &Node)| {
            let row = rows.all.get(position).map(|row| {
                (
                    row.name.starts_with('_') && !rows.had_underscores,
                    Reverse(node.calls),
                    row.name.as_str(),
                )
            });
            // Times are never negative, so their bits sort as they do.
            (Reverse(node.total().to_bits()), row, position)
        };
        let is_shown = |(position, _): &(usize, &Node)| {
            rows.all.get(*position).is_none_or(|row| !row.is_hidden)
        };
        let mut keys: Vec<_> = self.nodes.iter().enumerate().filter(is_shown).map(key).collect();
        keys.sort_unstable();
        self.order = keys.into_iter().map(|(.., position)| position).collect();
        for (index, &node) in self.order.iter().enumerate() {
            self.nodes[node].index = index + 1;
        }
    }
}

/// As in gprof, the time that `-p` and `-P` leave out of the flat profile is gone from the graph too.
fn own_times(subject: &Subject, scale: &Scale, rows: &Rows, options: &Options) -> Vec<Node> {
    let mut amounts = vec![Amount::default(); rows.all.len()];
    for sample in subject.profile.samples_of(subject.metric) {
        amounts[rows.of_location[subject.profile.stacks[sample.stack].location]] += sample.amount;
    }
    let node = |(row, amount)| Node {
        own: if options.flat.has(rows, row) { scale.samples(amount) } else { 0.0 },
        ..Node::default()
    };
    rows.all.iter().zip(amounts).map(node).collect()
}

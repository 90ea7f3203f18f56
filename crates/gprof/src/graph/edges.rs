//! Collects the edges that the options leave.

use arcprof_gmon::program::{Call, Program};
use arcprof_profile::{Distinct, ModuleAddress, Profile};

use super::adjacency::Adjacency;
use super::nodes::Edge;
use crate::Options;
use crate::rows::Rows;

pub struct Edges<'a> {
    pub all: Vec<Edge>,
    /// Built when the first edge comes that is not a counted one.
    known: Option<Distinct>,
    rows: &'a Rows,
    options: &'a Options,
}

impl<'a> Edges<'a> {
    pub fn counted(profile: &Profile, rows: &'a Rows, options: &'a Options) -> Self {
        let mut edges =
            Self { all: Vec::with_capacity(profile.arcs.len()), known: None, rows, options };
        let entered = profile.locations.map(|location| rows.of_function[location.frame.function]);
        for arc in &profile.arcs {
            let caller = arc.site.map(|site| rows.of_location[site]).or(rows.outside);
            let callee = entered[arc.callee];
            if let Some(caller) = caller.filter(|&caller| edges.admits(caller, callee)) {
                edges.all.push(Edge { caller, callee, calls: arc.calls, ..Edge::default() });
            }
        }
        edges.merge_repeats();
        edges
    }

    pub fn rows(&self) -> &'a Rows {
        self.rows
    }

    fn admits(&self, caller: usize, callee: usize) -> bool {
        let rows = self.rows;
        self.options
            .arcs
            .admits(false, |spec| spec.matches(rows, &rows.all[caller], &rows.all[callee]))
    }

    /// Each edge takes in the later ones between the same rows. A hash table of all the edges of
    /// a large program would miss the cache at every step.
    fn merge_repeats(&mut self) {
        let (rows, all) = (self.rows.all.len(), &mut self.all);
        let callers = Adjacency::new(rows, all, |edge| (edge.callee, edge.caller));
        let (mut is_repeat, mut links) = (vec![false; all.len()], Vec::new());
        for callee in 0..rows {
            links.clear();
            links.extend(callers.links(callee).map(|(edge, caller)| (caller, edge)));
            links.sort_unstable();
            for same in links.chunk_by(|a, b| a.0 == b.0) {
                let first = same[0].1;
                for &(_, repeat) in &same[1..] {
                    all[first].calls = all[first].calls.saturating_add(all[repeat].calls);
                    is_repeat[repeat] = true;
                }
            }
        }
        let mut is_repeat = is_repeat.into_iter();
        all.retain(|_| is_repeat.next() == Some(false));
    }

    /// The edge between two rows, which is added without calls if it is new.
    pub fn add(&mut self, caller: usize, callee: usize) -> Option<usize> {
        self.admits(caller, callee).then_some(())?;
        let ends = |index: usize| (self.all[index].caller, self.all[index].callee);
        let known = self.known.get_or_insert_with(|| {
            let mut known = Distinct::default();
            (0..self.all.len()).for_each(|index| _ = known.find_or_add(ends(index), |_| false));
            known
        });
        let known = known.find_or_add((caller, callee), |index| ends(index) == (caller, callee));
        Some(known.unwrap_or_else(|| {
            self.all.push(Edge { caller, callee, ..Edge::default() });
            self.all.len() - 1
        }))
    }

    /// Adds the direct calls in the machine code, made or not.
    pub fn add_static(&mut self, program: &Program) {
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
                caller.zip(callee).and_then(|(caller, callee)| self.add(caller, callee));
            }
        }
    }
}

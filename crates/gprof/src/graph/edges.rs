//! Collects the edges that the options leave.

use arcprof_gmon::program::{Call, Program};
use arcprof_profile::{Distinct, ModuleAddress, Profile};

use super::nodes::Edge;
use crate::Options;
use crate::rows::Rows;

pub struct Edges<'a> {
    pub all: Vec<Edge>,
    pub known: Distinct,
    pub rows: &'a Rows,
    pub options: &'a Options,
}

impl Edges<'_> {
    pub fn add(&mut self, caller: usize, callee: usize, calls: u64) -> Option<usize> {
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

    pub fn add_counted(&mut self, profile: &Profile) {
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
                caller.zip(callee).and_then(|(caller, callee)| self.add(caller, callee, 0));
            }
        }
    }
}

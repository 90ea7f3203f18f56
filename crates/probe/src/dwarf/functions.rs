//! The copies of functions in a unit, out of line and inlined, and its line table.

use std::cell::OnceCell;
use std::rc::Rc;

use arcprof_symbols::dwarf::LineRow;

use super::die::{Die, holds};

/// A function as the source has it.
pub struct Function<'a, 'd> {
    pub origin: Die<'a, 'd>,
    /// Readable, with its scope, and with its parameters if the compiler mangled it.
    pub name: String,
    pub mangled: Option<String>,
}

#[derive(Clone)]
pub struct Instance<'a, 'd> {
    pub function: Rc<Function<'a, 'd>>,
    pub die: Die<'a, 'd>,
    pub entry: u64,
    /// The out-of-line function that it lies in, or is, and that one's entry.
    pub outer: Die<'a, 'd>,
    pub outer_entry: u64,
}

impl Instance<'_, '_> {
    pub fn is_inlined(&self) -> bool {
        self.die.offset != self.outer.offset
    }

    pub fn holds(&self, address: u64) -> bool {
        self.entry == address || holds(&self.die.ranges(), address)
    }
}

pub struct UnitCode<'a, 'd> {
    pub root: Die<'a, 'd>,
    /// Each before those that are inlined into it.
    pub instances: Vec<Instance<'a, 'd>>,
    pub(super) rows: OnceCell<Vec<LineRow>>,
}

impl<'a, 'd> UnitCode<'a, 'd> {
    /// In order of address.
    pub fn rows(&self) -> &[LineRow] {
        self.rows.get_or_init(|| {
            let mut found: Vec<LineRow> = Vec::new();
            self.root.units.for_each_sequence(self.root.unit, |rows, _| found.extend(rows));
            found.sort_by_key(|row| row.address);
            found
        })
    }

    pub fn rows_in(&self, range: gimli::Range) -> &[LineRow] {
        let rows = &self.rows()[self.rows().partition_point(|row| row.address < range.begin)..];
        &rows[..rows.partition_point(|row| row.address < range.end)]
    }

    pub fn row_at(&self, address: u64) -> Option<&LineRow> {
        self.rows()[..self.rows().partition_point(|row| row.address <= address)].last()
    }

    /// The instances that hold `address`, outermost first.
    pub fn instances_at(&self, address: u64) -> impl Iterator<Item = &Instance<'a, 'd>> {
        let outer = self.instances.iter().find(|it| !it.is_inlined() && it.holds(address));
        let outer = outer.map(|outer| outer.die.offset);
        self.instances.iter().filter(move |it| Some(it.outer.offset) == outer && it.holds(address))
    }
}

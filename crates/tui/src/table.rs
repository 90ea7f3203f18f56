//! The table of functions.

use arcprof_profile::FunctionKind;
use arcprof_profile::analysis::{Group, GroupId, Sort};
use arcprof_profile::text::count;
use arcprof_report::Report;
use arcprof_report::table::{Column, TextTable, heat};

use crate::lines::{self, Lines, Room, line};
use crate::search::Query;
use crate::shown::Shown;

pub struct TableScreen {
    pub sort: Sort,
    /// The selection follows its function as rows change places.
    pub chosen: Option<Group>,
    first: usize,
    widths: Vec<usize>,
    sorted: Option<Vec<GroupId>>,
    listed: Option<Listed>,
}

/// The rows that pass the filter.
struct Listed {
    rows: Vec<GroupId>,
    /// The one that is selected until another is chosen.
    default: usize,
}

impl TableScreen {
    pub fn new(sort: Sort) -> Self {
        Self { sort, chosen: None, first: 0, widths: Vec::new(), sorted: None, listed: None }
    }

    /// The figures have changed.
    pub fn forget(&mut self) {
        (self.sorted, self.listed) = (None, None);
    }

    pub fn filter_again(&mut self) {
        (self.chosen, self.listed) = (None, None);
    }

    pub fn sort_by_next(&mut self) {
        (self.sort, self.chosen) = (self.sort.next(), None);
        self.forget();
    }

    /// Must come before the methods that follow.
    pub fn prepare(&mut self, shown: &Shown, filter: &str) {
        let (profile, flat) = (&*shown.profile, &shown.flat);
        let sorted = self.sorted.get_or_insert_with(|| flat.sorted(profile, self.sort));
        self.listed.get_or_insert_with(|| {
            let query = Query::new(filter);
            let mut rows = sorted.clone();
            rows.retain(|&id| filter.is_empty() || query.matches(profile, flat.group(id)));
            let is_counting = |&id: &GroupId| {
                let function = flat.group(id).function();
                function.is_some_and(|it| profile.functions[it].kind == FunctionKind::Counting)
            };
            let named = rows.iter().position(|&id| query.names(profile, flat.group(id)));
            let default = named.or_else(|| rows.iter().position(|id| !is_counting(id)));
            Listed { default: default.unwrap_or(0), rows }
        });
    }

    pub fn rows(&self) -> &[GroupId] {
        self.listed.as_ref().map_or(&[], |listed| &listed.rows)
    }

    fn default_row(&self) -> usize {
        self.listed.as_ref().map_or(0, |listed| listed.default)
    }

    fn selected_row(&self, shown: &Shown) -> usize {
        let row = |group| self.rows().iter().position(|&id| shown.flat.group(id) == group);
        self.chosen.and_then(row).unwrap_or(self.default_row())
    }

    pub fn selected(&self, shown: &Shown) -> Option<Group> {
        shown.group(*self.rows().get(self.selected_row(shown))?)
    }

    pub fn move_by(&mut self, shown: &Shown, steps: isize) {
        let row = self.selected_row(shown).saturating_add_signed(steps);
        let row = row.min(self.rows().len().saturating_sub(1));
        let id = self.rows().get(row).filter(|_| row != self.default_row());
        self.chosen = id.map(|&id| shown.flat.group(id));
    }

    pub fn draw(&mut self, shown: &Shown, room: Room) -> Lines {
        if self.rows().is_empty() {
            let is_filtered = self.sorted.as_ref().is_some_and(|rows| !rows.is_empty());
            return vec![line(if is_filtered {
                "No function matches the filter."
            } else {
                "No samples."
            })];
        }
        let (selected, count) = (self.selected_row(shown), self.rows().len());
        let range = lines::scroll(&mut self.first, selected, count, room.rows());
        let (report, rows) = (shown.report(room.width), self.rows()[range].to_vec());
        let mut table =
            if shown.is_live { live_table(&report, &rows) } else { report.flat_table(&rows) };
        table.keep_widths(&mut self.widths);
        let mut lines = lines::table(&table, room.width);
        for (line, &id) in lines[1..].iter_mut().zip(&rows) {
            line.style = lines::warmth(shown.flat.rows[id].own.weight, shown.flat.all.weight);
        }
        lines::select(&mut lines[1 + selected - self.first], room.width);
        lines
    }
}

/// Faded samples stand for no span of time, so this has their number instead. Shares are of all
/// samples, whatever is listed.
pub fn live_table(report: &Report, rows: &[GroupId]) -> TextTable {
    let mut table = TextTable::new(vec![
        Column::number("Self"),
        Column::number("Samples").optional(2),
        Column::number("Total"),
        Column::number("Calls so far"),
        Column::text("Module").optional(1),
        Column::text("Function"),
    ]);
    for (&id, label) in rows.iter().zip(report.distinct_labels(rows)) {
        let row = &report.flat.rows[id];
        let cells = vec![
            format!("{:>6}", report.share(row.own.weight)),
            count(row.own.samples),
            format!("{:>6}", report.share(row.total.weight)),
            row.calls.map(count).unwrap_or_default(),
            report.module_name(id),
            label,
        ];
        table.row(heat(row.own.weight, report.flat.all.weight), cells);
    }
    table
}

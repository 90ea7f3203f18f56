//! The call tree: from the outermost frames down, or from the innermost up.

use std::io::{self, Write};

use crate::Report;
use crate::flat::{name_heading, write_rows_left};
use crate::table::{Column, DIM, TextTable, heat};
use arcprof_profile::analysis::{
    Branch, CallTree, Flat, GroupId, Grouping, Marks, Sort, with_estimated_stacks,
};
use arcprof_profile::text::percent;
use arcprof_profile::{Amount, Profile};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Forward,
    Inverted,
    /// What lies above one function.
    Callers,
}

impl Shape {
    pub(crate) fn heading(self, grouping: Grouping) -> &'static str {
        match self {
            Self::Inverted if matches!(grouping, Grouping::Function | Grouping::Inline) => {
                "Function, then its callers"
            }
            Self::Forward | Self::Inverted => name_heading(grouping),
            Self::Callers => "Callers, then theirs",
        }
    }
}

/// How much of a tree is listed.
#[derive(Clone, Copy)]
pub struct TreeOptions {
    pub folds_recursion: bool,
    /// The least share of a branch.
    pub least_percent: f64,
    pub levels: Option<usize>,
    pub rows: Option<usize>,
}

impl Default for TreeOptions {
    fn default() -> Self {
        Self { folds_recursion: true, least_percent: 0.0, levels: None, rows: None }
    }
}

/// What [`TreeOptions`] have left out.
#[derive(Default)]
pub struct Omitted {
    pub has_light_branches: bool,
    pub has_deep_branches: bool,
    rows: usize,
}

impl Omitted {
    pub(crate) fn write(
        &self,
        out: &mut dyn Write,
        whole: &str,
        options: &TreeOptions,
    ) -> io::Result<()> {
        write_rows_left(out, self.rows)?;
        if self.has_light_branches {
            let least = options.least_percent;
            writeln!(
                out,
                "{DIM}Branches under {least}% of {whole} are hidden; see --min-percent.{DIM:#}"
            )?;
        }
        if self.has_deep_branches {
            writeln!(out, "{DIM}Deeper branches are hidden; see --depth.{DIM:#}")?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct TreeRow {
    pub depth: usize,
    pub group: GroupId,
    pub own: Amount,
    pub total: Amount,
    pub marks: Marks,
    /// Stands between the indentation and the name.
    pub bullet: &'static str,
}

impl TreeRow {
    pub fn new(depth: usize, branch: &Branch) -> Self {
        let &Branch { group, own, total, marks, .. } = branch;
        Self { depth, group, own, total, marks, bullet: "" }
    }
}

/// What a report's trees are made from, where that is not its own stacks as they are.
pub struct Stacks {
    estimate: Option<(Profile, Flat)>,
    folded: Option<CallTree>,
}

impl Stacks {
    pub fn new(report: &Report, folds_recursion: bool) -> Self {
        let Flat { metric, groups, .. } = report.flat;
        let estimate = report.is_estimate().then(|| {
            let profile = with_estimated_stacks(report.profile, *metric);
            let mut flat = Flat::new(&profile, *metric, groups.grouping);
            // The estimate leaves out the calls, by which branches may be sorted.
            if groups.grouping == Grouping::Function {
                report.flat.rows.iter().for_each(|(id, row)| flat.rows[id].calls = row.calls);
            }
            (profile, flat)
        });
        let flat = estimate.as_ref().map_or(report.flat, |(_, flat)| flat);
        let folded = folds_recursion.then(|| flat.tree.with_recursion_folded(flat.rows.len()));
        Self { estimate, folded }
    }

    /// `report` must be the one that these were made for.
    pub fn of<'a>(&'a self, report: Report<'a>) -> Trees<'a> {
        let report = match &self.estimate {
            Some((profile, flat)) => Report { profile, flat, ..report },
            None => report,
        };
        let tree = self.folded.as_ref().unwrap_or(&report.flat.tree);
        Trees { report, tree, is_estimate: self.estimate.is_some() }
    }
}

#[derive(Clone, Copy)]
pub struct Trees<'a> {
    /// Names the groups of the tree. An estimate has a few more than the report that it is of.
    pub report: Report<'a>,
    pub tree: &'a CallTree,
    pub is_estimate: bool,
}

impl Trees<'_> {
    /// The first level of the whole tree.
    pub fn roots(&self, shape: Shape) -> Vec<Branch> {
        self.sorted(match shape {
            Shape::Forward => self.tree.outermost(),
            Shape::Inverted | Shape::Callers => self.tree.innermost(),
        })
    }

    pub fn children(&self, branch: &Branch) -> Vec<Branch> {
        self.sorted(self.tree.children(branch))
    }

    fn sorted(&self, mut branches: Vec<Branch>) -> Vec<Branch> {
        let Report { profile, flat, sort, .. } = self.report;
        let sort = sort.unwrap_or(Sort::Total);
        sort.apply(&mut branches, (profile, flat), |it| (it.group, it.own, it.total));
        branches
    }

    /// Visits depth first, without recursion. `visit` says whether to go below a branch.
    pub fn walk(&self, roots: Vec<Branch>, mut visit: impl FnMut(usize, &Branch) -> bool) {
        let mut pending = Vec::from_iter(roots.into_iter().rev().map(|root| (0, root)));
        while let Some((depth, branch)) = pending.pop() {
            if visit(depth, &branch) {
                let children = self.children(&branch).into_iter().rev();
                pending.extend(children.map(|child| (depth + 1, child)));
            }
        }
    }

    /// Visits the branches that `options` keep. Their least share is of the weight `whole`.
    pub(crate) fn list(
        &self,
        roots: Vec<Branch>,
        whole: u64,
        options: &TreeOptions,
        mut each: impl FnMut(TreeRow),
    ) -> Omitted {
        let least = (whole as f64 * options.least_percent / 100.0).ceil() as u64;
        let mut omitted = Omitted::default();
        self.walk(roots, |depth, branch| {
            let is_light = branch.total.weight < least;
            let is_deep = options.levels.is_some_and(|levels| depth >= levels);
            omitted.has_light_branches |= is_light && !is_deep && branch.total.weight > 0;
            omitted.has_deep_branches |= is_deep;
            if !is_light && !is_deep {
                each(TreeRow::new(depth, branch));
            }
            !is_light && !is_deep
        });
        omitted
    }

    pub(crate) fn rows(
        &self,
        roots: Vec<Branch>,
        whole: u64,
        options: &TreeOptions,
    ) -> (Vec<TreeRow>, Omitted) {
        let (mut rows, mut left) = (Vec::new(), 0);
        let omitted = self.list(roots, whole, options, |row| {
            if options.rows == Some(rows.len()) {
                left += 1;
            } else {
                rows.push(row);
            }
        });
        (rows, Omitted { rows: left, ..omitted })
    }

    /// Shares are of the weight `whole`.
    pub fn table(&self, shape: Shape, rows: &[TreeRow], whole: u64) -> TextTable {
        let (report, grouping) = (&self.report, self.report.flat.groups.grouping);
        let mut table = TextTable::new(vec![
            Column::number(match shape {
                Shape::Forward => "Total",
                Shape::Inverted => "Self",
                Shape::Callers => "Share",
            }),
            Column::number(report.quantity_heading()).optional(2),
            Column::number("Self"),
            Column::text("Module").optional(1),
            Column::text(shape.heading(grouping)),
        ]);
        // Past this depth the indentation starts again, behind the depth as a number.
        let deepest = report.width.map_or(100, |width| (width.saturating_sub(64)).max(8));
        let marked = |text: String| if self.is_estimate { format!("~{text}") } else { text };
        for row in rows {
            let (restart, indent) = (row.depth - row.depth % deepest, row.depth % deepest);
            let restart = if restart == 0 { String::new() } else { format!("[{restart}] ") };
            let has_own = shape == Shape::Forward && row.own.weight > 0;
            let has_module = grouping != Grouping::Module;
            let cells = vec![
                marked(percent(row.total.weight, whole)),
                marked(report.quantity(row.total.weight)),
                if has_own { marked(percent(row.own.weight, whole)) } else { String::new() },
                if has_module { report.module_name(row.group) } else { String::new() },
                report.marked_label(row.group, row.marks),
            ];
            let prefix = format!("{restart}{:indent$}{}", "", row.bullet);
            table.indented_row(heat(row.own.weight, whole), prefix, cells);
        }
        table
    }
}

impl Report<'_> {
    pub fn write_tree(
        &self,
        out: &mut dyn Write,
        shape: Shape,
        options: &TreeOptions,
    ) -> io::Result<()> {
        let stacks = Stacks::new(self, options.folds_recursion);
        let trees = stacks.of(*self);
        let whole = trees.report.flat.all.weight;
        let (rows, omitted) = trees.rows(trees.roots(shape), whole, options);
        trees.table(shape, &rows, whole).write(out, self.width)?;
        omitted.write(out, "the whole", options)?;
        if !trees.is_estimate && self.hides_inlined_frames() {
            writeln!(out, "{DIM}Inlined functions count as their callers; see --inline.{DIM:#}")?;
        }
        Ok(())
    }

    fn hides_inlined_frames(&self) -> bool {
        self.flat.groups.grouping == Grouping::Function
            && self.profile.locations.rows().iter().any(|location| !location.inlined.is_empty())
    }
}

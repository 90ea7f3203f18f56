//! A tree whose branches open and close.

use std::hash::{DefaultHasher, Hash, Hasher};

use arcprof_profile::analysis::{Branch, Group, GroupId, Sort};
use arcprof_report::{Shape, TreeRow, Trees};
use rustc_hash::FxHashMap;

use crate::lines::{self, Lines, Room, line};
use crate::search::Found;

/// In the forward tree, a branch with this part of the whole starts open.
const OPEN_AT_FIRST: u64 = 10;
/// Opening all of a branch leaves closed what has less than this part of it.
const OPEN_WITH_ALL: u64 = 100;

/// A hash of the groups on the way to a branch, which stays as samples come and threads are chosen.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Path(u64);

impl Path {
    fn then(self, group: Group) -> Self {
        let mut hasher = DefaultHasher::new();
        (self, group).hash(&mut hasher);
        Self(hasher.finish())
    }
}

struct Row {
    path: Path,
    figures: TreeRow,
    /// `None` if there is nothing to open.
    is_open: Option<bool>,
}

pub struct TreeScreen {
    pub shape: Shape,
    pub sort: Sort,
    /// The branches that the user has opened or closed.
    is_open: FxHashMap<Path, bool>,
    chosen: Option<Path>,
    opens_all_of: Option<Path>,
    first: usize,
    widths: Vec<usize>,
    roots: Option<Vec<Branch>>,
    rows: Option<Vec<Row>>,
}

impl TreeScreen {
    pub fn new(shape: Shape) -> Self {
        let (is_open, chosen, opens_all_of, first, widths, roots, rows) = Default::default();
        Self { shape, sort: Sort::Total, is_open, chosen, opens_all_of, first, widths, roots, rows }
    }

    /// The figures have changed.
    pub fn forget(&mut self) {
        (self.roots, self.rows) = (None, None);
    }

    pub fn sort_by_next(&mut self) {
        self.sort = self.sort.next();
        // An inverted tree has only self time.
        if self.shape == Shape::Inverted && self.sort == Sort::Own {
            self.sort = Sort::Total;
        }
        self.forget();
    }

    /// Must come before the methods that follow.
    pub fn prepare(&mut self, trees: &Trees) {
        if self.rows.is_some() {
            return;
        }
        let (flat, opens_all_of) = (trees.report.flat, self.opens_all_of.take());
        let (mut rows, mut paths) = (Vec::new(), vec![Path::default()]);
        // The depth of the branch that is opened whole, and the least weight that is opened in it.
        let mut opening = None;
        let roots = self.roots.get_or_insert_with(|| trees.roots(self.shape)).clone();
        trees.walk(roots, |depth, branch| {
            let (path, weight) = (paths[depth].then(flat.group(branch.group)), branch.total.weight);
            paths.truncate(depth + 1);
            paths.push(path);
            opening.take_if(|&mut (outer, _)| depth <= outer);
            if opens_all_of == Some(path) {
                opening = Some((depth, weight / OPEN_WITH_ALL));
            }
            if opening.is_some_and(|(_, least)| weight >= least) {
                self.is_open.insert(path, true);
            }
            let is_hot = self.shape == Shape::Forward && weight >= flat.all.weight / OPEN_AT_FIRST;
            let is_open = (trees.tree.has_children(branch))
                .then(|| self.is_open.get(&path).copied().unwrap_or(is_hot));
            let bullet = is_open.map_or("  ", |is_open| if is_open { "- " } else { "+ " });
            rows.push(Row {
                path,
                figures: TreeRow { bullet, ..TreeRow::new(depth, branch) },
                is_open,
            });
            is_open == Some(true)
        });
        self.rows = Some(rows);
    }

    fn rows(&self) -> &[Row] {
        self.rows.as_deref().unwrap_or_default()
    }

    fn selected_row(&self) -> usize {
        self.chosen
            .and_then(|path| self.rows().iter().position(|row| row.path == path))
            .unwrap_or(0)
    }

    pub fn selected(&self) -> Option<GroupId> {
        Some(self.rows().get(self.selected_row())?.figures.group)
    }

    pub fn has_choice(&self) -> bool {
        self.chosen.is_some()
    }

    pub fn move_by(&mut self, steps: isize) {
        let row = self.selected_row().saturating_add_signed(steps);
        self.chosen = self.rows().get(row).or(self.rows().last()).map(|row| row.path);
    }

    fn is_selected_open(&self) -> Option<bool> {
        self.rows().get(self.selected_row())?.is_open
    }

    pub fn toggle(&mut self) {
        let Some(is_open) = self.is_selected_open() else { return };
        self.move_by(0);
        self.is_open.extend(self.chosen.map(|path| (path, !is_open)));
        self.rows = None;
    }

    /// Opens the branch, or else goes to its first child.
    pub fn go_in(&mut self) {
        match self.is_selected_open() {
            Some(true) => self.move_by(1),
            _ => self.toggle(),
        }
    }

    /// Closes the branch, or else goes to its parent.
    pub fn go_out(&mut self) {
        if self.is_selected_open() == Some(true) {
            return self.toggle();
        }
        let mut above = self.rows().iter().take(self.selected_row() + 1).rev();
        let depth = above.next().map_or(0, |row| row.figures.depth);
        self.chosen = above.find(|row| row.figures.depth < depth).map(|it| it.path).or(self.chosen);
    }

    pub fn open_all(&mut self) {
        self.move_by(0);
        (self.opens_all_of, self.rows) = (self.chosen, None);
    }

    pub fn close_all(&mut self) {
        let selected = self.selected_row();
        let rows = self.rows.take().unwrap_or_default();
        let Some((top, rest)) = rows[selected..].split_first() else { return };
        let below = rest.iter().take_while(|row| row.figures.depth > top.figures.depth);
        self.is_open.extend(below.chain([top]).map(|row| (row.path, false)));
    }

    /// Opens the way to a branch, and selects it.
    pub fn reveal(&mut self, groups: &[Group]) {
        let mut path = Path::default();
        for &group in groups {
            self.is_open.insert(path, true);
            path = path.then(group);
        }
        (self.chosen, self.rows) = (Some(path), None);
    }

    pub fn draw(&mut self, trees: &Trees, found: Option<&Found>, room: Room) -> Lines {
        if self.rows().is_empty() {
            return vec![line("No samples.")];
        }
        let (selected, count) = (self.selected_row(), self.rows().len());
        // Its first children come into view with a branch.
        let margin = (room.rows() / 4).min(count - 1 - selected);
        lines::scroll(&mut self.first, selected + margin, count, room.rows());
        let range = lines::scroll(&mut self.first, selected, count, room.rows());
        let rows = Vec::from_iter(self.rows()[range].iter().map(|row| row.figures));
        let whole = trees.report.flat.all.weight;
        let mut table = trees.table(self.shape, &rows, whole);
        table.keep_widths(&mut self.widths);
        let mut lines = lines::table(&table, room.width);
        for (line, row) in lines[1..].iter_mut().zip(&rows) {
            line.style = lines::warmth(row.own.weight, whole);
            if found.is_some_and(|found| found.is_match[row.group]) {
                line.style = line.style.bold().underlined();
            }
        }
        lines::select(&mut lines[1 + selected - self.first], room.width);
        lines
    }
}

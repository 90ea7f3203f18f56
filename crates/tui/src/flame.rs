//! A flame graph that hangs from the top: a row for each depth, and a width for each share.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use arcprof_profile::analysis::{Group, GroupId, NodeId};
use arcprof_profile::text::{percent, printable};
use arcprof_report::{Trees, prefix, shorten};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::lines::{self, Lines, Room, line};
use crate::search::Found;

/// A selected frame that would have no column is zoomed towards until it has this many.
const LEGIBLE: usize = 12;
/// Warm colours of the 256, on which black can be read.
const PALETTE: [u8; 8] = [173, 179, 180, 209, 214, 215, 216, 222];
const MATCH_COLOUR: u8 = 117;

/// Level 0 is the frame of all samples, which is no node.
#[derive(Default)]
pub struct FlameScreen {
    /// The way to the selected frame, and on to the one that the user has come up from.
    path: Vec<Group>,
    level: usize,
    /// The levels of the selected frame's callers that were zoomed to, one after another.
    zooms: Vec<usize>,
    first: usize,
    /// The nodes on `path`.
    nodes: Vec<NodeId>,
}

struct Frame {
    node: Option<NodeId>,
    /// The weight to its left.
    offset: u64,
    columns: Range<usize>,
}

fn children<'a>(trees: &Trees<'a>, node: Option<NodeId>) -> &'a [NodeId] {
    node.map_or(&trees.tree.roots, |node| &trees.tree.nodes[node].children)
}

fn weight(trees: &Trees, node: Option<NodeId>) -> u64 {
    node.map_or(trees.report.flat.all.weight, |node| trees.tree.nodes[node].total.weight)
}

fn group(trees: &Trees, node: NodeId) -> Group {
    trees.report.flat.group(trees.tree.nodes[node].group)
}

impl FlameScreen {
    /// Must come before the methods that follow.
    pub fn prepare(&mut self, trees: &Trees, width: usize) {
        self.nodes.clear();
        for &wanted in &self.path {
            let children = children(trees, self.nodes.last().copied());
            let Some(&node) = children.iter().find(|&&it| group(trees, it) == wanted) else {
                break;
            };
            self.nodes.push(node);
        }
        self.level = self.level.min(self.nodes.len());
        self.zooms.retain(|&zoom| zoom <= self.level);
        let columns = |zoom| {
            let [part, whole] = [self.level, zoom].map(|level| weight(trees, self.node_at(level)));
            (u128::from(part) * width as u128 / u128::from(whole.max(1))) as usize
        };
        if columns(self.zoom()) == 0 {
            let zoom = (self.zoom()..self.level).find(|&zoom| columns(zoom) >= LEGIBLE);
            self.zoom_to(zoom.unwrap_or(self.level));
        }
    }

    fn node_at(&self, level: usize) -> Option<NodeId> {
        Some(self.nodes[level.checked_sub(1)?])
    }

    fn zoom(&self) -> usize {
        self.zooms.last().copied().unwrap_or(0)
    }

    fn zoom_to(&mut self, level: usize) {
        self.zooms.extend((level > self.zoom()).then_some(level));
    }

    pub fn selected(&self, trees: &Trees) -> Option<GroupId> {
        Some(trees.tree.nodes[self.node_at(self.level)?].group)
    }

    pub fn zoom_in(&mut self) {
        self.zoom_to(self.level);
    }

    /// Returns whether it was zoomed. The selection goes up to a frame that is still drawn.
    pub fn zoom_out(&mut self, trees: &Trees, width: usize) -> bool {
        let was_zoomed = self.zooms.pop().is_some();
        let least = weight(trees, self.node_at(self.zoom())).div_ceil(width.max(1) as u64);
        while self.level > self.zoom() && weight(trees, self.node_at(self.level)) < least.max(1) {
            self.level -= 1;
        }
        was_zoomed
    }

    /// Downwards it goes the way that it came, and then through the heaviest callees.
    pub fn move_by(&mut self, trees: &Trees, steps: isize) {
        let level = self.level.saturating_add_signed(steps);
        while self.nodes.len() < level
            && let Some(&heaviest) = children(trees, self.nodes.last().copied()).first()
        {
            self.path.truncate(self.nodes.len());
            self.path.push(group(trees, heaviest));
            self.nodes.push(heaviest);
        }
        self.level = level.min(self.nodes.len());
    }

    pub fn move_sideways(&mut self, trees: &Trees, width: usize, steps: isize) {
        let (selected, levels) = (self.node_at(self.level), self.levels(trees, width));
        let frames = levels.into_iter().nth(self.level).unwrap_or_default();
        let position = frames.iter().position(|frame| frame.node == selected);
        let neighbour = position.and_then(|at| frames.get(at.checked_add_signed(steps)?)?.node);
        if let Some(node) = neighbour {
            self.path = trees.tree.ancestry(node).map(|node| group(trees, node)).collect();
            self.path.reverse();
        }
    }

    pub fn reveal(&mut self, path: Vec<Group>) {
        let shared = self.path.iter().zip(&path).take_while(|(old, new)| old == new).count();
        self.zooms.retain(|&zoom| zoom <= shared);
        (self.level, self.path) = (path.len(), path);
    }

    /// The frames that have a column, level by level.
    fn levels<'a>(&'a self, trees: &'a Trees, width: usize) -> impl Iterator<Item = Vec<Frame>> {
        let full =
            move |level| vec![Frame { node: self.node_at(level), offset: 0, columns: 0..width }];
        let whole = weight(trees, self.node_at(self.zoom())).max(1);
        let column =
            move |weight| (u128::from(weight) * width as u128 / u128::from(whole)) as usize;
        let below = move |frames: &Vec<Frame>| {
            let mut below = Vec::new();
            for &Frame { node, mut offset, .. } in frames {
                for &child in children(trees, node) {
                    let weight = weight(trees, Some(child));
                    if column(weight) == 0 {
                        break;
                    }
                    let end = offset.saturating_add(weight).min(whole);
                    below.push(Frame {
                        node: Some(child),
                        offset,
                        columns: column(offset)..column(end),
                    });
                    offset = end;
                }
            }
            (!below.is_empty()).then_some(below)
        };
        (0..self.zoom()).map(full).chain(std::iter::successors(Some(full(self.zoom())), below))
    }

    pub fn draw(&mut self, trees: &Trees, found: Option<&Found>, room: Room) -> Lines {
        if trees.report.flat.all.weight == 0 {
            return vec![line("No samples.")];
        }
        let count = self.levels(trees, room.width).take(self.level + room.rows()).count();
        let margin = (room.rows() / 2).min(count.saturating_sub(self.level + 1));
        lines::scroll(&mut self.first, self.level + margin, count, room.rows());
        let range = lines::scroll(&mut self.first, self.level, count, room.rows());
        let levels = self.levels(trees, room.width).enumerate().skip(range.start).take(range.len());
        let rows = levels.map(|(level, frames)| self.row(trees, found, level, &frames));
        [self.describe(trees, room.width)].into_iter().chain(rows).collect()
    }

    /// The figures of the selected frame.
    fn describe(&self, trees: &Trees, width: usize) -> Line<'static> {
        let (report, node) = (&trees.report, self.node_at(self.level));
        let (mark, total) = (if trees.is_estimate { "~" } else { "" }, weight(trees, node));
        let mut text = format!("{mark}{} ({})", report.share(total), report.quantity(total));
        if let Some(node) = node {
            text += &format!(", self {mark}{}", report.share(trees.tree.nodes[node].own.weight));
        }
        if (1..self.level).contains(&self.zoom()) {
            let zoomed = weight(trees, self.node_at(self.zoom()));
            text += &format!(", {mark}{} of the zoom", percent(total, zoomed));
        }
        let room = width.saturating_sub(text.width() + 2).max(1);
        line(&format!("{text}: {}", shorten(&label(trees, node), room))).bold()
    }

    fn row(
        &self,
        trees: &Trees,
        found: Option<&Found>,
        level: usize,
        frames: &[Frame],
    ) -> Line<'static> {
        let (mut row, mut end) = (Line::default(), 0);
        for Frame { node, columns, .. } in frames {
            let group = node.map(|node| trees.tree.nodes[node].group);
            let on = |colour| Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(colour));
            let style = match group {
                _ if level == self.level && *node == self.node_at(level) => {
                    Style::new().reversed().bold()
                }
                Some(group) if found.is_some_and(|found| found.is_match[group]) => {
                    on(MATCH_COLOUR).bold().underlined()
                }
                Some(group) if level >= self.zoom() => on(colour(trees, group)),
                _ => Style::new().dim(),
            };
            row.push_span(" ".repeat(columns.start - end));
            row.push_span(Span::styled(boxed(&label(trees, *node), columns.len()), style));
            end = columns.end;
        }
        row
    }
}

fn label(trees: &Trees, node: Option<NodeId>) -> String {
    let Some(node) = node.map(|node| &trees.tree.nodes[node]) else { return "all".into() };
    printable(&trees.report.marked_label(node.group, node.marks)).into()
}

/// The same for a function in every view of it.
fn colour(trees: &Trees, group: GroupId) -> u8 {
    let mut hasher = DefaultHasher::new();
    trees.report.flat.group(group).name(trees.report.profile).hash(&mut hasher);
    PALETTE[hasher.finish() as usize % PALETTE.len()]
}

/// Exactly `width` columns, whose ends can be seen without colour.
fn boxed(label: &str, width: usize) -> String {
    let Some(room) = width.checked_sub(2) else { return "|".repeat(width) };
    let name = shorten(label, room.max(1));
    let mut name = prefix(&name, room);
    // Some sequences, such as emoji, are wider than their characters.
    while name.width() > room {
        name = &name[..name.char_indices().last().map_or(0, |(at, _)| at)];
    }
    format!("[{name}{}]", " ".repeat(room - name.width()))
}

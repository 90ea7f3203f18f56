//! Lines that scroll and can be searched. Those that stand for something can be selected.

use arcprof_profile::analysis::Group;
use arcprof_report::{keep_front, prefix};
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::lines::{self, Lines, Room, line};
use crate::task::Task;

const SIDE_STEP: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    Function(Group),
    /// `None` for all threads.
    Task(Option<Task>),
}

pub type Contents = Vec<(Line<'static>, Option<Target>)>;

pub fn plain(lines: impl IntoIterator<Item = Line<'static>>) -> Contents {
    lines.into_iter().map(|line| (line, None)).collect()
}

#[derive(Default)]
pub struct Pager {
    pub search: String,
    contents: Contents,
    /// The width that the contents were made for, unless they are out of date.
    pub made_for: Option<usize>,
    first: usize,
    left: usize,
    /// Its line, and what it stands for, by which it is found again among new contents.
    selected: Option<(usize, Target)>,
    last_match: Option<usize>,
}

impl Pager {
    /// It shows the last lines, however many come, until it is moved.
    pub fn at_end() -> Self {
        Self { first: usize::MAX, ..Self::default() }
    }

    pub fn with_selection(target: Target) -> Self {
        Self { selected: Some((0, target)), ..Self::default() }
    }

    pub fn fill(&mut self, contents: Contents, width: usize) {
        (self.contents, self.made_for) = (contents, Some(width));
        let distance = |(at, target): &(usize, &Target)| match &self.selected {
            Some((was_at, was)) if was == *target => at.abs_diff(*was_at),
            _ => usize::MAX,
        };
        self.selected = self.targets().min_by_key(distance).map(|(at, it)| (at, it.clone()));
    }

    fn targets(&self) -> impl Iterator<Item = (usize, &Target)> {
        self.contents.iter().enumerate().filter_map(|(at, (_, it))| Some((at, it.as_ref()?)))
    }

    pub fn selected(&self) -> Option<&Target> {
        self.selected.as_ref().map(|(_, target)| target)
    }

    pub fn move_by(&mut self, steps: isize, room: Room) {
        let last = self.contents.len().saturating_sub(room.height);
        let scrolled = last.min(self.first).saturating_add_signed(steps).min(last);
        let Some((selected, _)) = self.selected else { return self.first = scrolled };
        let targets = Vec::from_iter(self.targets());
        let position = targets.partition_point(|&(at, _)| at < selected);
        let (at, target) = targets[position.saturating_add_signed(steps).min(targets.len() - 1)];
        self.selected = Some((at, target.clone()));
        // There may be other lines beyond the first and the last that can be selected.
        if at == selected {
            self.first = scrolled;
        }
    }

    /// Returns whether it moved.
    pub fn move_sideways(&mut self, steps: isize, room: Room) -> bool {
        let widest = self.contents.iter().map(|(line, _)| line.width()).max().unwrap_or(0);
        let most = widest.saturating_sub(room.width).next_multiple_of(SIDE_STEP);
        let left = self.left.saturating_add_signed(steps * SIDE_STEP as isize).min(most);
        std::mem::replace(&mut self.left, left) != left
    }

    fn is_match(&self, line: &Line) -> bool {
        !self.search.is_empty()
            && line.to_string().to_lowercase().contains(&self.search.to_lowercase())
    }

    /// With no steps, goes to the first match. Returns its position, and the number of matches.
    pub fn next_match(&mut self, steps: isize, room: Room) -> Option<(usize, usize)> {
        let lines = self.contents.iter().enumerate();
        let matches = Vec::from_iter(lines.filter(|(_, it)| self.is_match(&it.0)).map(|it| it.0));
        let last = self.last_match.filter(|_| steps != 0);
        let position = last.map_or(0, |last| lines::cycle(last, steps, matches.len()));
        let &at = matches.get(position)?;
        (self.last_match, self.first) = (Some(position), at.saturating_sub(room.height / 3));
        self.selected = self.contents[at].1.clone().map(|it| (at, it)).or(self.selected.take());
        Some((position, matches.len()))
    }

    pub fn draw(&mut self, room: Room) -> Lines {
        let (count, selected) = (self.contents.len(), self.selected.as_ref().map(|it| it.0));
        if let Some(selected) = selected {
            lines::scroll(&mut self.first, selected, count, room.height.max(1));
        }
        let first = self.first.min(count.saturating_sub(room.height));
        let visible = self.contents.iter().enumerate().skip(first).take(room.height);
        let drawn = |(at, (whole, _)): (usize, &(Line, _))| {
            let text = whole.to_string();
            let rest = &text[prefix(&text, self.left).len()..];
            let mut drawn = line(&keep_front(rest, room.width)).style(whole.style);
            if self.is_match(whole) {
                drawn = drawn.bold().underlined();
            }
            if selected == Some(at) {
                lines::select(&mut drawn, room.width);
            }
            drawn
        };
        visible.map(drawn).collect()
    }
}

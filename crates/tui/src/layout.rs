//! The parts of the screen: the header, the tab or page, and the hints.

use arcprof_profile::analysis::{Grouping, Sort};
use arcprof_profile::text::printable;
use arcprof_report::keep_front;
use ratatui::buffer::Buffer;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::Widget;

use crate::browser::{Browser, Page};
use crate::keys::Tab;
use crate::lines::{Lines, Room, line};

/// The rest are on the help page.
const WARNINGS_SHOWN: usize = 2;

fn cut(text: &str, width: usize) -> Line<'static> {
    line(&keep_front(&printable(text), width))
}

impl Browser<'_> {
    pub(crate) fn draw(&mut self, buffer: &mut Buffer) {
        let area = buffer.area;
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        self.analyse();
        let (mut lines, has_tabs) = self.header(width, height / 3);
        self.room =
            Room { width, height: height.saturating_sub(lines.len() + usize::from(has_tabs) + 1) };
        self.prepare();
        lines.extend(has_tabs.then(|| self.tabs(width)));
        lines.extend(self.body());
        lines.resize(height.saturating_sub(1), line(""));
        let mut footer = cut(&self.footer(width), width);
        crate::lines::select(&mut footer, width);
        lines.push(footer);
        Text::from(lines).render(area, buffer);
    }

    /// At most `room` lines, and whether one of them is left for the tabs.
    fn header(&self, width: usize, room: usize) -> (Lines, bool) {
        let Some(shown) = &self.shown else { return (vec![line("Sampling…")], false) };
        let tags: String =
            self.state.iter().chain(&shown.task).map(|tag| format!("[{tag}] ")).collect();
        let title = format!("{tags}{}", shown.profile.run.command);
        let warnings = Vec::from_iter(shown.summary.iter().filter(|line| line.is_warning()));
        let warning = |text: &str| cut(&format!("! {text}"), width).yellow();

        // On a short screen, what the figures are of and their warnings stay longest.
        let title = (!title.is_empty() && (room > 3 || !tags.is_empty())).then_some(title);
        let mut lines = Vec::from_iter(title.map(|title| cut(&title, width).bold()));
        lines.push(cut(&shown.heading, width));
        let left = room.saturating_sub(lines.len() + 1).clamp(1, WARNINGS_SHOWN + 1);
        let listed = if warnings.len() > left { left - 1 } else { warnings.len() };
        lines.extend(warnings[..listed].iter().map(|line| warning(&line.text)));
        match (listed, warnings.len() - listed) {
            (_, 0) => {}
            (0, all) => lines.push(warning(&format!("{all} warnings; ? lists them."))),
            (_, more) => lines.push(warning(&format!("… and {more} more; ? lists all."))),
        }
        let has_tabs = lines.len() < room;
        lines.drain(..lines.len().saturating_sub(room));
        (lines, has_tabs)
    }

    fn tabs(&self, width: usize) -> Line<'static> {
        let modes = self.modes().join("; ");
        let names = ["1 Table", "2 Tree", "3 Inverted", "4 Flame"];
        let needed = names.iter().map(|name| name.len() + 2).sum::<usize>() + 1;
        let shows_all = needed + Span::raw(&modes).width() <= width;
        let mut tabs = Line::default();
        for (tab, name) in Tab::ALL.into_iter().zip(names) {
            if tab == self.tab {
                tabs.push_span(format!("[{name}]").bold());
            } else if shows_all {
                tabs.push_span(format!(" {name} ").dim());
            }
        }
        tabs.extend(cut(&format!(" {modes}"), width.saturating_sub(tabs.width())).spans);
        tabs
    }

    /// What else has been chosen, as far as it matters to this tab.
    fn modes(&self) -> Vec<String> {
        let Some(shown) = &self.shown else { return Vec::new() };
        let sort = match (self.tab, self.trees[self.shape() as usize].sort) {
            (Tab::Table, _) => Some(self.table.sort),
            (Tab::Inverted, Sort::Total) => Some(Sort::Own),
            (Tab::Tree | Tab::Inverted, sort) => Some(sort),
            (Tab::Flame, _) => None,
        };
        let search = match &self.found {
            _ if self.tab == Tab::Table => format!("filter: {}", self.search),
            Some(found) => {
                let mark = if shown.trees(0, Sort::Total).is_estimate { "~" } else { "" };
                let share = shown.report(0).share(found.weight);
                format!("search: {}, in {mark}{share} of all", self.search)
            }
            None => format!("search: {}", self.search),
        };
        let is_unfolded = !self.choice.folds_recursion && self.tab != Tab::Table;
        let modes = [
            sort.map(|sort| format!("by {}", sort.name())),
            (!self.search.is_empty()).then_some(search),
            (shown.flat.groups.grouping == Grouping::Inline).then(|| "with inlined".into()),
            is_unfolded.then(|| "recursion unfolded".into()),
        ];
        modes.into_iter().flatten().collect()
    }

    fn body(&mut self) -> Lines {
        let (room, shape) = (self.room, self.shape());
        if let Some((_, pager)) = self.pages.last_mut() {
            return pager.draw(room);
        }
        let (found, Some(shown)) = (self.found.as_ref(), &self.shown) else { return Vec::new() };
        let (tree, trees) = (&mut self.trees[shape as usize], |sort| shown.trees(room.width, sort));
        match self.tab {
            Tab::Table => self.table.draw(shown, room),
            Tab::Tree | Tab::Inverted => tree.draw(&trees(tree.sort), found, room),
            Tab::Flame => self.flame.draw(&trees(Sort::Total), found, room),
        }
    }

    fn footer(&self, width: usize) -> String {
        let top = self.pages.last();
        if self.is_typing {
            let (noun, text) = match top {
                Some((_, pager)) => ("Search", &pager.search),
                None => (if self.tab == Tab::Table { "Filter" } else { "Search" }, &self.search),
            };
            return format!("{noun}: {text}_   (Enter keeps it, Esc clears it)");
        }
        if let Some(notice) = &self.notice {
            return notice.clone();
        }
        let own = match (top.map(|(page, _)| page), self.tab) {
            (Some(Page::Annotation(_)), _) => {
                "Esc back  v source/assembly  a all  c callers  / search"
            }
            (Some(Page::Callers(_)), _) => "Esc back  c its callers  Enter annotate  / search",
            (Some(Page::Threads), _) => "Esc back  Enter choose  / search",
            (Some(_), _) => "Esc back  ↑↓ scroll  / search",
            (None, Tab::Table) => "Enter annotate  c callers  s sort  / filter",
            (None, Tab::Flame) => "↑↓←→ move  Enter zoom  Esc out  a annotate  / search  c callers",
            (None, _) => "→ open  ← close  a annotate  c callers  / search",
        };
        let live = if self.is_live() { "p pause  w save" } else { "" };
        let hints = ["? help", own, live, "t thread  e event  i inlined  f full name"];
        let mut footer = "q quit".to_owned();
        for hint in hints.iter().flat_map(|it| it.split("  ")).filter(|hint| !hint.is_empty()) {
            if footer.chars().count() + 2 + hint.chars().count() > width {
                break;
            }
            footer += &format!("  {hint}");
        }
        footer
    }
}

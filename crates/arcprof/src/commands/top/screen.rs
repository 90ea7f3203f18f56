//! The live screen: its state, what keys do to it, and its layout.

use std::path::Path;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use arcprof_annotate::{Annotator, Layout, View};
use arcprof_linux::launch::exit_code;
use arcprof_linux::signals;
use arcprof_profile::analysis::Flat;
use arcprof_profile::{FunctionId, Id, MetricId};

use super::capture::Capture;
use super::keys::{self, Action};
use super::pages::{self, Lines, line};
use super::recording::{Closed, Message, Recording};
use super::table::{Entry, Listing, Snapshot};
use super::terminal::Terminal;

use ratatui::Frame;
use ratatui::style::Stylize;
use ratatui::text::Text;

const SIGNAL_CHECK: Duration = Duration::from_millis(100);
/// The rest are on the help page.
const WARNINGS_SHOWN: usize = 2;

/// What is shown in the place of the table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Annotation(FunctionId),
    Callers(FunctionId),
    Output,
    Help,
}

/// A snapshot, and its rows for one metric.
struct Shown {
    snapshot: Snapshot,
    flat: Flat,
    entries: Vec<Entry>,
}

pub struct Screen<'a> {
    recording: &'a mut Recording,
    annotator: Annotator,
    capture: Option<&'a Capture>,
    file: &'a Path,
    /// `None` until the first batch.
    shown: Option<Shown>,
    listing: Listing,
    metric: MetricId,
    layout: Layout,
    /// The selection follows its function as rows change places; without one it is the first row.
    selected: Option<FunctionId>,
    first_row: usize,
    /// Each open page with its first visible line; the last is on top.
    pages: Vec<(Page, usize)>,
    /// The top page's lines, and the width that they were made for.
    page_lines: Option<(Lines, usize)>,
    body_height: usize,
    is_typing: bool,
    is_paused: bool,
    decays: bool,
    notice: Option<String>,
}

impl<'a> Screen<'a> {
    pub fn new(
        recording: &'a mut Recording,
        listing: Listing,
        annotator: Annotator,
        capture: Option<&'a Capture>,
        file: &'a Path,
    ) -> Self {
        let (shown, layout, selected, first_row, pages, page_lines) = Default::default();
        let (body_height, is_typing, is_paused, notice) = Default::default();
        let (metric, decays) = (MetricId::from_index(0), true);
        Self {
            recording,
            annotator,
            capture,
            file,
            shown,
            listing,
            metric,
            layout,
            selected,
            first_row,
            pages,
            page_lines,
            body_height,
            is_typing,
            is_paused,
            decays,
            notice,
        }
    }

    pub fn run(self, messages: &Receiver<Message>, keys: Sender<Message>) -> Result<Closed> {
        let closed =
            Terminal::take(keys).and_then(|mut terminal| self.show(&mut terminal, messages));
        // After a hang-up there is no terminal, and nobody to tell.
        if signals::received().is_some() {
            Ok(Closed::ByItself)
        } else {
            closed.context("cannot use the terminal; try --batch")
        }
    }

    fn show(
        mut self,
        terminal: &mut Terminal,
        messages: &Receiver<Message>,
    ) -> std::io::Result<Closed> {
        terminal.draw(|frame| self.draw(frame))?;
        while signals::received().is_none() {
            let Ok(message) = messages.recv_timeout(SIGNAL_CHECK) else { continue };
            match message {
                Message::Key(key) if self.is_typing => {
                    self.is_typing = keys::edit(&mut self.listing.filter, key);
                    self.selected = None;
                    self.list_again();
                }
                Message::Key(key) => match keys::action(key) {
                    Some(Action::Quit) => return Ok(Closed::OnRequest),
                    Some(Action::Redraw) => terminal.clear()?,
                    Some(Action::Suspend) => terminal.suspend()?,
                    Some(action) => self.act(action),
                    None => {}
                },
                Message::Resized => {}
                samples => {
                    self.recording.take(samples);
                    self.decays &= !self.recording.has_ended;
                    self.refresh();
                }
            }
            terminal.draw(|frame| self.draw(frame))?;
        }
        Ok(Closed::ByItself)
    }

    fn refresh(&mut self) {
        if !self.is_paused || self.shown.is_none() {
            self.shown = None;
            self.list(Snapshot::new(&self.recording.history, self.decays));
        }
    }

    fn list(&mut self, mut snapshot: Snapshot) {
        snapshot.show_recent(self.decays);
        let flat = snapshot.flat(self.metric);
        let entries = self.listing.entries(&snapshot.profile, &flat);
        (self.shown, self.page_lines) = (Some(Shown { snapshot, flat, entries }), None);
    }

    fn list_again(&mut self) {
        if let Some(shown) = self.shown.take() {
            self.list(shown.snapshot);
        }
    }

    fn act(&mut self, action: Action) {
        self.notice = None;
        match action {
            Action::Move(rows) => return self.move_by(rows),
            Action::MovePages(pages) => return self.move_by(pages * self.body_height as isize),
            Action::Annotate => self.open(self.subject().map(Page::Annotation)),
            Action::Callers => self.open(self.subject().map(Page::Callers)),
            Action::Output => self.open(Some(Page::Output)),
            Action::Help => self.open(Some(Page::Help)),
            Action::Back if self.pages.is_empty() => self.listing.filter.clear(),
            Action::Back => _ = self.pages.pop(),
            Action::Sort => (self.listing.sort, self.selected) = (self.listing.sort.next(), None),
            Action::Filter => (self.is_typing, self.pages) = (true, Vec::new()),
            Action::Pause => {
                self.is_paused ^= true;
                return self.refresh();
            }
            Action::Decay => self.decays ^= true,
            Action::NextEvent => {
                let count = self.shown.as_ref().map_or(1, |it| it.snapshot.profile.metrics.len());
                self.metric = MetricId::from_index((self.metric.index() + 1) % count);
            }
            Action::NextView => {
                self.layout.view = match self.layout.view {
                    View::Both => View::Assembly,
                    View::Assembly => View::Source,
                    View::Source => View::Both,
                }
            }
            Action::Unfold => self.layout.whole ^= true,
            Action::Save => {
                self.notice = Some(
                    self.recording
                        .save(self.file, |profile| profile)
                        .unwrap_or_else(|error| format!("{error:#}")),
                );
            }
            Action::Redraw | Action::Suspend | Action::Quit => {}
        }
        self.list_again();
    }

    fn entries(&self) -> &[Entry] {
        self.shown.as_ref().map_or(&[], |shown| &shown.entries)
    }

    fn selected_row(&self) -> usize {
        let chosen = self.entries().iter().position(|entry| Some(entry.function) == self.selected);
        chosen.unwrap_or_else(|| self.first_function())
    }

    /// The selection follows it, until another row is chosen.
    fn first_function(&self) -> usize {
        self.entries().iter().position(|entry| !entry.is_counting).unwrap_or(0)
    }

    /// The function that the screen is about.
    fn subject(&self) -> Option<FunctionId> {
        match self.pages.last() {
            Some(&(Page::Annotation(function) | Page::Callers(function), _)) => Some(function),
            Some(_) => None,
            None => Some(self.entries().get(self.selected_row())?.function),
        }
    }

    fn open(&mut self, page: Option<Page>) {
        let Some(page) = page else { return };
        self.pages.retain(|(open, _)| *open != page);
        self.pages.push((page, if page == Page::Output { usize::MAX } else { 0 }));
    }

    fn move_by(&mut self, rows: isize) {
        if let Some((_, first)) = self.pages.last_mut() {
            let length = self.page_lines.as_ref().map_or(0, |(lines, _)| lines.len());
            let last = length.saturating_sub(self.body_height);
            *first = last.min(*first).saturating_add_signed(rows).min(last);
        } else {
            let row = self.selected_row().saturating_add_signed(rows);
            let entry = self.entries().get(row).or(self.entries().last());
            self.selected =
                entry.filter(|_| row != self.first_function()).map(|entry| entry.function);
        }
    }

    fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let mut lines = self.header();
        lines.truncate(height / 3);
        self.body_height = height.saturating_sub(lines.len() + 1);
        lines.extend(match self.pages.last() {
            Some(&(page, first)) => self.page(page, first, width),
            None => self.table(width),
        });
        lines.resize(height.saturating_sub(1), line(""));
        lines.push(line(&format!("{:width$}", self.footer())).reversed());
        frame.render_widget(Text::from(lines), area);
    }

    fn header(&self) -> Lines {
        let Some(Shown { snapshot, .. }) = &self.shown else { return vec![line("Sampling…")] };
        let state = match self.recording.status {
            _ if self.is_paused => "[paused] ".into(),
            Some(status) => format!("[ended with status {}] ", exit_code(status)),
            None if self.recording.has_ended => "[ended] ".into(),
            None => String::new(),
        };
        let Listing { sort, filter } = &self.listing;
        let filter = if filter.is_empty() { String::new() } else { format!("; filter: {filter}") };
        let mut lines = vec![
            line(&format!("{state}{}", snapshot.profile.run.command)).bold(),
            line(&format!("{}; by {}{filter}", snapshot.heading(self.metric), sort.name())),
        ];
        let mut warnings = snapshot.warnings(self.metric);
        lines.extend(warnings.by_ref().take(WARNINGS_SHOWN).map(pages::warning));
        lines.push(match warnings.count() {
            0 => line(""),
            more => pages::warning(&format!("… and {more} more; ? lists all.")),
        });
        lines
    }

    fn footer(&self) -> String {
        match (&self.notice, self.pages.last()) {
            _ if self.is_typing => {
                format!("Filter: {}_   (Enter keeps it, Esc clears it)", self.listing.filter)
            }
            (Some(notice), _) => notice.clone(),
            (_, None) => keys::TABLE_HINTS.into(),
            (_, Some((Page::Annotation(_), _))) => keys::ANNOTATION_HINTS.into(),
            _ => keys::OTHER_HINTS.into(),
        }
    }

    fn table(&mut self, width: usize) -> Lines {
        let (selected, room) = (self.selected_row(), self.body_height.saturating_sub(1).max(1));
        let Some(Shown { snapshot, flat, entries }) = &self.shown else { return Vec::new() };
        if entries.is_empty() {
            let is_filtered = flat.all.weight > 0;
            return vec![line(if is_filtered {
                "No function matches the filter."
            } else {
                "No samples."
            })];
        }
        let highest = selected.min(entries.len().saturating_sub(room));
        self.first_row = self.first_row.min(highest).max((selected + 1).saturating_sub(room));
        let visible = &entries[self.first_row..entries.len().min(self.first_row + room)];
        pages::table(&snapshot.profile, flat, visible, selected - self.first_row, width)
    }

    fn page(&mut self, page: Page, first: usize, width: usize) -> Lines {
        let lines = match self.page_lines.take() {
            Some((lines, made_for)) if made_for == width => lines,
            _ => self.lines_of(page, width),
        };
        let first = first.min(lines.len().saturating_sub(self.body_height));
        let visible = lines.iter().skip(first).take(self.body_height).cloned().collect();
        self.page_lines = Some((lines, width));
        visible
    }

    fn lines_of(&mut self, page: Page, width: usize) -> Lines {
        let Some(Shown { snapshot, flat, .. }) = &self.shown else { return Vec::new() };
        match page {
            Page::Annotation(function) => {
                let annotation = self.annotator.annotate(&snapshot.profile, self.metric, function);
                pages::annotation(&annotation, self.layout)
            }
            Page::Callers(function) => pages::callers(&snapshot.profile, flat, function, width),
            Page::Output => match self.capture.map(Capture::lines).filter(|it| !it.is_empty()) {
                Some(lines) => lines.iter().map(|text| line(text)).collect(),
                None if self.capture.is_none() => {
                    vec![line("Output is shown only for a command that `top` started.")]
                }
                None => vec![line("The program has written nothing to this terminal.")],
            },
            Page::Help => pages::help(&self.recording.history.whole(), self.metric, width),
        }
    }
}

//! What is chosen and selected, and what keys do to that.

use arcprof_annotate::{Annotator, Layout, View};
use arcprof_profile::analysis::{Group, NodeId, Sort};
use arcprof_profile::{Id, MetricId};
use arcprof_report::Shape;
use ratatui::crossterm::event::KeyEvent;

use crate::flame::FlameScreen;
use crate::keys::{self, Action, Tab};
use crate::lines::{self, Room, line, paragraph};
use crate::pager::{Contents, Pager, Target, plain};
use crate::pages;
use crate::search::{Found, Query, heaviest_place, path_to};
use crate::shown::{Choice, Shown};
use crate::snapshot::Snapshot;
use crate::table::TableScreen;
use crate::tree::TreeScreen;

/// How a browser starts.
pub struct Settings<'a> {
    pub annotator: Annotator,
    pub metric: MetricId,
    pub tab: Tab,
    pub sort: Sort,
    pub search: String,
    pub shows_inlined: bool,
    /// The samples were filtered and the calls were not.
    pub is_filtered: bool,
    /// For a live profile: what the program has written, or why there is nothing.
    pub output: Option<&'a dyn Fn() -> Vec<String>>,
}

/// What a key asks of the browser's owner. Only a live profile gives the last three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Quit,
    Redraw,
    Suspend,
    Pause,
    Decay,
    Save,
}

/// What is shown in the place of a tab.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Page {
    Annotation(Group),
    Callers(Group),
    Details(Group),
    Threads,
    Output,
    Help,
}

pub struct Browser<'a> {
    /// Stands before the title, as `paused` does.
    pub state: Option<String>,
    /// Takes the place of the hints until the next key.
    pub notice: Option<String>,
    annotator: Annotator,
    is_filtered: bool,
    output: Option<&'a dyn Fn() -> Vec<String>>,
    /// `None` until the first samples of a live profile.
    snapshot: Option<Snapshot>,
    pub(crate) choice: Choice,
    pub(crate) shown: Option<Shown>,
    pub(crate) tab: Tab,
    pub(crate) table: TableScreen,
    /// The forward tree, and the inverted one.
    pub(crate) trees: [TreeScreen; 2],
    pub(crate) flame: FlameScreen,
    /// The last is on top.
    pub(crate) pages: Vec<(Page, Pager)>,
    layout: Layout,
    pub(crate) search: String,
    pub(crate) found: Option<Found>,
    last_match: Option<usize>,
    pub(crate) is_typing: bool,
    pub(crate) room: Room,
}

impl<'a> Browser<'a> {
    pub fn new(settings: Settings<'a>) -> Self {
        let Settings { metric, shows_inlined, .. } = settings;
        Self {
            state: None,
            notice: None,
            annotator: settings.annotator,
            is_filtered: settings.is_filtered,
            output: settings.output,
            snapshot: None,
            choice: Choice { metric, task: None, shows_inlined, folds_recursion: true },
            shown: None,
            tab: settings.tab,
            table: TableScreen::new(settings.sort),
            trees: [Shape::Forward, Shape::Inverted].map(TreeScreen::new),
            flame: FlameScreen::default(),
            pages: Vec::new(),
            layout: Layout::default(),
            search: settings.search,
            found: None,
            last_match: None,
            is_typing: false,
            room: Room::default(),
        }
    }

    pub fn show(&mut self, snapshot: Snapshot) {
        self.forget();
        self.snapshot = Some(snapshot);
    }

    pub fn has_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Chooses between the recent samples of a live profile and all of them.
    pub fn show_recent(&mut self, is_recent: bool) {
        self.forget();
        self.snapshot.iter_mut().for_each(|snapshot| snapshot.show_recent(is_recent));
    }

    pub(crate) fn is_live(&self) -> bool {
        self.output.is_some()
    }

    /// Drops all that follows from the snapshot and the choice.
    fn forget(&mut self) {
        self.shown = None;
        self.table.forget();
        self.forget_trees();
    }

    fn forget_trees(&mut self) {
        self.found = None;
        self.trees.iter_mut().for_each(TreeScreen::forget);
        self.forget_pages();
    }

    fn forget_pages(&mut self) {
        self.pages.iter_mut().for_each(|(_, pager)| pager.made_for = None);
    }

    pub(crate) fn analyse(&mut self) {
        if let (None, Some(snapshot)) = (&self.shown, &self.snapshot) {
            self.shown = Some(Shown::new(snapshot, &self.choice, self.is_filtered));
        }
    }

    /// Brings the screen on top up to date.
    pub(crate) fn prepare(&mut self) {
        self.analyse();
        let width = self.room.width;
        if let Some((page, mut pager)) = self.pages.pop() {
            if pager.made_for != Some(width) {
                pager.fill(self.contents(page), width);
            }
            return self.pages.push((page, pager));
        }
        let (shape, Some(shown)) = (self.shape(), &self.shown) else { return };
        if self.tab == Tab::Table {
            return self.table.prepare(shown, &self.search);
        }
        let tree = &mut self.trees[shape as usize];
        let trees = shown.trees(width, tree.sort);
        match self.tab {
            Tab::Flame => self.flame.prepare(&trees, width),
            _ => tree.prepare(&trees),
        }
        if self.found.is_none() && !self.search.is_empty() {
            self.found = Some(Found::new(&trees, shape, &Query::new(&self.search)));
        }
    }

    pub(crate) fn shape(&self) -> Shape {
        if self.tab == Tab::Inverted { Shape::Inverted } else { Shape::Forward }
    }

    fn contents(&mut self, page: Page) -> Contents {
        let (shown, width) = (self.shown.as_ref(), self.room.width);
        match page {
            Page::Help => plain(pages::help(shown, self.is_live(), width)),
            Page::Output => plain(self.output.iter().flat_map(|it| it()).map(|text| line(&text))),
            Page::Threads => (self.snapshot.iter())
                .flat_map(|snapshot| pages::threads(&snapshot.profile, self.choice.metric, width))
                .collect(),
            Page::Annotation(group) | Page::Callers(group) | Page::Details(group) => {
                let Some((shown, id)) = shown.and_then(|it| Some((it, it.find(group)?))) else {
                    return plain(paragraph(
                        "",
                        "This function has no row in what is shown now.",
                        width,
                    ));
                };
                match page {
                    Page::Callers(_) => pages::callers(shown, id, width),
                    Page::Details(_) => plain(pages::details(shown, id, width)),
                    _ => {
                        plain(pages::annotation(shown, id, &mut self.annotator, self.layout, width))
                    }
                }
            }
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.notice = None;
        if self.is_typing {
            self.type_key(key);
            return None;
        }
        match keys::action(key, self.is_live())? {
            Action::Quit => return Some(Request::Quit),
            Action::Redraw => return Some(Request::Redraw),
            Action::Suspend => return Some(Request::Suspend),
            Action::Pause => return Some(Request::Pause),
            Action::Decay => return Some(Request::Decay),
            Action::Save => return Some(Request::Save),
            action => self.act(action),
        }
        None
    }

    fn type_key(&mut self, key: KeyEvent) {
        if let Some((_, pager)) = self.pages.last_mut() {
            self.is_typing = keys::edit(&mut pager.search, key);
        } else {
            self.is_typing = keys::edit(&mut self.search, key);
            self.search_again();
        }
        if !self.is_typing {
            self.next_match(0);
        }
    }

    fn search_again(&mut self) {
        (self.found, self.last_match) = (None, None);
        self.table.filter_again();
    }

    fn act(&mut self, action: Action) {
        self.prepare();
        let top = self.pages.last().map(|(page, _)| *page);
        match action {
            Action::MovePages(pages) => self.act(Action::Move(pages * self.room.rows() as isize)),
            Action::Show(tab) => self.keeping_selection(|it| it.show_tab(tab)),
            Action::NextTab(steps) => {
                let tab = Tab::ALL[lines::cycle(self.tab as usize, steps, Tab::ALL.len())];
                self.act(Action::Show(tab));
            }
            Action::Annotate if matches!(top, Some(Page::Annotation(_))) => {
                self.layout.whole ^= true;
                self.forget_pages();
            }
            Action::Annotate => self.open(self.subject().map(Page::Annotation)),
            Action::Callers => self.open(self.subject().map(Page::Callers)),
            Action::Details => self.open(self.subject().map(Page::Details)),
            Action::Threads => self.open(Some(Page::Threads)),
            Action::Output => self.open(Some(Page::Output)),
            Action::Help => self.open(Some(Page::Help)),
            Action::Search => {
                // A new search starts afresh, and a filter is there to be refined.
                match self.pages.last_mut() {
                    Some((_, pager)) => pager.search.clear(),
                    None if self.tab != Tab::Table => self.clear_search(),
                    None => {}
                }
                self.is_typing = true;
            }
            Action::NextMatch(steps) => self.next_match(steps),
            Action::NextEvent => self.next_event(),
            Action::Inline => self.toggle_inlined(),
            Action::Recursion => self.keeping_selection(|it| {
                it.choice.folds_recursion ^= true;
                it.shown
                    .iter_mut()
                    .for_each(|shown| shown.fold_recursion(it.choice.folds_recursion));
                it.forget_trees();
            }),
            Action::NextView => {
                self.layout.view = match self.layout.view {
                    View::Both => View::Assembly,
                    View::Assembly => View::Source,
                    View::Source => View::Both,
                };
                self.forget_pages();
            }
            _ if top.is_some() => self.act_on_page(action),
            _ => self.act_on_tab(action),
        }
    }

    fn act_on_page(&mut self, action: Action) {
        let (room, Some((_, pager))) = (self.room, self.pages.last_mut()) else { return };
        match (action, pager.selected().cloned()) {
            (Action::Move(steps), _) => pager.move_by(steps, room),
            (Action::Enter | Action::Right, Some(Target::Function(group))) => {
                self.open(Some(Page::Annotation(group)));
            }
            (Action::Enter | Action::Right, Some(Target::Task(task))) => {
                self.choice.task = task;
                self.pages.pop();
                self.forget();
            }
            (Action::Right, None) => _ = pager.move_sideways(1, room),
            (Action::Left, _) if pager.move_sideways(-1, room) => {}
            (Action::Left | Action::Back, _) => _ = self.pages.pop(),
            _ => {}
        }
    }

    fn act_on_tab(&mut self, action: Action) {
        let (shape, width, Some(shown)) = (self.shape(), self.room.width, &self.shown) else {
            return;
        };
        let (tree, flame) = (&mut self.trees[shape as usize], &mut self.flame);
        let trees = || shown.trees(width, Sort::Total);
        match (self.tab, action) {
            (Tab::Table, Action::Move(steps)) => self.table.move_by(shown, steps),
            (Tab::Table, Action::Enter | Action::Right) => self.act(Action::Annotate),
            (Tab::Table, Action::Sort) => self.table.sort_by_next(),
            (Tab::Table, Action::Left) => self.clear_search(),
            (Tab::Flame, Action::Move(steps)) => flame.move_by(&trees(), steps),
            (Tab::Flame, Action::Left) => flame.move_sideways(&trees(), width, -1),
            (Tab::Flame, Action::Right) => flame.move_sideways(&trees(), width, 1),
            (Tab::Flame, Action::Enter) => flame.zoom_in(),
            (Tab::Flame, Action::Back) if flame.zoom_out(&trees(), width) => {}
            (_, Action::Back) => self.clear_search(),
            (Tab::Table | Tab::Flame, _) => {}
            (_, Action::Move(steps)) => tree.move_by(steps),
            (_, Action::Enter) => tree.toggle(),
            (_, Action::Right) => tree.go_in(),
            (_, Action::Left) => tree.go_out(),
            (_, Action::OpenAll) => tree.open_all(),
            (_, Action::CloseAll) => tree.close_all(),
            (_, Action::Sort) => tree.sort_by_next(),
            _ => {}
        }
    }

    fn clear_search(&mut self) {
        let chosen = self.table.chosen;
        self.search.clear();
        self.search_again();
        self.table.chosen = chosen;
    }

    fn show_tab(&mut self, tab: Tab) {
        self.pages.clear();
        (self.tab, self.found, self.last_match) = (tab, None, None);
    }

    fn next_event(&mut self) {
        let count = self.snapshot.as_ref().map_or(1, |snapshot| snapshot.profile.metrics.len());
        if count == 1 {
            return self.notice = Some("The profile has only one event.".into());
        }
        self.choice.metric =
            MetricId::from_index(lines::cycle(self.choice.metric.index(), 1, count));
        self.forget();
    }

    fn toggle_inlined(&mut self) {
        if self.shown.as_ref().is_some_and(|it| !it.profile.metrics[it.flat.metric].has_stacks) {
            let text = "There are no stacks; `arcprof report --by inline` lists inlined functions.";
            return self.notice = Some(text.into());
        }
        self.keeping_selection(|it| {
            it.choice.shows_inlined ^= true;
            it.forget();
        });
    }

    /// The function that the screen is about.
    fn subject(&self) -> Option<Group> {
        let shown = self.shown.as_ref()?;
        match (self.pages.last(), self.tab) {
            (Some((Page::Annotation(group) | Page::Details(group), _)), _) => Some(*group),
            (Some((_, pager)), _) => match pager.selected()? {
                Target::Function(group) => Some(*group),
                Target::Task(_) => None,
            },
            (None, Tab::Table) => self.table.selected(shown),
            (None, Tab::Flame) => shown.group(self.flame.selected(&shown.trees(0, Sort::Total))?),
            (None, _) => shown.group(self.trees[self.shape() as usize].selected()?),
        }
    }

    /// If the user has chosen a function, it is selected after `change` as well.
    fn keeping_selection(&mut self, change: impl FnOnce(&mut Self)) {
        let has_choice = match self.tab {
            _ if !self.pages.is_empty() => true,
            Tab::Table => self.table.chosen.is_some() || !self.search.is_empty(),
            Tab::Tree | Tab::Inverted => self.trees[self.shape() as usize].has_choice(),
            Tab::Flame => true,
        };
        let chosen = self.subject().filter(|_| has_choice);
        change(self);
        self.prepare();
        let Some(group) = chosen.filter(|_| self.pages.is_empty() && self.subject() != chosen)
        else {
            return;
        };
        if self.tab == Tab::Table {
            return self.table.chosen = Some(group);
        }
        let place = |it: &Shown| heaviest_place(&it.trees(0, Sort::Total), it.find(group)?);
        if let Some(place) = self.shown.as_ref().and_then(place) {
            self.reveal(place);
        }
    }

    fn reveal(&mut self, place: NodeId) {
        let (shape, Some(shown)) = (self.shape(), &self.shown) else { return };
        let path = path_to(&shown.trees(0, Sort::Total), shape, place);
        match self.tab {
            Tab::Flame => self.flame.reveal(path),
            _ => self.trees[shape as usize].reveal(&path),
        }
    }

    /// With no steps, goes to the first match.
    fn next_match(&mut self, steps: isize) {
        self.prepare();
        let reached = match (self.pages.last_mut(), &self.found) {
            (Some((_, pager)), _) if pager.search.is_empty() => return,
            (Some((_, pager)), _) => pager.next_match(steps, self.room),
            (None, _) if self.tab == Tab::Table => return self.act_on_tab(Action::Move(steps)),
            (None, None) => return,
            (None, Some(Found { places, .. })) => {
                let position =
                    self.last_match.map_or(0, |at| lines::cycle(at, steps, places.len()));
                let (place, count) = (places.get(position).copied(), places.len());
                self.last_match = Some(position);
                place.map(|place| self.reveal(place)).map(|()| (position, count))
            }
        };
        self.notice = Some(match reached {
            Some((position, count)) => {
                format!(
                    "Match {} of {count}; n goes to the next, N to the one before",
                    position + 1
                )
            }
            None => "Nothing matches.".into(),
        });
    }

    fn open(&mut self, page: Option<Page>) {
        let Some(page) = page else { return };
        let pager = match page {
            Page::Output => Pager::at_end(),
            Page::Threads => Pager::with_selection(Target::Task(self.choice.task.clone())),
            _ => Pager::default(),
        };
        self.pages.retain(|(open, _)| *open != page);
        self.pages.push((page, pager));
    }
}

//! The analysis that every screen reads: one event of the chosen threads.

use std::cell::OnceCell;
use std::rc::Rc;

use arcprof_profile::analysis::{Filter, Flat, Group, GroupId, Grouping, Sort};
use arcprof_profile::{Id, MetricId, Profile};
use arcprof_report::{Line, Report, Stacks, Trees, lack_of_lines, summary_lines};

use crate::snapshot::Snapshot;
use crate::task::Task;

#[derive(Clone)]
pub struct Choice {
    pub metric: MetricId,
    pub task: Option<Task>,
    pub shows_inlined: bool,
    pub folds_recursion: bool,
}

pub struct Shown {
    pub profile: Rc<Profile>,
    pub flat: Flat,
    /// The chosen thread or process.
    pub task: Option<String>,
    pub heading: String,
    pub summary: Vec<Line>,
    pub is_live: bool,
    is_filtered: bool,
    folds_recursion: bool,
    stacks: OnceCell<Stacks>,
}

impl Shown {
    /// `is_filtered` tells whether the snapshot's samples were filtered already.
    pub fn new(snapshot: &Snapshot, choice: &Choice, is_filtered: bool) -> Self {
        let Choice { metric, folds_recursion, .. } = *choice;
        let (profile, mut summary) = match &choice.task {
            None => (snapshot.profile.clone(), snapshot.summary(metric)),
            Some(task) => {
                let slice = slice(snapshot, task, metric);
                let summary = summary_lines(&slice, metric);
                (Rc::new(slice), summary)
            }
        };
        // Without stacks, trees are estimated only by function.
        let is_inline = choice.shows_inlined && profile.metrics[metric].has_stacks;
        let lack = is_inline.then(|| lack_of_lines(&profile, metric)).flatten();
        summary.extend(lack.map(|it| Line { caveat: Some(it.kind()), text: it.to_string() }));
        let grouping = if is_inline { Grouping::Inline } else { Grouping::Function };
        Self {
            flat: Flat::new(&profile, metric, grouping),
            task: choice.task.as_ref().map(|task| task.title(&profile)),
            heading: snapshot.heading(&profile, metric),
            is_live: snapshot.is_live(),
            is_filtered: is_filtered || snapshot.is_live() || choice.task.is_some(),
            stacks: OnceCell::new(),
            profile,
            summary,
            folds_recursion,
        }
    }

    pub fn fold_recursion(&mut self, folds_recursion: bool) {
        (self.folds_recursion, self.stacks) = (folds_recursion, OnceCell::new());
    }

    pub fn report(&self, width: usize) -> Report<'_> {
        Report { filtered: self.is_filtered, ..Report::new(&self.profile, &self.flat, Some(width)) }
    }

    pub fn stacks(&self) -> &Stacks {
        self.stacks.get_or_init(|| Stacks::new(&self.report(0), self.folds_recursion))
    }

    pub fn trees(&self, width: usize, sort: Sort) -> Trees<'_> {
        self.stacks().of(Report { sort: Some(sort), ..self.report(width) })
    }

    /// `None` for the one that an estimated tree adds for small calls.
    pub fn group(&self, id: GroupId) -> Option<Group> {
        self.flat.groups.groups.rows().get(id.index()).copied()
    }

    /// Groups outlast a change of what is shown, and their ids do not.
    pub fn find(&self, group: Group) -> Option<GroupId> {
        self.flat.groups.groups.iter().find(|(_, it)| **it == group).map(|(id, _)| id)
    }
}

fn slice(snapshot: &Snapshot, task: &Task, metric: MetricId) -> Profile {
    let mut profile = Profile::clone(&snapshot.profile);
    if snapshot.is_recent() {
        // Faded samples are not meant to add up to it.
        profile.run.cpu_ns = None;
    }
    Filter { tasks: task.filter(), ..Filter::default() }.apply(profile, metric)
}

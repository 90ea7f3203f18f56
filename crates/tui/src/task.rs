//! The thread or process that the screens are limited to.

use std::collections::BTreeSet;

use arcprof_profile::analysis::{Group, Tasks};
use arcprof_profile::{Profile, Thread};

#[derive(Clone, PartialEq, Eq)]
pub struct Task {
    is_thread: bool,
    /// 0 where the profile has only names.
    id: u32,
    /// Empty where it has an id, which stays through `exec` while the name changes.
    name: String,
}

impl Task {
    /// `None` if the row has neither an id nor a name.
    pub fn of(profile: &Profile, group: Group) -> Option<Self> {
        let (Group::Thread(thread) | Group::Process(thread)) = group else { return None };
        let is_thread = matches!(group, Group::Thread(_));
        let (id, name) = identity(&profile.threads[thread], is_thread);
        let name = if id == 0 { name } else { "" };
        (id > 0 || !name.is_empty()).then(|| Self { is_thread, id, name: name.into() })
    }

    pub fn filter(&self) -> Tasks {
        let key = vec![if self.id == 0 { self.name.clone() } else { self.id.to_string() }];
        match self.is_thread {
            true => Tasks { threads: key, ..Tasks::default() },
            false => Tasks { processes: key, ..Tasks::default() },
        }
    }

    /// With every name that it has had.
    pub fn title(&self, profile: &Profile) -> String {
        let noun = if self.is_thread { "thread" } else { "process" };
        if self.id == 0 {
            return format!("{noun} {}", self.name);
        }
        let all = profile.threads.rows().iter().map(|thread| identity(thread, self.is_thread));
        let names = BTreeSet::from_iter(all.filter(|it| it.0 == self.id).map(|it| it.1));
        format!("{noun} {} {}", self.id, Vec::from_iter(names).join(", ")).trim_end().into()
    }
}

fn identity(thread: &Thread, is_thread: bool) -> (u32, &str) {
    if is_thread { (thread.tid, &thread.name) } else { (thread.pid, &thread.process_name) }
}

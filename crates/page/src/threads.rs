//! The threads, as the timeline lists them.

use std::collections::{BTreeMap, BTreeSet};

use arcprof_formats::Subject;
use arcprof_profile::text::printable;
use arcprof_profile::*;
use arcprof_report::prefix;
use serde::Serialize;

/// Each of a process's threads repeats its command line, which may hold a whole class path.
const LONGEST_COMMAND: usize = 1000;

#[derive(Serialize)]
#[serde(transparent)]
pub struct Tracks {
    tracks: Vec<Track>,
    #[serde(skip)]
    of_thread: Table<ThreadId, usize>,
}

#[derive(Serialize)]
struct Track {
    name: String,
    tid: u32,
    pid: u32,
    process: String,
    command: String,
}

impl Tracks {
    /// A thread that is renamed, or starts a program, has a row for each name. It gets one track,
    /// under the last. In a merged profile, which has no timeline, equal ids are mere chance.
    pub fn new(subject: &Subject) -> Self {
        let profile = subject.profile;
        let (mut tracks, mut numbers) = (BTreeMap::new(), BTreeMap::new());
        let of_samples = profile.samples.rows().iter().map(|it| it.thread);
        let used = of_samples.chain(profile.timed_calls.iter().map(|it| it.thread));
        let shown_pids: BTreeSet<_> = used.map(|id| profile.threads[id].pid).collect();
        let of_thread = profile.threads.iter().map(|(id, thread)| {
            let &Thread { pid, tid, .. } = thread;
            let apart = (tid == 0 || profile.timeline.is_empty()).then_some(id);
            let next = numbers.len();
            let number = *numbers.entry((pid, tid, apart)).or_insert(next);
            // That of a process that a filter has dropped may hold a secret.
            let whole = if shown_pids.contains(&pid) { &*thread.command_line } else { "" };
            let command = prefix(whole, LONGEST_COMMAND);
            let cut = if command.len() < whole.len() { "…" } else { "" };
            let [name, process, command] =
                [&subject.thread_name(id), &thread.process_name, &format!("{command}{cut}")]
                    .map(|text| printable(text).into_owned());
            tracks.insert(number, Track { name, tid, pid, process, command });
            number
        });
        let of_thread = of_thread.collect();
        Self { tracks: tracks.into_values().collect(), of_thread }
    }

    pub fn of(&self, thread: ThreadId) -> usize {
        self.of_thread[thread]
    }
}

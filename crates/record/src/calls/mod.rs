//! Counting calls: preloads the runtime, and reads the counts that it keeps in live files.

mod folder;
pub mod gaps;
mod pauses;
pub mod preload;
mod reading;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arcprof_collect::Collector;
use arcprof_collect::batch::RawArc;
use arcprof_collect::images::ImageId;
use arcprof_profile::formats::live::{self, LiveFile};
use arcprof_profile::{Caveat, Run};
use arcprof_symbols::Binary;
use rustc_hash::{FxHashMap, FxHashSet};

use folder::LiveFolder;
pub(crate) use folder::remove_abandoned_folders;
use pauses::Pauses;
pub use reading::{Candidates, profile_of_live_file};

/// What has been reported of one live file.
#[derive(Default)]
struct Seen {
    modules: reading::ModuleImages,
    calls: FxHashMap<RawArc, u64>,
    lost_calls: u64,
}

pub(crate) struct CallCounter {
    folder: LiveFolder,
    variables: Vec<(OsString, OsString)>,
    obstacle: Option<Caveat>,
    files: FxHashMap<PathBuf, Seen>,
    /// The builds that any live file has described.
    attended: FxHashSet<arcprof_profile::Module>,
    pauses: Pauses,
}

impl CallCounter {
    /// `program` is the file that `command` names.
    pub fn new(runtime: &Path, program: &Path, command: &[OsString]) -> Result<Self> {
        let advice = || {
            format!(
                "cannot make a folder in {}; set TMPDIR, or use --no-calls",
                std::env::temp_dir().display()
            )
        };
        let folder = LiveFolder::create().with_context(advice)?;
        let variables = preload::variables(runtime, &folder.path, program, command);
        let binary = program.canonicalize().ok().filter(|_| variables.is_empty());
        let obstacle = binary.and_then(|path| gaps::of_program(&Binary::open(&path).ok()?));
        let (files, attended) = Default::default();
        Ok(Self { folder, variables, obstacle, files, attended, pauses: Pauses::new() })
    }

    /// What the command needs at the end of its environment.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        self.variables.clone()
    }

    /// Why the command's own `-pg` code cannot be counted, as a sentence.
    pub fn obstacle(&self) -> Option<Caveat> {
        self.obstacle.clone()
    }

    /// The moment on the monotonic clock from which the samples are timed.
    pub fn set_origin(&mut self, origin_ns: u64) {
        self.pauses.set_origin(origin_ns);
    }

    /// Adds the calls made since the last time to the collector's batch, and takes the samples
    /// of paused processes out of it.
    pub fn collect(&mut self, collector: &mut Collector) {
        let paths =
            self.folder.path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut new: FxHashMap<RawArc, u64> = FxHashMap::default();
        for path in paths.filter(|path| path.extension() == Some("live".as_ref())) {
            // The runtime's mapping holds a lock, so this comes first to be sure of the last counts.
            let has_ended = File::open(&path)
                .is_ok_and(|file| has_header(&file) && file.try_lock_shared().is_ok());
            // A file that does not parse is still being created, or could not be.
            let Some(file) = read(&path) else { continue };
            self.attended.extend(file.modules.iter().map(reading::build_of));
            let seen = self.files.entry(path.clone()).or_default();
            seen.modules.update(&file, &mut collector.images);
            for (arc, calls) in seen.modules.arcs(&file) {
                let before = seen.calls.entry(arc).or_default();
                if calls > *before {
                    *new.entry(arc).or_default() += calls - std::mem::replace(before, calls);
                }
            }
            collector.run.lost_calls += file
                .lost_calls
                .saturating_sub(std::mem::replace(&mut seen.lost_calls, file.lost_calls));
            file.warn_of_gaps(&mut collector.run);
            self.pauses.add(&file, &seen.modules, has_ended);
            if has_ended && std::fs::remove_file(&path).is_ok() {
                self.files.remove(&path);
            }
        }
        self.pauses.apply(collector);
        collector.batch.arcs.extend(new);
        collector.batch.arcs.sort_unstable();
    }

    pub fn warn_of_uncounted(&self, collector: &Collector, run: &mut Run, is_last: bool) {
        self.pauses.explain(run);
        let images = collector.images.modules();
        let attended =
            images.filter(|(it, _)| self.attended.iter().any(|build| reading::is_build(build, it)));
        let mut attended: BTreeSet<ImageId> = attended.map(|(_, id)| id).collect();

        let left = self.folder.path.read_dir().into_iter().flatten().flatten();
        let unread: Vec<_> =
            left.map(|entry| entry.path()).filter(|path| !self.files.contains_key(path)).collect();
        let is_denied =
            |path| File::open(path).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
        if unread.iter().any(is_denied) {
            run.warn(gaps::of_unreadable_file());
        }
        let is_abandoned =
            |path: &Path| File::open(path).is_ok_and(|it| it.try_lock_shared().is_ok());
        // Until the end, such a file may be one that the runtime is about to lock.
        if is_last && unread.iter().any(|path| is_abandoned(path) && read(path).is_none()) {
            let folder = std::env::temp_dir().display().to_string();
            run.warn(Caveat::LiveFileUnwritable { folder });
            // That is the cause, for whatever else has no counts.
            attended.extend(collector.images.modules().map(|(_, id)| id));
        }
        gaps::explain(collector, &attended, run);
    }
}

/// The runtime writes the header only once it holds the lock.
fn has_header(file: &File) -> bool {
    let mut head = [0; 8];
    file.read_exact_at(&mut head, 0).is_ok() && live::recognises(&head)
}

fn read(path: &Path) -> Option<LiveFile> {
    live::read(&std::fs::read(path).ok()?).ok()
}

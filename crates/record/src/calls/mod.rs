//! Counting calls: preloads the runtime, and reads the counts that it keeps in live files.

pub mod diagnosis;
mod preload;
mod reading;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arcprof_profile::Run;
use arcprof_profile::formats::live;
use rustc_hash::FxHashMap;
use tempfile::TempDir;

pub use preload::{Obstacle, obstacle_to_preloading};
pub use reading::{Candidates, profile_of_live_file};

use crate::Collector;
use crate::batch::RawArc;
use crate::images::ImageId;

/// The file name by which the shared runtime is known in a process.
pub const RUNTIME_NAME: &str = "libarcprof.so";

/// What has been reported of one live file.
#[derive(Default)]
struct Seen {
    modules: reading::ModuleImages,
    calls: FxHashMap<RawArc, u64>,
    lost_calls: u64,
}

pub(crate) struct CallCounter {
    /// `None` if the command cannot load it.
    runtime: Option<PathBuf>,
    obstacle: Option<String>,
    /// Holds `folder`, and is removed with it.
    _scratch: TempDir,
    folder: PathBuf,
    files: FxHashMap<PathBuf, Seen>,
    counted: BTreeSet<ImageId>,
}

impl CallCounter {
    pub fn new(runtime: &Path, program: &Path) -> Result<Self> {
        let advice = || {
            format!(
                "cannot make a folder in {}; set TMPDIR, or use --no-calls",
                std::env::temp_dir().display()
            )
        };
        let (_scratch, folder) = make_folder().with_context(advice)?;
        let obstacle = obstacle_to_preloading(program);
        let runtime = (obstacle != Some(Obstacle::OtherPlatform)).then(|| runtime.to_owned());
        let obstacle = obstacle
            .map(|obstacle| format!("Calls are not counted in {}: {obstacle}.", program.display()));
        Ok(Self {
            runtime,
            obstacle,
            _scratch,
            folder,
            files: Default::default(),
            counted: Default::default(),
        })
    }

    /// What the command needs in its environment.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        preload::variables(self.runtime.as_deref(), &self.folder)
    }

    /// Why the command's own calls cannot be counted, as a sentence.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    /// Adds the calls made since the last time to the collector's batch.
    pub fn collect(&mut self, collector: &mut Collector) {
        let paths =
            self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut new: FxHashMap<RawArc, u64> = FxHashMap::default();
        for path in paths.filter(|path| path.extension() == Some("live".as_ref())) {
            // The runtime's mapping holds a lock, so this comes first to be sure of the last counts.
            let has_ended = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok());
            // A file that does not parse is still being created.
            let Some(file) = std::fs::read(&path).ok().and_then(|bytes| live::read(&bytes).ok())
            else {
                continue;
            };
            let seen = self.files.entry(path.clone()).or_default();
            seen.modules.update(&file, &mut collector.images);
            for (arc, calls) in seen.modules.arcs(&file) {
                let before = seen.calls.entry(arc).or_default();
                if calls > *before {
                    *new.entry(arc).or_default() += calls - std::mem::replace(before, calls);
                    self.counted.insert(arc.callee.image);
                }
            }
            collector.run.lost_calls += file
                .lost_calls
                .saturating_sub(std::mem::replace(&mut seen.lost_calls, file.lost_calls));
            file.warn_of_gaps(&mut collector.run);
            if has_ended && std::fs::remove_file(&path).is_ok() {
                self.files.remove(&path);
            }
        }
        collector.batch.arcs.extend(new);
        collector.batch.arcs.sort_unstable();
    }

    pub fn warn_of_uncounted(&self, collector: &Collector, run: &mut Run) {
        for image in collector.uncounted_images(&self.counted) {
            run.warn(format!(
                "Calls are missing in {}: it has -pg code, but ran without the runtime, as it does when LD_PRELOAD is cleared or ignored.",
                collector.images.get(image).image.module.name()
            ));
        }
    }
}

/// Anyone may write in the inner folder, since a program may change its user, but only those
/// who are told its name can find it.
fn make_folder() -> std::io::Result<(TempDir, PathBuf)> {
    let scratch = tempfile::Builder::new()
        .prefix("arcprof-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    let folder =
        tempfile::Builder::new().prefix("calls-").rand_bytes(20).tempdir_in(&scratch)?.keep();
    std::fs::set_permissions(&folder, Permissions::from_mode(0o733))?;
    std::fs::set_permissions(&scratch, Permissions::from_mode(0o711))?;
    Ok((scratch, folder))
}

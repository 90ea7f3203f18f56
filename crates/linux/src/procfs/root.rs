//! The file systems of processes in containers, held open so that they outlast those processes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Further roots can be reached only while their processes run.
const MOST_HELD: usize = 256;

/// The inodes of a mount namespace and of a root folder, each with its device.
type Identity = [(u64, u64); 2];

struct Held {
    identity: Identity,
    folder: File,
    /// Without it, the mounts below the folder would go with the last process.
    _namespace: File,
    /// Those that asked for it may keep its path, which must not come to mean another root.
    users: BTreeSet<u32>,
    unused_since: Option<Instant>,
}

static HELD: Mutex<Vec<Held>> = Mutex::new(Vec::new());

fn held() -> MutexGuard<'static, Vec<Held>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

fn identity(process: &str) -> Option<Identity> {
    let of = |name| std::fs::metadata(format!("/proc/{process}/{name}")).ok();
    Some([of("ns/mnt")?, of("root")?].map(|it| (it.dev(), it.ino())))
}

impl Held {
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.folder.as_raw_fd()).into()
    }
}

/// The folder that the process has as `/`, unless that is ours too or cannot be seen.
pub fn foreign_root(pid: u32) -> Option<PathBuf> {
    let identity = identity(&pid.to_string()).filter(|&it| Some(it) != identity("self"))?;
    let mut held = held();
    if let Some(known) = held.iter_mut().find(|it| it.identity == identity) {
        known.users.insert(pid);
        known.unused_since = None;
        return Some(known.path());
    }
    let open = |name| File::open(format!("/proc/{pid}/{name}")).ok();
    match open("root").zip(open("ns/mnt")).filter(|_| held.len() < MOST_HELD) {
        Some((folder, _namespace)) => {
            held.push(Held {
                identity,
                folder,
                _namespace,
                users: [pid].into(),
                unused_since: None,
            });
            held.last().map(Held::path)
        }
        None => Some(format!("/proc/{pid}/root").into()),
    }
}

/// All that `foreign_root` has found, the latest first.
pub(super) fn known_roots() -> Vec<PathBuf> {
    held().iter().rev().map(Held::path).collect()
}

/// Lets go of the roots that none of the `running` processes has had for `grace`. Their mounts would
/// otherwise keep volumes busy and memory taken for as long as arcprof runs.
pub fn release_roots(running: impl Iterator<Item = u32>, grace: Duration) {
    let mut held = held();
    if held.is_empty() {
        return;
    }
    let running = BTreeSet::from_iter(running);
    let mut by_identity = None;
    held.retain_mut(|root| {
        root.users.retain(|pid| running.contains(pid));
        if root.users.is_empty() {
            let all = running.iter().filter_map(|&pid| Some((identity(&pid.to_string())?, pid)));
            let all = by_identity.get_or_insert_with(|| BTreeMap::from_iter(all));
            root.users.extend(all.get(&root.identity));
        }
        root.unused_since =
            root.users.is_empty().then(|| root.unused_since.unwrap_or_else(Instant::now));
        root.unused_since.is_none_or(|since| since.elapsed() < grace)
    });
}

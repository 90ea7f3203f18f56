//! The file systems of processes in containers, held open so that they outlast those processes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Further roots can be reached only while their processes run.
const MOST_HELD: usize = 256;

/// The inodes of a mount namespace and of a root folder, each with its device.
type Identity = [(u64, u64); 2];

struct Held {
    identity: Identity,
    folder: File,
    /// Without it, the mounts below the folder would go with the last process.
    _namespace: File,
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
    if let Some(known) = held.iter().find(|it| it.identity == identity) {
        return Some(known.path());
    }
    let open = |name| File::open(format!("/proc/{pid}/{name}")).ok();
    match open("root").zip(open("ns/mnt")).filter(|_| held.len() < MOST_HELD) {
        Some((folder, _namespace)) => {
            held.push(Held { identity, folder, _namespace });
            held.last().map(Held::path)
        }
        None => Some(format!("/proc/{pid}/root").into()),
    }
}

/// All that `foreign_root` has found, the latest first.
pub(super) fn known_roots() -> Vec<PathBuf> {
    held().iter().rev().map(Held::path).collect()
}

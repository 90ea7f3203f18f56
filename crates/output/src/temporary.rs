//! The temporary file beside an output, which is also the lock on the output's name.
//!
//! Its name follows from the output's, so two runs meet at it. Its lock goes with the file through
//! the rename, and dies with its holder.

use std::fs::{File, Metadata, TryLockError};
use std::hash::BuildHasher;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::FxBuildHasher;

const PREFIX: &str = ".arcprof-";
const SUFFIX: &str = ".tmp";
const DIGITS: usize = 16;
/// A run that is clearing the folder holds each lock for a moment.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(10);

pub fn path_for(output: &Path) -> PathBuf {
    let hash = FxBuildHasher.hash_one(output.file_name());
    output.with_file_name(format!("{PREFIX}{hash:0DIGITS$x}{SUFFIX}"))
}

/// A new, locked file at `path`, or `None` if another run has it.
pub fn create(path: &Path) -> io::Result<Option<File>> {
    for _ in 0..ATTEMPTS {
        remove_if_abandoned(path);
        match File::options().read(true).write(true).create_new(true).open(path) {
            // Some network file systems have no locks, and must do without.
            Ok(file) if !is_refused(file.try_lock()) && is_at(&file, path) => {
                return Ok(Some(file));
            }
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => std::thread::sleep(PAUSE),
        }
    }
    Ok(None)
}

/// Removes what killed runs left in `folder`.
pub fn remove_abandoned(folder: &Path) {
    let is_ours = |name: &str| {
        let hash = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(SUFFIX));
        hash.is_some_and(|it| it.len() == DIGITS && it.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_ours) {
            remove_if_abandoned(&entry.path());
        }
    }
}

fn remove_if_abandoned(path: &Path) {
    // NFS locks only a file that is open for writing.
    let Ok(file) = open(path, true).or_else(|_| open(path, false)) else { return };
    if !is_refused(file.try_lock()) && is_at(&file, path) {
        _ = std::fs::remove_file(path);
    }
}

/// Whether a run holds the file at `path`.
pub fn is_locked(path: &Path) -> bool {
    open(path, false).is_ok_and(|file| is_refused(file.try_lock_shared()))
}

fn open(path: &Path, for_writing: bool) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().read(true).write(for_writing).custom_flags(flags).open(path)
}

fn is_refused(locking: Result<(), TryLockError>) -> bool {
    matches!(locking, Err(TryLockError::WouldBlock))
}

/// Whether `path` is a name of the open `file`.
pub fn is_at(file: &File, path: &Path) -> bool {
    is_same_file(file.metadata(), path.symlink_metadata())
}

pub fn is_same_file(one: io::Result<Metadata>, other: io::Result<Metadata>) -> bool {
    matches!((one, other), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

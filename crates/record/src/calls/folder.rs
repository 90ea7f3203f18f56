//! The temporary folder in which the processes of a recording keep their live files.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

const PREFIX: &str = "arcprof-calls-";
/// An empty folder that is younger may be one that its recorder has not locked yet.
const GRACE: Duration = Duration::from_secs(10);

pub(super) struct LiveFolder {
    /// Holds `path`, and is removed with it.
    _outer: TempDir,
    /// The kernel releases it however the recorder ends.
    _lock: File,
    pub path: PathBuf,
}

impl LiveFolder {
    /// Anyone may write in the inner folder, since a program may change its user, but only those
    /// who are told its name can find it.
    pub fn create() -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let outer = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
        let lock = File::open(&outer)?;
        // Where there are no locks, nobody can take the folder for abandoned either.
        _ = lock.lock();
        let path = tempfile::Builder::new().prefix("").rand_bytes(20).tempdir_in(&outer)?.keep();
        std::fs::set_permissions(&path, Permissions::from_mode(0o733))?;
        std::fs::set_permissions(&outer, Permissions::from_mode(0o711))?;
        Ok(Self { _outer: outer, _lock: lock, path })
    }
}

/// Removes the folders of this user's recorders that were killed.
pub(crate) fn remove_abandoned_folders() {
    for entry in std::env::temp_dir().read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            _ = remove_if_abandoned(&entry.path());
        }
    }
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let folder = File::options().read(true).custom_flags(flags).open(path)?;
    let status = folder.metadata()?;
    let is_ours = status.uid() == nix::unistd::geteuid().as_raw();
    let is_old = status.modified()?.elapsed().is_ok_and(|age| age > GRACE);
    if is_ours && (is_old || path.read_dir()?.next().is_some()) && folder.try_lock().is_ok() {
        std::fs::remove_dir_all(path)?;
    }
    Ok(())
}

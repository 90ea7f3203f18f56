//! A folder with a profile for each window of a recording.
//!
//! A window is named by its start and its host, as in `20260131T235950.000Z-web1.data`, so that
//! names sort by time and the windows of many hosts can share a folder.

use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use arcprof_profile::formats::native;
use arcprof_profile::{Profile, Run};
use nix::unistd::{AccessFlags, access};

use crate::{Destination, Kind, cannot_write};

/// Each 0 stands for a digit.
const TIME_FORM: &[u8] = b"00000000T000000.000Z-";
const SUFFIX: &str = ".data";

pub struct WindowFolder {
    path: PathBuf,
    /// The kernel releases it however the recorder ends.
    _lock: File,
    /// How many windows stay, and those that are there, oldest first.
    kept: Option<(usize, VecDeque<PathBuf>)>,
    say: fn(&str),
}

/// A window that is on the disk, but does not have its name yet.
pub struct Unpublished(Destination);

impl WindowFolder {
    /// Makes the folder if need be. With `keep`, only so many windows stay in it.
    pub fn claim(path: &Path, keep: Option<usize>, say: fn(&str)) -> Result<Self> {
        let open = || {
            ensure!(path.is_dir() || !path.exists(), "it is a file, and --every needs a folder");
            std::fs::create_dir_all(path)?;
            access(path, AccessFlags::W_OK | AccessFlags::X_OK).map_err(io::Error::from)?;
            let lock = File::open(path)?;
            // Some network file systems have no locks, and must do without.
            if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
                bail!("another arcprof is writing its windows there");
            }
            let kept = keep.map(|keep| windows_in(path).map(|all| (keep, all.into())));
            Ok(Self { path: path.into(), _lock: lock, kept: kept.transpose()?, say })
        };
        open().map_err(|cause: anyhow::Error| {
            anyhow!("cannot write {}: {cause:#}; choose another folder", path.display())
        })
    }

    /// Removes the oldest windows to make room for this one, and returns them too.
    pub fn write(&mut self, profile: &Profile) -> Result<(Unpublished, Vec<PathBuf>)> {
        let mut names = (0..).map(|later_ms| self.path.join(name_for(&profile.run, later_ms)));
        let path = names.find(|it| it.symlink_metadata().is_err()).expect("time does not end");
        // A cleaner of old files may have taken the folder.
        _ = std::fs::create_dir_all(&self.path);
        let destination = Destination::claim(&path, Kind::profile(), self.say)?;
        let bytes = native::write(profile);
        let bytes = bytes.with_context(|| format!("cannot write {}", path.display()))?;
        // Without the sync, a crash could leave a torn window, which would spoil every report.
        let written = destination.file().write_all(&bytes);
        let written = written.and_then(|()| destination.file().sync_data());
        written.map_err(|cause| cannot_write(path.display(), cause))?;

        let mut removed = Vec::new();
        if let Some((keep, windows)) = &mut self.kept {
            windows.push_back(path);
            removed.extend(windows.drain(..windows.len().saturating_sub(*keep)));
        }
        for old in removed.iter().filter(|old| is_window(old)) {
            if let Err(cause) = std::fs::remove_file(old) {
                (self.say)(&format!("cannot remove {}: {cause}", old.display()));
            }
        }
        Ok((Unpublished(destination), removed))
    }
}

impl Unpublished {
    pub fn path(&self) -> &Path {
        self.0.name()
    }

    /// Returns its path, once readers are free to take it.
    pub fn publish(mut self) -> Result<PathBuf> {
        self.0.finish().map(|()| self.path().into())
    }
}

/// Oldest first.
pub fn windows_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<PathBuf> = paths.collect::<io::Result<_>>()?;
    paths.retain(|path| is_window(path));
    paths.sort_unstable();
    Ok(paths)
}

pub fn is_window_name(name: &str) -> bool {
    let fits = |(&form, byte): (&u8, u8)| byte == form || (form == b'0' && byte.is_ascii_digit());
    name.len() > TIME_FORM.len()
        && name.ends_with(SUFFIX)
        && TIME_FORM.iter().zip(name.bytes()).all(fits)
}

/// One that cannot be read counts by its name, so that reading it fails and tells why.
fn is_window(path: &Path) -> bool {
    let is_profile = |file: File| {
        let mut head = Vec::new();
        file.take(native::HEADER_SIZE as u64).read_to_end(&mut head).is_ok()
            && native::recognises(&head)
    };
    path.file_name().and_then(|name| name.to_str()).is_some_and(is_window_name)
        && path.is_file()
        && File::open(path).map_or(true, is_profile)
}

fn name_for(run: &Run, later_ms: u64) -> String {
    let since_epoch = Duration::from_nanos(run.started_unix_ns.unwrap_or(0));
    let start = SystemTime::UNIX_EPOCH + since_epoch + Duration::from_millis(later_ms);
    let time = humantime::format_rfc3339_millis(start).to_string().replace(['-', ':'], "");
    let host = run.host.replace(|it: char| !it.is_ascii_alphanumeric() && !"-.".contains(it), "_");
    format!("{time}-{host}{SUFFIX}")
}

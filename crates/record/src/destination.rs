//! An output file that replaces the old one whole or not at all.

use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{AccessFlags, access};
use tempfile::TempPath;

/// Create it before the work starts, so that an unwritable path fails early.
pub struct Destination {
    path: PathBuf,
    file: File,
    /// `None` once published, and for a device or pipe, which is written in place.
    temporary: Option<TempPath>,
}

impl Destination {
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|cause| {
            anyhow!("cannot write {}: {cause}; choose another file with -o", path.display())
        })
    }

    fn open(given: &Path) -> Result<Self> {
        // A link is kept, and its target replaced.
        let path = given.canonicalize().or_else(|_| std::path::absolute(given))?;
        ensure!(!path.is_dir() && !given.to_string_lossy().ends_with('/'), "it is a folder");
        if path.exists() {
            access(&path, AccessFlags::W_OK).map_err(io::Error::from)?;
            if !path.is_file() {
                return Ok(Self {
                    file: File::options().write(true).open(&path)?,
                    path,
                    temporary: None,
                });
            }
        }
        let folder =
            path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        let mut builder = tempfile::Builder::new();
        let created = builder
            .prefix(".arcprof-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder);
        let (file, temporary) =
            created.map_err(|error| error.kind()).map_err(io::Error::from)?.into_parts();
        // A profile that was kept private stays so. Some file systems have no such thing.
        _ = path.metadata().and_then(|old| file.set_permissions(old.permissions()));
        Ok(Self { path, file, temporary: Some(temporary) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file its name. It stays open, so that a recording can go on growing.
    pub fn publish(&mut self) -> Result<()> {
        let renamed =
            self.temporary.take().map_or(Ok(()), |temporary| temporary.persist(&self.path));
        renamed
            .map_err(|failure| failure.error)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// An error of the same kind, which says what could not be written and what to do.
pub fn cannot_write(name: impl Display, cause: io::Error) -> io::Error {
    let remedy = match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, or ",
        ErrorKind::FileTooLarge => "raise `ulimit -f`, or ",
        _ => "",
    };
    io::Error::new(
        cause.kind(),
        format!("cannot write {name}: {cause}; {remedy}write it elsewhere"),
    )
}

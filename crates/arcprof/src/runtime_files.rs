//! The runtime's files. A package installs them; otherwise they are unpacked from this binary on first use.

use std::fs::Permissions;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arcprof_collect::images::RUNTIME_NAME;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeFile {
    /// The object to link into a program or library, which then profiles itself
    Object,
    /// The shared library to preload into an existing -pg build
    Shared,
    /// The C header, to pause, resume and write a snapshot
    Header,
}

impl RuntimeFile {
    fn name_and_contents(self) -> (&'static str, &'static [u8]) {
        match self {
            Self::Object => {
                ("arcprof.o", include_bytes!(concat!(env!("OUT_DIR"), "/object/arcprof.o")))
            }
            Self::Shared => (
                RUNTIME_NAME,
                include_bytes!(concat!(env!("OUT_DIR"), "/shared/libarcprof_runtime.so")),
            ),
            Self::Header => ("arcprof.h", include_bytes!("../runtime-include/arcprof.h")),
        }
    }

    /// A path that lasts, for a build or a service to use.
    pub fn path(self) -> Result<PathBuf> {
        let folders = cache_folder().into_iter().chain(temporary_folders());
        self.installed().map_or_else(|| self.unpack_in_first(folders), Ok)
    }

    /// The copy that a package put under this binary's prefix, if it is of this build.
    fn installed(self) -> Option<PathBuf> {
        let (name, contents) = self.name_and_contents();
        let below = if self == Self::Header { "include" } else { "lib/arcprof" };
        let folder = std::env::current_exe().ok()?.ancestors().nth(2)?.join(below);
        let is_usable = is_one_word(&folder) && self.check_loading_from(&folder).is_ok();
        let path = folder.join(name);
        (is_usable && std::fs::read(&path).ok()? == contents).then_some(path)
    }

    fn check_loading_from(self, folder: &Path) -> Result<()> {
        ensure!(
            self != Self::Shared || !statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC),
            "it is mounted noexec"
        );
        Ok(())
    }

    fn unpack_in_first(self, folders: impl Iterator<Item = PathBuf>) -> Result<PathBuf> {
        let mut failures = String::new();
        for folder in folders {
            match self.unpack_in(&folder) {
                Ok(path) => return Ok(path),
                Err(cause) => failures += &format!("\n  {}: {cause:#}", folder.display()),
            }
        }
        bail!(
            "cannot unpack the runtime; set XDG_CACHE_HOME to a folder that you can write and run files in{failures}"
        )
    }

    fn unpack_in(self, base: &Path) -> Result<PathBuf> {
        ensure!(is_one_word(base), "its path is relative, or has a space or colon");
        std::fs::create_dir_all(base.parent().context("it has no parent")?)?;
        own_folder(base)?;
        self.check_loading_from(base)?;

        // Each build has a folder of its own, so several versions of arcprof can be in use.
        let (name, contents) = self.name_and_contents();
        let mut hasher = DefaultHasher::new();
        contents.hash(&mut hasher);
        let folder = base.join(format!("{:016x}", hasher.finish()));
        own_folder(&folder)?;
        let path = folder.join(name);
        if !std::fs::read(&path).is_ok_and(|found| found == contents) {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(contents)?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.persist(&path)?;
        }
        Ok(path)
    }
}

/// The shared runtime, where a program that changes its user can still read it.
pub fn for_preloading() -> Result<PathBuf> {
    let file = RuntimeFile::Shared;
    let folders = temporary_folders().chain(cache_folder());
    let found = match file.installed() {
        Some(path) if is_public(&path) => Ok(path),
        installed => file.unpack_in_first(folders).or_else(|error| installed.ok_or(error)),
    };
    found.context("cannot count calls (--no-calls does without)")
}

fn is_public(path: &Path) -> bool {
    let allows = |path: &Path, bit: u32| path.metadata().is_ok_and(|it| it.mode() & bit != 0);
    allows(path, 0o004) && path.ancestors().skip(1).all(|folder| allows(folder, 0o001))
}

/// `LD_PRELOAD` and an unquoted `$(arcprof runtime object)` would split any other path.
fn is_one_word(path: &Path) -> bool {
    let splits = |byte: &u8| byte.is_ascii_whitespace() || *byte == b':';
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(splits)
}

fn cache_folder() -> Option<PathBuf> {
    let chosen =
        std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("arcprof"))
}

fn temporary_folders() -> impl Iterator<Item = PathBuf> {
    let places = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
    places
        .into_iter()
        .chain(std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from))
        .filter(|place| place.is_dir())
        .map(|place| place.join(format!("arcprof-runtime-{}", geteuid())))
}

/// Makes the folder if need be. Code is loaded from it, so nobody else may be able to change it.
fn own_folder(path: &Path) -> Result<()> {
    match std::fs::DirBuilder::new().mode(0o755).create(path) {
        Ok(()) => std::fs::set_permissions(path, Permissions::from_mode(0o755))?,
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    let found = path.symlink_metadata()?;
    ensure!(
        found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0,
        "others can change it"
    );
    Ok(())
}

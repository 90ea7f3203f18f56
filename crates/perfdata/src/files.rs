//! Finds the programs and libraries of a recording, and only the very builds that ran.

use std::cell::{Cell, RefCell};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use arcprof_collect::{Finder, Found, ListPath};
use arcprof_linux::procfs::{FileIdentity, MappedFile};
use arcprof_profile::{Caveat, ModuleKind, Profile};
use arcprof_symbols::{Binary, DebugSearch, Loaded, Wanted};

use crate::header::Header;

const NOT_HERE: &str = "it is not on this machine; give it with -x or --debug-dir";
const OTHER_BUILD: &str =
    "the file here is another build (a mismatch); give the recorded one with -x or --debug-dir";
const UNCHECKED: &str = "no build id was recorded to check the file here by; give it with -x, or record with --buildid-mmap";

/// What the user says about where names come from.
pub struct Sources {
    /// Each with whether a recording has mapped it.
    given: Vec<(Arc<Binary>, Cell<bool>)>,
    pub(crate) search: DebugSearch,
    /// A copy of `/proc/kallsyms`.
    pub(crate) kernel_listing: Option<Arc<[u8]>>,
    force: bool,
    pub wanted: Wanted,
    /// Gets the symbols that named the last file.
    pub loaded: Loaded,
}

impl Sources {
    pub fn new(
        binaries: Vec<Arc<Binary>>,
        search: DebugSearch,
        kernel_listing: Option<Vec<u8>>,
        force: bool,
    ) -> Self {
        let given = binaries.into_iter().map(|binary| (binary, Cell::new(false))).collect();
        let (kernel_listing, loaded) = (kernel_listing.map(Arc::from), Loaded::default());
        Self { given, search, kernel_listing, force, wanted: Wanted::Lines, loaded }
    }

    /// Fails if a binary was given that belongs to none of the files read so far.
    pub fn check_all_used(&self) -> Result<()> {
        match self.given.iter().find(|(_, is_used)| !is_used.get()) {
            Some((unused, _)) if !self.force => bail!(
                "mismatch: {} has neither the build id nor the name of a file that perf recorded; \
                 give the recorded build, or go on with --force",
                unused.path().display()
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn given(&self, test: impl Fn(&Binary) -> bool) -> Option<Arc<Binary>> {
        let passing = self.given.iter().filter(|(binary, _)| test(binary));
        let passing: Vec<_> = passing.inspect(|(_, is_used)| is_used.set(true)).collect();
        passing
            .into_iter()
            .map(|(binary, _)| binary)
            .min_by_key(|binary| !binary.has_code())
            .cloned()
    }
}

/// Something wrong with a module, which matters only if the module turns out to have samples.
pub enum Doubt {
    /// The user gave another build.
    WrongBuild,
    /// The user gave it, and there is nothing to check it by.
    Unchecked,
    /// The program has changed on this machine.
    Rebuilt,
    /// It is known only by its place, and may have been overwritten since.
    Undated,
}

#[derive(Clone)]
pub struct Files {
    pub header: Rc<Header>,
    pub sources: Rc<Sources>,
    /// When perf last wrote to the recording, if that is known.
    recorded: Option<SystemTime>,
    /// It has this machine's name and kernel release.
    pub is_local: bool,
    doubts: Rc<RefCell<Vec<(PathBuf, Doubt)>>>,
}

impl Files {
    pub fn new(header: Rc<Header>, sources: Rc<Sources>, recorded: Option<SystemTime>) -> Self {
        let is_local = nix::sys::utsname::uname().is_ok_and(|here| {
            *here.nodename() == *header.host_name && *here.release() == *header.release
        });
        Self { header, sources, recorded, is_local, doubts: Rc::default() }
    }

    /// Fails or warns where a module with samples is not the one that was recorded.
    pub fn judge(&self, profile: &mut Profile) -> Result<()> {
        for (path, doubt) in self.doubts.take() {
            if !profile.modules.rows().iter().any(|module| module.path == path) {
                continue;
            }
            let path = path.display().to_string();
            ensure!(
                self.sources.force || matches!(doubt, Doubt::Unchecked | Doubt::Undated),
                "mismatch: {path} is not the build that perf recorded; \
                 give that one with -x, record again, or go on with --force"
            );
            match doubt {
                Doubt::WrongBuild => profile.run.warn(Caveat::WrongBuild { path }),
                Doubt::Unchecked => profile.run.warn(Caveat::UncheckedBuild { path }),
                Doubt::Undated => profile.run.warn(Caveat::UndatedPipe),
                Doubt::Rebuilt => {}
            }
        }
        Ok(())
    }

    pub fn doubt(&self, path: &Path, doubt: Doubt) {
        self.doubts.borrow_mut().push((path.into(), doubt));
    }

    fn is_recorded(&self, mapped: &MappedFile, binary: &Binary) -> bool {
        // A rebuilt file often gets its old inode back.
        let modified = binary.metadata().and_then(|file| file.modified().ok());
        let is_older = modified.is_some_and(|time| self.recorded.is_none_or(|it| time <= it));
        let may_be_local = self.is_local || self.header.host_name.is_empty();
        let is_in_place = match &mapped.identity {
            FileIdentity::BuildId(id) => return binary.has_build_id(id),
            FileIdentity::Inode { generation, .. } => {
                may_be_local
                    && is_older
                    && mapped.identity.matches(binary)
                    && has_generation(binary.path(), *generation)
            }
            FileIdentity::Unknown => self.is_local && is_older,
        };
        if is_in_place && self.recorded.is_none() {
            self.doubt(binary.path(), Doubt::Undated);
        }
        is_in_place
    }

    /// A copy of a build, from the user's folders, perf's cache or debuginfod.
    fn copy_of(&self, path: &Path, build_id: &[u8]) -> Option<Binary> {
        let copy = self.sources.search.module(path, build_id)?;
        let is_renamed = copy.path().file_name() != path.file_name();
        if is_renamed { Binary::open_as(copy.path(), path).ok() } else { Some(copy) }
    }

    fn find_vdso(&self, mapped: &MappedFile) -> Found {
        // A 32-bit process has another vDSO than ours.
        let own =
            Binary::own_vdso().filter(|_| mapped.addresses.start > u32::MAX.into()).map(Arc::new);
        let found = match &mapped.identity {
            FileIdentity::BuildId(id) => own
                .filter(|own| own.has_build_id(id))
                .or_else(|| self.copy_of(mapped.path, id).map(Arc::new)),
            _ => own.filter(|_| self.is_local),
        };
        found.map_or(Found::Missing("it may be that of another kernel".into()), Found::Binary)
    }
}

impl Finder for Files {
    fn find(&mut self, mapped: &MappedFile) -> Found {
        let path = mapped.plain_path();
        if path == Path::new("[vdso]") {
            return self.find_vdso(mapped);
        }
        let build_id = mapped.identity.build_id();
        let is_identified = mapped.identity != FileIdentity::Unknown;
        if let Some(given) =
            self.sources.given(|given| is_identified && self.is_recorded(mapped, given))
        {
            return Found::Binary(given);
        }
        let here = path.is_absolute().then(|| Binary::open(path).ok()).flatten().map(Arc::new);
        let is_here = here.as_ref().is_some_and(|here| self.is_recorded(mapped, here));
        if let Some(given) = self.sources.given(|given| {
            given.path().file_name() == path.file_name() && !self.header.has_build(given)
        }) {
            let is_same = here.as_ref().is_some_and(|here| here.bytes() == given.bytes());
            let is_in_place =
                self.is_local && given.path().canonicalize().is_ok_and(|it| it == path);
            if !(is_here && is_same) {
                let is_wrong = build_id.is_some() || is_in_place;
                self.doubt(
                    given.path(),
                    if is_wrong { Doubt::WrongBuild } else { Doubt::Unchecked },
                );
            }
            return Found::Binary(given);
        }
        let copy = || {
            let cause = if here.is_some() { "may be another build" } else { "cannot be read" };
            log::debug!("{} {cause}; looking for a copy by its build id", path.display());
            Some(Arc::new(self.copy_of(path, build_id?)?))
        };
        if let Some(found) = here.clone().filter(|_| is_here).or_else(copy) {
            return Found::Binary(found);
        }
        let reason = match here {
            None if path.to_string_lossy().starts_with("/memfd:") => return Found::Generated,
            None => NOT_HERE,
            Some(here) if self.is_local && here.describe().kind == ModuleKind::Executable => {
                self.doubt(path, Doubt::Rebuilt);
                OTHER_BUILD
            }
            Some(_) if build_id.is_some() => OTHER_BUILD,
            Some(_) => UNCHECKED,
        };
        Found::Missing(reason.into())
    }

    fn perf_map(&self, pid: u32) -> Option<ListPath> {
        self.code_list(Path::new(&format!("/tmp/perf-{pid}.map")))
    }

    fn jitdump(&self, mapped: &MappedFile) -> Option<ListPath> {
        self.code_list(mapped.plain_path())
    }
}

impl Files {
    /// A copy in a folder of debug files comes first.
    fn code_list(&self, written: &Path) -> Option<ListPath> {
        let (name, folders) = (written.file_name()?, self.sources.search.folders.iter());
        let copy = folders.map(|folder| folder.join(name)).find(|copy| copy.is_file());
        let path = copy.or_else(|| self.is_local.then(|| written.into()))?;
        Some(ListPath { path, not_before: std::time::UNIX_EPOCH, is_live: false })
    }
}

/// The generation tells the files that had one inode apart, where the file system keeps one.
fn has_generation(path: &Path, recorded: u64) -> bool {
    let Ok(file) = std::fs::File::open(path) else { return false };
    let mut generation = 0u64;
    // SAFETY: the call writes at most one `long`, to `generation`.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    status != 0 || recorded == 0 || generation == recorded
}

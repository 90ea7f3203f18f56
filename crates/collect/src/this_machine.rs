//! Finds the files of processes that run now.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use arcprof_linux::procfs::{self, MappedFile, Memory, Status};
use arcprof_profile::ModuleKind;
use arcprof_symbols::Binary;

use crate::code_lists::ListPath;
use crate::images::{Finder, Found};

pub struct ThisMachine;

impl Finder for ThisMachine {
    fn command_line(&self, pid: u32, name: &str) -> Option<String> {
        // In this order, since an exec changes the name before the arguments.
        let arguments = procfs::arguments(pid);
        let now = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
        let is_same = String::from_utf8_lossy(&now).strip_suffix('\n') == Some(name);
        (is_same && !arguments.is_empty()).then(|| arcprof_linux::launch::command_line(&arguments))
    }

    fn find(&mut self, mapped: &MappedFile) -> Found {
        if mapped.path == Path::new("[vdso]") {
            // A 32-bit process has another vDSO than ours.
            let vdso = (mapped.addresses.start > u32::MAX.into()).then(Binary::own_vdso).flatten();
            return vdso
                .map_or(Found::Missing("it is not the one that arcprof has".into()), |vdso| {
                    Found::Binary(vdso.into())
                });
        }
        let path = mapped.plain_path();
        let mut opened =
            mapped.sources().into_iter().filter_map(|source| Binary::open_as(&source, path).ok());
        let found = opened.find(|binary| mapped.identity.matches(binary));
        let found =
            found.and_then(|it| if may_be_plugin(&it) { it.into_copy().ok() } else { Some(it) });
        let is_same =
            |loaded: &Binary| mapped.identity.build_id().is_none_or(|id| loaded.has_build_id(id));
        match found.or_else(|| mapped.read_from_memory().filter(is_same)) {
            Some(binary) => Found::Binary(binary.into()),
            None if path.as_os_str().as_bytes().starts_with(b"/memfd:") => Found::Generated,
            None => Found::Missing(
                "it is unreadable, or was replaced or deleted before it could be read".into(),
            ),
        }
    }

    fn perf_map(&self, pid: u32) -> Option<ListPath> {
        let inner = Status::of(pid).and_then(|status| status.inner_pid()).unwrap_or(pid);
        let root = procfs::foreign_root(pid).unwrap_or_else(|| "/".into());
        let started = procfs::start_time(pid).or_else(|| procfs::start_time(std::process::id()));
        // Files are stamped by a coarser clock.
        let not_before =
            started.map_or(SystemTime::UNIX_EPOCH, |it| it - Duration::from_millis(50));
        Some(ListPath {
            path: root.join(format!("tmp/perf-{inner}.map")),
            not_before,
            is_live: true,
        })
    }

    fn jitdump(&self, mapped: &MappedFile) -> Option<ListPath> {
        let is_it = |file: std::fs::Metadata| mapped.identity.is_inode_of(&file) != Some(false);
        let path = mapped.sources().into_iter().find(|path| path.metadata().is_ok_and(is_it))?;
        Some(ListPath { path, not_before: SystemTime::UNIX_EPOCH, is_live: true })
    }

    fn memory(&self, pid: u32) -> Option<Memory> {
        Memory::for_reading(pid).ok()
    }

    fn has_running_kernel(&self) -> bool {
        true
    }
}

/// Whether a new build may be copied over the file while its process runs. The kernel forbids that
/// for an executable, and package managers replace files whole.
fn may_be_plugin(binary: &Binary) -> bool {
    /// Sampling waits for the copy.
    const LARGEST: usize = 32 << 20;
    !binary.is_packaged()
        && binary.bytes().len() <= LARGEST
        && binary.describe().kind == ModuleKind::Library
}

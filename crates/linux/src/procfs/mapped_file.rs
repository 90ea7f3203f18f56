//! The file behind a mapping.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arcprof_symbols::{Binary, FileOffset};

use super::root::{foreign_root, known_roots};

/// An executable mapping, as the kernel describes it.
pub struct MappedFile<'a> {
    pub pid: u32,
    pub addresses: Range<u64>,
    pub offset: FileOffset,
    /// Or a name such as `[vdso]` or `//anon`.
    pub path: &'a Path,
    pub identity: FileIdentity,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId(Vec<u8>),
    Inode { number: u64, generation: u64 },
    Unknown,
}

impl FileIdentity {
    pub fn build_id(&self) -> Option<&[u8]> {
        if let Self::BuildId(id) = self { Some(id) } else { None }
    }

    /// `None` if it tells no inode.
    pub fn is_inode_of(&self, file: &Metadata) -> Option<bool> {
        if let Self::Inode { number, .. } = self { Some(file.ino() == *number) } else { None }
    }

    pub fn matches(&self, binary: &Binary) -> bool {
        match self {
            Self::BuildId(build_id) => binary.has_build_id(build_id),
            Self::Inode { .. } => {
                binary.metadata().and_then(|it| self.is_inode_of(it)) == Some(true)
            }
            Self::Unknown => true,
        }
    }
}

impl MappedFile<'_> {
    /// Without the mark that the kernel adds to a deleted file.
    pub fn plain_path(&self) -> &Path {
        plain_path(self.path)
    }

    /// The ways to its file. The path may name another by now, or mean something else in the
    /// process's mount namespace.
    pub fn sources(&self) -> Vec<PathBuf> {
        let (path, Range { start, end }) = (self.plain_path(), &self.addresses);
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let below = |root: PathBuf| root.join(path.strip_prefix("/").unwrap_or(path));
        let mut sources = Vec::from_iter(foreign_root(self.pid).map(below));
        sources.push(path.to_owned());
        sources.extend(
            [format!("map_files/{start:x}-{end:x}"), "exe".into()].map(|it| process.join(it)),
        );
        if path != self.path {
            let descriptors = process.join("fd").read_dir().into_iter().flatten().flatten();
            let is_it = |link: &PathBuf| link.read_link().is_ok_and(|target| target == self.path);
            sources.extend(descriptors.map(|entry| entry.path()).filter(is_it));
        }
        // A process that has ended may have been in a container in which others were seen.
        if self.identity != FileIdentity::Unknown && !process.join("root").exists() {
            sources.extend(known_roots().into_iter().map(below));
        }
        sources
    }

    /// Whether it is the `jit-PID.dump` of a JIT compiler.
    pub fn is_jitdump(&self) -> bool {
        let name = self.plain_path().file_name().unwrap_or_default().as_bytes();
        name.starts_with(b"jit-") && name.ends_with(b".dump")
    }

    pub fn is_anonymous(&self) -> bool {
        let name = self.plain_path().as_os_str().as_bytes();
        let prefixes: [&[u8]; 7] =
            [b"//anon", b"[anon", b"[heap", b"[stack", b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        name.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

pub(super) fn plain_path(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}

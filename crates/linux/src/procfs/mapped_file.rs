//! The file behind a mapping.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arcprof_symbols::{Binary, FileOffset};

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

    pub fn matches(&self, binary: &Binary) -> bool {
        match self {
            Self::BuildId(build_id) => binary.has_build_id(build_id),
            Self::Inode { number, .. } => {
                binary.metadata().is_some_and(|file| file.ino() == *number)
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
    pub fn sources(&self) -> [PathBuf; 4] {
        let (path, Range { start, end }) = (self.plain_path(), &self.addresses);
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        [
            path.to_owned(),
            process.join("root").join(path.strip_prefix("/").unwrap_or(path)),
            process.join(format!("map_files/{start:x}-{end:x}")),
            process.join("exe"),
        ]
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

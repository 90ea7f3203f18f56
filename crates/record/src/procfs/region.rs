//! The code that a process has mapped.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arcprof_symbols::{Binary, FileOffset};

use super::read;
use crate::{FileIdentity, MappedFile};

/// An executable line of a `maps` file.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub addresses: Range<u64>,
    pub offset: FileOffset,
    /// 0 if no file is behind it.
    pub inode: u64,
    pub path: PathBuf,
}

impl Region {
    /// In order of address. Any thread of the process will do.
    pub fn all_of(tid: u32) -> Vec<Self> {
        read(tid, "maps").split(|&byte| byte == b'\n').filter_map(Self::parse).collect()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        text()?.contains('x').then_some(())?;
        let (offset, _device, inode) = (FileOffset(hex(text()?)?), text()?, text()?.parse().ok()?);
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Self { addresses: hex(start)?..hex(end)?, offset, inode, path })
    }

    pub fn in_process(&self, pid: u32) -> MappedFile<'_> {
        let identity = match self.inode {
            0 => FileIdentity::Unknown,
            number => FileIdentity::Inode { number, generation: 0 },
        };
        let (addresses, offset) = (self.addresses.clone(), self.offset);
        MappedFile { pid, addresses, offset, path: &self.path, identity }
    }

    /// Without the mark that the kernel adds to a deleted file.
    pub fn plain_path(&self) -> &Path {
        plain_path(&self.path)
    }

    /// The very file that is mapped, and the path that led to it.
    pub fn open(&self, tid: u32) -> Option<(PathBuf, File)> {
        let is_it =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.ino() == self.inode);
        let mut sources = self.in_process(tid).sources().into_iter().filter(is_it);
        sources.find_map(|path| File::open(&path).ok().map(|file| (path, file)))
    }

    /// What was added to the link-time addresses of `binary`, which is mapped here.
    pub fn bias(&self, binary: &Binary) -> Option<u64> {
        let Range { start, end } = self.addresses;
        Some(start.wrapping_sub(binary.address_of_mapping(self.offset, end - start)?.0))
    }
}

/// The file that is mapped at exactly these addresses, if one is.
pub fn mapped_path(tid: u32, Range { start, end }: &Range<u64>) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{tid}/map_files/{start:x}-{end:x}")).ok()
}

pub(crate) fn plain_path(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_mappings_are_read_and_paths_keep_their_spaces() {
        let region = |line: &str| Region::parse(line.as_bytes());
        let expected = Region {
            addresses: 0x1000..0x3000,
            offset: FileOffset(0x2000),
            inode: 42,
            path: "/a b/é.so (deleted)".into(),
        };
        assert_eq!(
            region("1000-3000 r-xp 00002000 fe:00 42     /a b/é.so (deleted)"),
            Some(expected)
        );
        assert_eq!(region("1000-3000 rw-p 00002000 fe:00 42     /x"), None);
        assert_eq!(region("1000-3000 rwxp 00000000 00:00 0 ").unwrap().path, PathBuf::new());
    }
}

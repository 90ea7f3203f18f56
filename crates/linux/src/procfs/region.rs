//! The code that a process has mapped.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arcprof_symbols::{Binary, FileOffset};
use nix::errno::Errno;

use super::mapped_file::{FileIdentity, MappedFile, plain_path};

/// A line of a `maps` file.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub addresses: Range<u64>,
    pub offset: FileOffset,
    /// 0 if no file is behind it.
    pub inode: u64,
    pub path: PathBuf,
    /// It is anonymous memory that holds this part of the file. Only `code_of` finds that out.
    pub is_copy: bool,
}

/// The kernel's `procmap_query`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    permissions: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    device: [u32; 2],
    name_size: u32,
    build_id_size: u32,
    name: u64,
    build_id: u64,
}

impl Region {
    /// The first that ends after `address`, without reading all. Fails before Linux 6.11.
    pub fn at_or_after(tid: u32, address: u64) -> io::Result<Option<Self>> {
        const EXECUTABLE: u64 = 0x04;
        const COVERING_OR_NEXT: u64 = 0x10;
        Self::query(tid, address, EXECUTABLE | COVERING_OR_NEXT)
    }

    /// The mapping at `address`, even if it is not code.
    pub fn at(tid: u32, address: u64) -> Option<Self> {
        let search = |_| Self::with_permission(tid, "").find(|it| it.addresses.contains(&address));
        Self::query(tid, address, 0).unwrap_or_else(search)
    }

    fn query(tid: u32, address: u64, flags: u64) -> io::Result<Option<Self>> {
        const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);
        let (maps, mut name) = (File::open(format!("/proc/{tid}/maps"))?, [0u8; 4096]);
        let mut query = Query {
            size: size_of::<Query>() as u64,
            flags,
            address,
            name_size: name.len() as u32,
            name: name.as_mut_ptr() as u64,
            ..Query::default()
        };
        // SAFETY: the kernel writes to the query and to the name, within the sizes that it is told.
        let result = unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) };
        if Errno::result(result) == Err(Errno::ENOENT) {
            return Ok(None);
        }
        Errno::result(result)?;
        let Query { start, end, offset, inode, name_size, .. } = query;
        let path = OsStr::from_bytes(&name[..name_size.saturating_sub(1) as usize]).into();
        Ok(Some(Self {
            addresses: start..end,
            offset: FileOffset(offset),
            inode,
            path,
            is_copy: false,
        }))
    }

    /// In order of address. Any thread of the process will do.
    pub fn all_of(tid: u32) -> Vec<Self> {
        Self::with_permission(tid, "x").collect()
    }

    /// Those whose permissions, such as `rw-p`, hold these letters.
    pub fn with_permission(tid: u32, letters: &str) -> impl Iterator<Item = Self> + use<> {
        let maps = std::fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
        let regions =
            maps.split(|&byte| byte == b'\n').filter_map(|line| Self::parse(line, letters));
        regions.collect::<Vec<_>>().into_iter()
    }

    pub fn vdso(tid: u32) -> Option<Range<u64>> {
        let vdso = Self::all_of(tid).into_iter().find(|it| it.path.as_os_str() == "[vdso]");
        vdso.map(|region| region.addresses)
    }

    fn parse(line: &[u8], letters: &str) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        text()?.contains(letters).then_some(())?;
        let (offset, _device, inode) = (FileOffset(hex(text()?)?), text()?, text()?.parse().ok()?);
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Self { addresses: hex(start)?..hex(end)?, offset, inode, path, is_copy: false })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_mappings_are_read_and_paths_keep_their_spaces() {
        let region = |line: &str| Region::parse(line.as_bytes(), "x");
        let expected = Region {
            addresses: 0x1000..0x3000,
            offset: FileOffset(0x2000),
            inode: 42,
            path: "/a b/é.so (deleted)".into(),
            is_copy: false,
        };
        assert_eq!(
            region("1000-3000 r-xp 00002000 fe:00 42     /a b/é.so (deleted)"),
            Some(expected)
        );
        assert_eq!(region("1000-3000 rw-p 00002000 fe:00 42     /x"), None);
        assert_eq!(region("1000-3000 rwxp 00000000 00:00 0 ").unwrap().path, PathBuf::new());
    }
}

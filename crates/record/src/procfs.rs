//! What /proc tells about processes that run now.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use arcprof_symbols::{Binary, FileOffset};
use rustc_hash::FxHashMap;

use crate::{Collector, FileIdentity, MappedFile, Task};

/// Empty if the process is gone or not ours to see.
fn read(id: u32, name: &str) -> Vec<u8> {
    std::fs::read(format!("/proc/{id}/{name}")).unwrap_or_default()
}

pub fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn arguments(pid: u32) -> Vec<OsString> {
    let line = read(pid, "cmdline");
    let words = line.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}

/// A zombie has ended, unless it is a main thread that others have outlived.
pub fn has_ended(pid: u32) -> bool {
    Status::of(pid).is_none_or(|status| status.is_dead() && status.number("Threads") <= Some(1))
}

/// A thread's `status` file.
pub struct Status(String);

impl Status {
    pub fn of(tid: u32) -> Option<Self> {
        Self::parse(&read(tid, "status"))
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty()).then(|| Self(String::from_utf8_lossy(bytes).into_owned()))
    }

    pub fn field(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
        value.unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        u64::from_str(self.field(name)).ok()
    }

    pub fn pid(&self) -> Option<u32> {
        self.field("Tgid").parse().ok()
    }

    pub fn is_dead(&self) -> bool {
        self.field("State").starts_with(['Z', 'X'])
    }
}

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
}

/// Tells the collector of a process's threads and mappings. Returns whether it could be read.
pub fn describe(pid: u32, build_ids: &mut BuildIds, collector: &mut Collector) -> bool {
    let Some(leader) = Status::of(pid) else { return false };
    let mut live = threads(pid).filter_map(|tid| Some((tid, Status::of(tid)?))).collect::<Vec<_>>();
    live.retain(|(_, status)| !status.is_dead());
    let Some(&(any, _)) = live.first() else { return false };

    let regions = Region::all_of(any);
    // A thread that is on its way out has no mappings either, but must not come back to life.
    if regions.is_empty() && leader.number("Kthread") != Some(1) && leader.number("PPid") != Some(2)
    {
        return false;
    }
    collector.named(Task { pid, tid: pid }, leader.field("Name"));
    if leader.is_dead() {
        collector.exited(Task { pid, tid: pid });
    }
    live.iter()
        .for_each(|(tid, status)| collector.named(Task { pid, tid: *tid }, status.field("Name")));
    regions.iter().for_each(|region| collector.mapped(&build_ids.identify(region, pid)));
    true
}

/// The build ids by which perf events name files, so that a file that both report is one image.
#[derive(Default)]
pub struct BuildIds(FxHashMap<(PathBuf, u64), Option<Vec<u8>>>);

impl BuildIds {
    fn identify<'a>(&mut self, region: &'a Region, pid: u32) -> MappedFile<'a> {
        let mapped = region.in_process(pid);
        let read = || {
            let binary =
                Binary::open(mapped.path).ok().filter(|binary| mapped.identity.matches(binary))?;
            Some(binary.build_id().to_vec()).filter(|id| !id.is_empty())
        };
        match self.0.entry((region.path.clone(), region.inode)).or_insert_with(read) {
            Some(id) => MappedFile { identity: FileIdentity::BuildId(id.clone()), ..mapped },
            None => mapped,
        }
    }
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

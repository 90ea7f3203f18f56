//! Finds source files, and tells whether they are still the ones that were compiled.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::SystemTime;

/// No source file that a person would read is larger.
const LARGEST_SOURCE: u64 = 256 << 20;

/// `OLD=NEW`: the source that was compiled under the folder `OLD` is now under `NEW`.
#[derive(Clone, Debug)]
pub struct PathMapping {
    old: PathBuf,
    new: PathBuf,
}

impl FromStr for PathMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (old, new) =
            text.split_once('=').ok_or("write it as OLD=NEW, such as /build/src=./src")?;
        Ok(Self { old: old.into(), new: new.into() })
    }
}

impl PathMapping {
    pub(crate) fn apply(&self, path: &Path) -> Option<PathBuf> {
        // The paths of lines have lost any leading `./`.
        let old = self.old.strip_prefix(".").unwrap_or(&self.old);
        let rest = path.strip_prefix(old).ok()?;
        Some(self.new.join(rest.strip_prefix("/").unwrap_or(rest)))
    }
}

pub struct SourceFile {
    bytes: Vec<u8>,
    /// Where each line starts.
    starts: Vec<usize>,
    /// `None` for a download, whose time tells nothing.
    pub(crate) modified: Option<SystemTime>,
}

impl SourceFile {
    pub(crate) fn read(path: &Path) -> Option<Self> {
        // Checked first, because a path in debug information may name a pipe or a device.
        let metadata =
            path.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST_SOURCE)?;
        let bytes = std::fs::read(path).ok()?;
        let first = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let starts =
            [first].into_iter().chain(memchr::memchr_iter(b'\n', &bytes).map(|end| end + 1));
        let starts = starts.filter(|&start| start < bytes.len()).collect();
        Some(Self { bytes, starts, modified: metadata.modified().ok() })
    }

    pub fn line_count(&self) -> u32 {
        self.starts.len() as u32
    }

    /// Counted from 1, and without its ending.
    pub fn line(&self, number: u32) -> Option<Cow<'_, str>> {
        let start = *self.starts.get((number as usize).checked_sub(1)?)?;
        let end = self.starts.get(number as usize).copied().unwrap_or(self.bytes.len());
        Some(String::from_utf8_lossy(self.bytes[start..end].trim_ascii_end()))
    }

    /// A checkout that only changed the line endings still passes.
    pub(crate) fn has_checksum(&self, checksum: [u8; 16]) -> bool {
        let rejoined = |ending: &[u8]| {
            let lines = self.bytes.split(|&byte| byte == b'\n');
            lines
                .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
                .collect::<Vec<_>>()
                .join(ending)
        };
        md5::compute(&self.bytes).0 == checksum
            || [&b"\n"[..], b"\r\n"]
                .iter()
                .any(|ending| md5::compute(rejoined(ending)).0 == checksum)
    }
}

//! Finds source files, and tells whether they are still the ones that were compiled.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use arcprof_profile::text::path_from_text;

/// No source file that a person would read is larger.
const LARGEST_SOURCE: u64 = 256 << 20;
const BLOCK: usize = 1024;

/// `OLD=NEW`: the source that was compiled under the folder `OLD` is now under `NEW`.
#[derive(Clone, Debug)]
pub struct PathMapping {
    old: PathBuf,
    new: PathBuf,
}

impl PathMapping {
    /// `OLD` may also be written as reports show it.
    pub fn parse(text: OsString) -> Result<Self, &'static str> {
        let bytes = text.as_bytes();
        let at =
            memchr::memchr(b'=', bytes).ok_or("write it as OLD=NEW, such as /build/src=./src")?;
        let [old, new] = [&bytes[..at], &bytes[at + 1..]].map(OsStr::from_bytes);
        Ok(Self { old: old.to_str().map_or(old.into(), path_from_text), new: new.into() })
    }

    pub(crate) fn apply(&self, path: &Path) -> Option<PathBuf> {
        // The paths of lines have lost any leading `./`.
        let old = self.old.strip_prefix(".").unwrap_or(&self.old);
        let rest = path.strip_prefix(old).ok()?;
        Some(self.new.join(rest.strip_prefix("/").unwrap_or(rest)))
    }
}

pub struct SourceFile {
    bytes: Vec<u8>,
    /// Past any byte order mark.
    first: usize,
    /// How many lines have ended by the end of each block. An amalgamation has hundreds of
    /// thousands, of which few are shown, and counting them is much quicker than listing them.
    ended: Vec<usize>,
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
        let ended = bytes.chunks(BLOCK).scan(0, |ended, block| {
            *ended += memchr::memchr_iter(b'\n', block).count();
            Some(*ended)
        });
        Some(Self { ended: ended.collect(), first, bytes, modified: metadata.modified().ok() })
    }

    pub fn line_count(&self) -> u32 {
        let is_last_open = self.bytes[self.first..].last().is_some_and(|&byte| byte != b'\n');
        self.ended.last().map_or(0, |&ended| ended as u32) + u32::from(is_last_open)
    }

    /// Counted from 1, and without its ending.
    pub fn line(&self, number: u32) -> Option<Cow<'_, str>> {
        let start = match number.checked_sub(1).filter(|_| number <= self.line_count())? as usize {
            0 => self.first,
            before => {
                let block = self.ended.partition_point(|&ended| ended < before);
                let passed = block.checked_sub(1).map_or(0, |earlier| self.ended[earlier]);
                let mut ends = memchr::memchr_iter(b'\n', &self.bytes[block * BLOCK..]);
                block * BLOCK + ends.nth(before - passed - 1)? + 1
            }
        };
        let rest = &self.bytes[start..];
        let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
        Some(String::from_utf8_lossy(line.trim_ascii_end()))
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

#[cfg(test)]
mod tests {
    use super::SourceFile;

    #[test]
    fn every_line_is_found_whatever_its_length_and_ending() {
        let long: String =
            (0..400).map(|n| format!("{n}{}\r\n", "x".repeat(n * n % 2500))).collect();
        for text in ["", "\n", "a", "\n\na\n\n", &long, long.trim_end()] {
            for mark in ["", "\u{feff}"] {
                let file = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&file, [mark, text].concat()).unwrap();
                let source = SourceFile::read(file.path()).unwrap();
                let found: Vec<_> =
                    (1..=source.line_count()).map(|n| source.line(n).unwrap()).collect();
                assert_eq!(found, text.lines().collect::<Vec<_>>());
                assert_eq!([0, source.line_count() + 1].map(|n| source.line(n)), [None, None]);
            }
        }
    }
}

//! A traced process's memory, and the map of it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Tracee;

/// Writes reach even pages that the process itself cannot write.
pub struct Memory(File);

impl Memory {
    pub fn open(tracee: Tracee) -> Result<Self> {
        let path = format!("/proc/{}/mem", tracee.0);
        let file = File::options().read(true).write(true).open(&path);
        Ok(Self(file.with_context(|| {
            format!("cannot open {path}; a program that is unreadable or not dumpable needs root")
        })?))
    }

    /// Reads as much as is mapped.
    pub fn read<'a>(&self, address: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = self.0.read_at(buffer, address).unwrap_or(0);
        &buffer[..length]
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    #[cfg(target_arch = "x86_64")]
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.0.write_all_at(bytes, address).context("cannot write to the program's memory")
    }
}

pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_code: bool,
    pub offset: u64,
    /// 0 when no file is behind it.
    pub inode: u64,
    pub path: PathBuf,
}

pub fn mappings(tracee: Tracee) -> io::Result<Vec<Mapping>> {
    let maps = std::fs::read(format!("/proc/{}/maps", tracee.0))?;
    Ok(maps.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect())
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let (permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        is_code: permissions.contains('x'),
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
    })
}

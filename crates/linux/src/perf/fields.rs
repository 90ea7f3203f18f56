//! Reads numbers and strings in the byte order of the machine that wrote them.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Task;

#[derive(Clone, Copy, Default)]
pub struct Fields<'a> {
    pub rest: &'a [u8],
    pub is_big_endian: bool,
}

impl<'a> Fields<'a> {
    /// Bytes that this machine wrote.
    pub fn native(rest: &'a [u8]) -> Self {
        Self { rest, is_big_endian: cfg!(target_endian = "big") }
    }

    /// Splits off the next `length` bytes.
    pub fn take(&mut self, length: u64) -> Option<Self> {
        Some(Self { rest: self.rest.split_off(..usize::try_from(length).ok()?)?, ..*self })
    }

    pub fn after(mut self, length: u64) -> Option<Self> {
        self.take(length).map(|_| self)
    }

    pub fn take_words(&mut self, count: u64) -> Option<Self> {
        self.take(count.checked_mul(8)?)
    }

    fn little_endian<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut bytes = *self.rest.split_off(..N)?.first_chunk()?;
        if self.is_big_endian {
            bytes.reverse();
        }
        Some(bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.little_endian().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.little_endian().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.little_endian().map(u64::from_le_bytes)
    }

    pub fn words(mut self) -> impl Iterator<Item = u64> + Clone + use<'a> {
        std::iter::from_fn(move || self.u64())
    }

    pub fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    /// Up to the first NUL.
    pub fn path(self) -> &'a Path {
        Path::new(OsStr::from_bytes(self.rest.split(|&byte| byte == 0).next().unwrap_or_default()))
    }

    pub fn text(self) -> Cow<'a, str> {
        self.path().to_string_lossy()
    }

    /// A string that follows its padded length.
    pub fn counted_text(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(self.take(length.into())?.text().into())
    }
}

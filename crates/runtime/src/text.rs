//! Paths and messages, built without an allocator.

use core::ffi::CStr;

use arcprof_abi::text;

use crate::sys::{self, Errno, File, Result};

const CAPACITY: usize = 4096;

/// Too large for a signal stack, so each one lives in the shared state.
pub struct Text {
    length: usize,
    bytes: [u8; CAPACITY],
}

impl Text {
    pub const EMPTY: Self = Self { length: 0, bytes: [0; CAPACITY] };

    #[inline(never)]
    pub fn set(&mut self, bytes: &[u8]) -> &mut Self {
        self.length = 0;
        self.push(bytes)
    }

    pub fn set_to_working_folder(&mut self) -> &mut Self {
        // SAFETY: it writes at most `CAPACITY` bytes.
        let with_nul =
            unsafe { sys::call(sys::GETCWD, [sys::at(self.bytes.as_mut_ptr()), CAPACITY]) };
        self.length = with_nul.unwrap_or(0).saturating_sub(1);
        if self.bytes().starts_with(b"/") { self.push(b"") } else { self.set(b".") }
    }

    /// What does not fit is dropped, and `as_path` then fails.
    #[inline(never)]
    pub fn push(&mut self, bytes: &[u8]) -> &mut Self {
        for &byte in bytes {
            if let Some(slot) = self.bytes.get_mut(self.length) {
                *slot = byte;
                self.length += 1;
            }
        }
        if let Some(end) = self.bytes.get_mut(self.length) {
            *end = 0;
        }
        self
    }

    pub fn push_number(&mut self, number: u64) -> &mut Self {
        text::write_number(number, &mut |digit| _ = self.push(digit));
        self
    }

    /// `.2` for the second of several files that would have one name, and nothing for the first.
    pub fn push_ordinal(&mut self, ordinal: u32) -> &mut Self {
        if ordinal > 1 { self.push(b".").push_number(ordinal.into()) } else { self }
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    /// Becomes the first line of `file` that passes `test`. Returns whether there is one.
    pub fn set_to_line(&mut self, file: &File, test: &mut dyn FnMut(&[u8]) -> bool) -> bool {
        let length = file.find_line(&mut self.bytes, test).map(<[u8]>::len);
        self.length = length.unwrap_or(0);
        self.push(b"");
        length.is_some()
    }

    pub fn as_path(&self) -> Result<&CStr> {
        let with_nul = self.bytes.get(..=self.length).ok_or(Errno::NAME_TOO_LONG)?;
        // SAFETY: `push` has ended it with a NUL, and no path or name that it is given holds another.
        Ok(unsafe { CStr::from_bytes_with_nul_unchecked(with_nul) })
    }
}

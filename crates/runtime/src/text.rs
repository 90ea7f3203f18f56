//! Paths and messages, built without an allocator.

use crate::sys::{self, Errno, Result};

const CAPACITY: usize = 4096;

/// Too large for a signal stack, so each one lives in the shared state.
pub struct Text {
    length: usize,
    bytes: [u8; CAPACITY],
}

impl Text {
    pub fn set(&mut self, bytes: &[u8]) -> &mut Self {
        self.length = 0;
        self.push(bytes)
    }

    pub fn set_to_working_folder(&mut self) -> &mut Self {
        // SAFETY: it writes at most `CAPACITY` bytes.
        let with_nul =
            unsafe { sys::call(sys::GETCWD, [sys::at(self.bytes.as_mut_ptr()), CAPACITY]) };
        self.length = with_nul.unwrap_or(0).saturating_sub(1);
        if self.bytes().starts_with(b"/") { self } else { self.set(b".") }
    }

    /// What does not fit is dropped, and `as_path` then fails.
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
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    /// `.2` for the second of several files that would have one name, and nothing for the first.
    pub fn push_ordinal(&mut self, ordinal: u32) -> &mut Self {
        if ordinal > 1 { self.push(b".").push_number(ordinal.into()) } else { self }
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    /// The text as a system call's argument, ended by a NUL.
    pub fn as_path(&self) -> Result<usize> {
        if self.length < CAPACITY {
            Ok(sys::at(self.bytes.as_ptr()))
        } else {
            Err(Errno::NAME_TOO_LONG)
        }
    }
}

/// Reads the digits at the start of `text`.
pub fn number(text: &[u8], radix: u32) -> usize {
    let digits =
        text.iter().map_while(|&byte| char::from(byte).to_digit(16).filter(|&digit| digit < radix));
    digits
        .fold(0, |sum: usize, digit| sum.wrapping_mul(radix as usize).wrapping_add(digit as usize))
}

/// FNV-1a.
pub const fn hash(mut bytes: &[u8]) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    hash
}

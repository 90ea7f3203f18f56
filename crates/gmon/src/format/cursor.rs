//! Reads fields in order, and knows where a file went wrong.

use std::fmt::{self, Display};

use super::records::Shape;

/// Why bytes are not a whole gmon file.
#[derive(Debug)]
pub struct Damage {
    pub offset: usize,
    cause: String,
    remedy: &'static str,
}

impl Damage {
    pub(super) fn new(offset: usize, cause: impl Into<String>) -> Self {
        Self { offset, cause: cause.into(), remedy: "copy it again, or profile the program again" }
    }

    pub(super) fn foreign(length: usize) -> Self {
        let cause = format!("its first {length} bytes hold no gmon header of any dialect");
        Self { offset: 0, cause, remedy: "name a file that a program built with -pg wrote" }
    }
}

impl Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "at offset {}, {}; {}", self.offset, self.cause, self.remedy)
    }
}

impl std::error::Error for Damage {}

#[derive(Clone)]
pub(super) struct Cursor<'a> {
    /// The file up to the end of the part that is being read.
    bytes: &'a [u8],
    pub offset: usize,
    pub shape: Shape,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], shape: Shape) -> Self {
        Self { bytes, offset: 0, shape }
    }

    pub fn remaining(&self) -> usize {
        self.bytes.len() - self.offset
    }

    /// Checks a length against the file before anything is allocated for it.
    #[inline]
    pub fn take(&mut self, length: u64, what: &str) -> Result<&'a [u8], Damage> {
        if length > self.remaining() as u64 {
            return Err(self.cut_short(length, what));
        }
        let start = self.offset;
        self.offset += length as usize;
        Ok(&self.bytes[start..self.offset])
    }

    #[cold]
    fn cut_short(&self, length: u64, what: &str) -> Damage {
        let cause = format!(
            "{what} should take {length} bytes, but only {} remain: the file is cut short or a \
             length in it is wrong",
            self.remaining()
        );
        Damage::new(self.offset, cause)
    }

    /// A cursor over the next `length` bytes, which this one skips.
    pub fn part(&mut self, length: u64, what: &str) -> Result<Self, Damage> {
        let offset = self.offset;
        self.take(length, what)?;
        Ok(Self { bytes: &self.bytes[..self.offset], offset, shape: self.shape })
    }

    #[inline]
    pub fn u32(&mut self, what: &str) -> Result<u32, Damage> {
        Ok(self.shape.number(self.take(4, what)?) as u32)
    }

    #[inline]
    pub fn address(&mut self, what: &str) -> Result<u64, Damage> {
        let bytes = self.take(self.shape.address_size() as u64, what)?;
        Ok(self.shape.number(bytes))
    }
}

impl Shape {
    /// The unsigned number in at most 8 bytes.
    #[inline]
    pub(super) fn number(self, bytes: &[u8]) -> u64 {
        let little = match *bytes {
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)),
        };
        if self.is_big_endian { little.swap_bytes() >> (64 - 8 * bytes.len()) } else { little }
    }
}

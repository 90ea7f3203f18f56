//! Reading and writing bytes without an allocator, and without code that can panic.

use core::ffi::{CStr, c_char};

/// Reads the digits at the start of `text`.
pub fn number(text: &[u8], radix: u32) -> usize {
    let digits =
        text.iter().map_while(|&byte| char::from(byte).to_digit(16).filter(|&digit| digit < radix));
    digits
        .fold(0, |sum: usize, digit| sum.wrapping_mul(radix as usize).wrapping_add(digit as usize))
}

/// Gives `put` the decimal digits of `number`.
pub fn write_number(number: u64, put: &mut dyn FnMut(&[u8])) {
    if number >= 10 {
        write_number(number / 10, put);
    }
    put(&[b'0' + (number % 10) as u8]);
}

/// FNV-1a.
pub const fn hash(mut bytes: &[u8]) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
    }
    hash
}

/// Copies what fits.
pub fn copy(from: &[u8], to: &mut [u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| matches!(byte, b' ' | b'\t')).filter(|word| !word.is_empty())
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A list of C strings that ends in null, as `argv` and `environ` are.
#[derive(Clone, Copy)]
pub struct Strings(*const *const c_char);

impl Strings {
    pub const EMPTY: Self = Self(core::ptr::null());

    /// # Safety
    /// `first` must be null or such a list, and stay so while the result and its strings are used.
    pub unsafe fn new(first: *const *const c_char) -> Self {
        Self(first)
    }

    pub fn iter<'a>(self) -> impl Iterator<Item = &'a CStr> {
        (0..).map_while(move |index| {
            // SAFETY: no entry before this one was null, and the rest is the promise made to `new`.
            unsafe {
                let entry = *self.0.wrapping_add(index).as_ref()?;
                (!entry.is_null()).then(|| CStr::from_ptr(entry))
            }
        })
    }

    /// Each value of a variable, which may be set more than once.
    pub fn values<'a>(self, name_and_sign: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter_map(move |entry| entry.to_bytes().strip_prefix(name_and_sign))
    }
}

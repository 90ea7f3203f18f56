//! Numbers and untrusted names as text for a terminal.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::Unit;

pub const BUILD_WITH_LINES: &str =
    "build with -g (RelWithDebInfo in CMake, `debug = true` in Cargo)";

/// Escapes the characters with which a name could move the cursor, recolour or reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_control) {
        return text.into();
    }
    let escape =
        |c: char| if is_control(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// A path is any bytes. Those that are not UTF-8 become `\xe9` and the like, as does a backslash
/// that would read as such an escape, so that [`path_from_text`] gives back the same path.
pub fn path_as_text(path: &Path) -> String {
    if let Some(text) = path.to_str().filter(|text| !text.contains('\\')) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            match escaped_byte(&chunk.valid().as_bytes()[at..]) {
                Some(_) => text += "\\x5c",
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub fn path_from_text(text: &str) -> PathBuf {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = escaped_byte(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    OsString::from_vec(bytes).into()
}

/// The byte that an escape of [`path_as_text`] at the start of `text` stands for.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    let digits = str::from_utf8(text.strip_prefix(b"\\x")?.get(..2)?).ok()?;
    u8::from_str_radix(digits, 16).ok().filter(|&byte| !byte.is_ascii() || byte == b'\\')
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `1,234,567`
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let mut text = String::with_capacity(digits.len() * 4 / 3);
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 sample`, `1,200 samples`
pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// A short list: `a, b, c and 5 more`.
pub fn some_of(items: Vec<String>) -> String {
    const SHOWN: usize = 4;
    let most = if items.len() > SHOWN { SHOWN - 1 } else { SHOWN };
    first_of(items, most)
}

pub(crate) fn first_of(items: Vec<String>, most: usize) -> String {
    match items.len().saturating_sub(most) {
        0 => items.join(", "),
        more => format!("{} and {more} more", items[..most].join(", ")),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// A time to three digits, or a count.
pub fn quantity(unit: Unit, value: f64) -> String {
    if !unit.is_time() {
        return if value < 100.0 && value.fract() != 0.0 {
            format!("{value:.2}")
        } else {
            count(value.round() as u64)
        };
    }
    if value == 0.0 {
        return "0".into();
    }
    let scales = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, symbol) =
        scales.into_iter().find(|(scale, _)| value >= scale * 0.9995).unwrap_or((1.0, "ns"));
    let scaled = value / scale;
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    format!("{scaled:.decimals$} {symbol}")
}

pub fn duration(nanoseconds: u64) -> String {
    quantity(Unit::CpuNanoseconds, nanoseconds as f64)
}

/// The nanoseconds of a time such as `250us` or `1.5 s`.
pub fn parse_duration(text: &str) -> Result<u64, &'static str> {
    let scales = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];
    let time = scales.into_iter().find_map(|(unit, scale)| {
        Some(text.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale)
    });
    let time = time.filter(|time| time.is_finite() && *time >= 0.0);
    time.map(|time| time.round() as u64)
        .ok_or("give a time with its unit, such as 250us, 1ms or 2s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers() {
        assert_eq!([0, 999, 1000, 12_000_000].map(count), ["0", "999", "1,000", "12,000,000"]);
        let times = [0, 7, 12_340, 999_900_000, 123_456_000_000].map(duration);
        assert_eq!(times, ["0", "7.00 ns", "12.3 µs", "1.00 s", "123 s"]);
    }

    #[test]
    fn any_path_comes_back_from_its_text() {
        let cases: [(&[u8], &str); 5] = [
            ("/café".as_bytes(), "/café"),
            (b"/caf\xe9/\xff\xc3", r"/caf\xe9/\xff\xc3"),
            (br"/a\b\x2d\x", r"/a\b\x2d\x"),
            (br"/\xe9\x5c", r"/\x5cxe9\x5cx5c"),
            (b"\\\xe9", r"\\xe9"),
        ];
        for (bytes, text) in cases {
            let path = PathBuf::from(OsString::from_vec(bytes.into()));
            assert_eq!((&*path_as_text(&path), path_from_text(text)), (text, path));
        }
    }

    #[test]
    fn control_characters_stay_text() {
        assert_eq!(printable("a\x1b[2J\né\u{9b}\u{202e}"), "a\\u{1b}[2J\\né\\u{9b}\\u{202e}");
    }
}

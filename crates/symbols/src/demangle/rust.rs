//! Rust's symbols, of both schemes.

use std::fmt::Write;

use super::text::{BoundedText, marked_as_cut};

pub fn demangle(symbol: &str) -> Option<String> {
    (symbol.starts_with("_R") || is_legacy(symbol)).then_some(())?;
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    Some(bounded(format_args!("{name:#}"), symbol))
}

/// `f::<u8>`, for a generic function of the legacy scheme. Its symbol tells instances apart only
/// by a hash, while the debug information calls this one `f<u8>`.
pub fn with_instance(name: &str, symbol: &str, source_name: &str) -> Option<String> {
    // The symbols of `drop_in_place` name their instances.
    (is_legacy(symbol) && name != symbol && !name.ends_with(['>', ']'])).then_some(())?;
    let arguments = &source_name[source_name.find('<')?..];
    Some(bounded(format_args!("{name}::{arguments}"), symbol))
}

/// Such a symbol is that of a C++ variable whose own name is a hash: `_ZN…17h0123456789abcdefE`.
pub fn is_legacy(symbol: &str) -> bool {
    let is_hash = |rest: &[u8]| {
        rest.split_at_checked(16).is_some_and(|(digits, end)| {
            digits.iter().all(u8::is_ascii_hexdigit) && matches!(end, [b'E'] | [b'E', b'.', ..])
        })
    };
    let mut ends = symbol.rmatch_indices("17h").map(|(at, _)| &symbol.as_bytes()[at + 3..]);
    symbol.starts_with("_ZN") && ends.any(is_hash)
}

fn bounded(name: std::fmt::Arguments, symbol: &str) -> String {
    let mut text = BoundedText::default();
    match text.write_fmt(name) {
        Ok(()) => text.0,
        Err(_) => marked_as_cut(&(text.0 + "…"), symbol),
    }
}

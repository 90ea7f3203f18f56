//! The lines of a perf map.

use std::ops::Range;

/// Reads lines of `START SIZE NAME`, with both numbers in hexadecimal. Other lines are passed over.
pub(super) fn parse(text: &str) -> impl Iterator<Item = (Range<u64>, &str)> {
    text.split(['\n', '\r']).filter_map(|line| {
        let (start, rest) = hexadecimal(line)?;
        let (size, name) = hexadecimal(rest)?;
        Some((start..start.checked_add(size)?, name.trim())).filter(|(_, name)| !name.is_empty())
    })
}

fn hexadecimal(text: &str) -> Option<(u64, &str)> {
    let (number, rest) = text.trim_start().split_once([' ', '\t'])?;
    Some((u64::from_str_radix(number.trim_start_matches("0x"), 16).ok()?, rest))
}

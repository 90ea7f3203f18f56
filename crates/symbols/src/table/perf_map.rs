//! The names that a JIT compiler gives its code in `/tmp/perf-PID.map`.

use std::collections::BTreeMap;

use arcprof_profile::ModuleAddress;

use super::Symbol;

/// Reads lines of `START SIZE NAME`, with both numbers in hexadecimal. Compilers reuse memory, so
/// a later line replaces the earlier ones that it overlaps. Other lines are passed over.
pub fn parse(text: &str) -> Vec<Symbol> {
    let mut live: BTreeMap<ModuleAddress, Symbol> = BTreeMap::new();
    for symbol in text.lines().filter_map(parse_line) {
        while let Some((&start, _)) =
            live.range(..symbol.end()).next_back().filter(|(_, old)| old.end() > symbol.start)
        {
            live.remove(&start);
        }
        live.insert(symbol.start, symbol);
    }
    live.into_values().collect()
}

fn parse_line(line: &str) -> Option<Symbol> {
    let (start, rest) = hexadecimal(line)?;
    let (size, name) = hexadecimal(rest)?;
    let limit = ModuleAddress(start.checked_add(size)?);
    let name = name.trim().to_owned();
    (size > 0 && !name.is_empty()).then(|| Symbol {
        name,
        start: ModuleAddress(start),
        size,
        limit,
        ..Symbol::default()
    })
}

fn hexadecimal(text: &str) -> Option<(u64, &str)> {
    let (number, rest) = text.trim_start().split_once([' ', '\t'])?;
    Some((u64::from_str_radix(number.trim_start_matches("0x"), 16).ok()?, rest))
}

#[cfg(test)]
mod tests {
    fn parse(text: &str) -> Vec<(u64, u64, String)> {
        let symbols = super::parse(text).into_iter();
        symbols.map(|symbol| (symbol.start.0, symbol.size, symbol.name)).collect()
    }

    #[test]
    fn names_keep_their_spaces_and_other_lines_are_passed_over() {
        assert_eq!(
            parse("0x10 0x8 JS:*run app.js:3\r\n\nnot a line\n30 0 empty\n20  a\tlast\n40 4"),
            [(0x10, 8, "JS:*run app.js:3".into()), (0x20, 10, "last".into())]
        );
    }

    #[test]
    fn later_code_replaces_what_it_overlaps() {
        assert_eq!(
            parse("0 10 kept\n10 10 old\n20 10 older\n18 10 new\n"),
            [(0, 0x10, "kept".into()), (0x18, 0x10, "new".into())]
        );
    }
}

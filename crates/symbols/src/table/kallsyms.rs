//! The running kernel's symbols.

use arcprof_profile::ModuleAddress;

use super::{Binding, Symbol};

/// No kernel function is this long, so an address further from every symbol has no name.
const LONGEST_FUNCTION: u64 = 1 << 18;

/// Reads the text of `/proc/kallsyms`, in which hidden addresses are zero and give no symbols.
pub fn parse(listing: &str) -> Vec<Symbol> {
    listing.lines().filter_map(parse_line).collect()
}

fn parse_line(line: &str) -> Option<Symbol> {
    let mut fields = line.split_ascii_whitespace();
    let (address, letter, name) = (fields.next()?, fields.next()?, fields.next()?);
    let binding = match letter {
        "T" => Binding::Global,
        "W" | "w" => Binding::Weak,
        "t" => Binding::Local,
        _ => return None,
    };
    // Half of all symbols name the padding before a function, which never runs.
    (!name.starts_with("__pfx_")).then_some(())?;
    let start = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
    let limit = ModuleAddress(start.saturating_add(LONGEST_FUNCTION));
    Some(Symbol {
        name: name.to_owned(),
        start: ModuleAddress(start),
        limit,
        binding,
        ..Symbol::default()
    })
}

//! The kernel's symbols, and its identity.

use std::collections::BTreeSet;

use arcprof_profile::ModuleAddress;
use object::read::elf::NoteIterator;
use object::{Endianness, elf};

use super::{Binding, Symbol};

/// No kernel function is this long, so an address further from every symbol has no name.
const LONGEST_FUNCTION: u64 = 1 << 18;
const PAGE: u64 = 4096;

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

pub fn running_build_id() -> Option<Vec<u8>> {
    let (bytes, order) = (std::fs::read("/sys/kernel/notes").ok()?, Endianness::default());
    let notes = NoteIterator::<elf::FileHeader64<_>>::new(order, 4, &bytes).ok()?;
    let mut own = notes.map_while(Result::ok).filter(|note| note.name() == elf::ELF_NOTE_GNU);
    own.find(|note| note.n_type(order) == elf::NT_GNU_BUILD_ID).map(|note| note.desc().into())
}

/// The text of a kallsyms file.
#[derive(Default)]
pub struct Kallsyms {
    text: String,
    /// What to add to its addresses, since each boot puts the kernel somewhere else.
    pub shift: u64,
}

impl Kallsyms {
    /// For the boot in which the symbol `anchor` was at `address`. 0 means that the kernel hid it.
    pub fn anchored(text: String, anchor: &str, address: u64) -> Option<Self> {
        let line =
            text.lines().find(|line| line.split_ascii_whitespace().nth(2) == Some(anchor))?;
        let listed = u64::from_str_radix(line.split_ascii_whitespace().next()?, 16).ok()?;
        (address != 0 && listed != 0).then(|| Self { shift: address.wrapping_sub(listed), text })
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim_ascii)
    }

    /// Only the symbols that name `addresses`: a table of them all would be half a report's work.
    pub fn of_core(&self, addresses: &[ModuleAddress]) -> Vec<Symbol> {
        let core = self.lines().filter(|line| !line.ends_with(']'));
        let with_start = |line| {
            let start = u64::from_str_radix(str::split_ascii_whitespace(line).next()?, 16).ok()?;
            Some((start.wrapping_add(self.shift), line))
        };
        let mut lines: Vec<(u64, &str)> = core.filter_map(with_start).collect();
        lines.sort_by_key(|line| line.0);

        let around = |address| {
            let (before, after) = lines.split_at(lines.partition_point(|line| line.0 <= address));
            let is_code = |line: &&(u64, &str)| !parse(line.1).is_empty();
            // The next symbol gives this one its size.
            before
                .iter()
                .rfind(is_code)
                .into_iter()
                .chain(after.iter().find(is_code))
                .map(|line| line.0)
        };
        let symbols_at = |starts: &BTreeSet<u64>| -> Vec<Symbol> {
            let aliases = starts.iter().flat_map(|&start| {
                let first = lines.partition_point(|line| line.0 < start);
                lines[first..].iter().take_while(move |line| line.0 == start)
            });
            aliases.flat_map(|line| parse(line.1)).map(|symbol| self.shifted(symbol)).collect()
        };
        let mut starts: BTreeSet<u64> =
            addresses.iter().flat_map(|address| around(address.0)).collect();
        // A `.cold` part counts as its function.
        let symbols = symbols_at(&starts);
        let parents: BTreeSet<_> =
            symbols.iter().filter_map(|it| Some(it.name.rsplit_once(".cold")?.0)).collect();
        if parents.is_empty() {
            return symbols;
        }
        let is_parent = |line: &&(u64, &str)| {
            line.1.split_ascii_whitespace().next_back().is_some_and(|name| parents.contains(name))
        };
        starts.extend(lines.iter().filter(is_parent).flat_map(|line| around(line.0)));
        symbols_at(&starts)
    }

    /// Empty unless the module is where it was, in the same boot.
    pub fn of_module(&self, name: &str, start: u64) -> Vec<Symbol> {
        let lines = self.lines().filter(|line| line.ends_with(name));
        let symbols: Vec<_> = lines.flat_map(parse).collect();
        let is_in_place = symbols.iter().any(|symbol| symbol.start.0.wrapping_sub(start) < PAGE);
        if self.shift == 0 && is_in_place { symbols } else { Vec::new() }
    }

    fn shifted(&self, symbol: Symbol) -> Symbol {
        let [start, limit] =
            [symbol.start, symbol.limit].map(|it| ModuleAddress(it.0.wrapping_add(self.shift)));
        Symbol { start, limit, ..symbol }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::SymbolTable;

    #[test]
    fn an_excerpt_names_an_address_as_the_whole_list_does() {
        let text = "10 T _text\n10 t alias\n18 t __pfx_f\n20 T f\n28 D data\n30 t g\n38 t h\n40 t f.cold\n48 T last\n";
        let whole = SymbolTable::new(parse(text));
        let listing = Kallsyms { text: text.into(), shift: 0 };
        for address in (0..0x50).map(ModuleAddress) {
            let excerpt = SymbolTable::new(listing.of_core(&[address]));
            assert_eq!(excerpt.find(address), whole.find(address), "{address:?}");
        }
    }
}

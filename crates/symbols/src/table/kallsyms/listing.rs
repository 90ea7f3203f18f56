//! The text of a kallsyms file, and the symbols that it gives to addresses.

use std::collections::BTreeSet;

use arcprof_profile::ModuleAddress;
use memchr::{memchr, memmem, memrchr};

use crate::cache::Bytes;
use crate::table::{Binding, Symbol};

/// No kernel function is this long, so an address further from every symbol has no name.
const LONGEST_FUNCTION: u64 = 1 << 18;

/// Reads the text of `/proc/kallsyms`, in which hidden addresses are zero and give no symbols.
pub fn parse(listing: &str) -> Vec<Symbol> {
    lines(listing.as_bytes()).filter_map(Line::of_code).map(|line| line.symbol()).collect()
}

pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.map(move |end| text[std::mem::replace(&mut start, end + 1)..end].trim_ascii())
}

/// The line that holds the byte at `at`, by its bounds.
fn line_around(text: &[u8], at: usize) -> std::ops::Range<usize> {
    let start = memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
    start..memchr(b'\n', &text[at..]).map_or(text.len(), |end| at + end)
}

/// The first word, and what follows the spaces after it.
fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let end = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    (&text[..end], text[end..].trim_ascii_start())
}

pub(super) struct Line<'a> {
    start: u64,
    letter: &'a [u8],
    /// The name, and after it any module in brackets.
    rest: &'a [u8],
}

impl<'a> Line<'a> {
    /// `None` also if its address is hidden.
    pub(super) fn read(line: &'a [u8]) -> Option<Self> {
        let (digits, rest) = first_word(line.trim_ascii());
        let (letter, rest) = first_word(rest);
        let add = |sum: u64, &digit| Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?));
        let start = digits.iter().try_fold(0, add)?;
        (start != 0 && digits.len() <= 16 && !rest.is_empty()).then_some(Self {
            start,
            letter,
            rest,
        })
    }

    fn of_code(line: &'a [u8]) -> Option<Self> {
        // Half of all symbols name the padding before a function, which never runs.
        Self::read(line).filter(|line| {
            // `$x` and the like mark what kind of bytes follow.
            let is_mark = [&b"__pfx_"[..], b"$", b".L"].iter().any(|it| line.rest.starts_with(it));
            matches!(line.letter, b"T" | b"t" | b"W" | b"w") && !is_mark
        })
    }

    fn name(&self) -> &'a [u8] {
        first_word(self.rest).0
    }

    /// With its brackets. Empty for the kernel itself.
    fn module(&self) -> &'a [u8] {
        first_word(self.rest).1
    }

    fn symbol(&self) -> Symbol {
        Symbol {
            name: String::from_utf8_lossy(self.name()).into_owned(),
            start: ModuleAddress(self.start),
            limit: ModuleAddress(self.start.saturating_add(LONGEST_FUNCTION)),
            binding: match self.letter {
                b"T" => Binding::Global,
                b"t" => Binding::Local,
                _ => Binding::Weak,
            },
            ..Symbol::default()
        }
    }
}

/// The lines that hold `word` anywhere.
fn lines_with<'a>(text: &'a [u8], word: &'a [u8]) -> impl Iterator<Item = Line<'a>> {
    let (finder, mut from) = (memmem::Finder::new(word), 0);
    let next = move || {
        let line = line_around(text, from + finder.find(text.get(from..)?)?);
        from = line.end + 1;
        Some(&text[line])
    };
    std::iter::from_fn(next).filter_map(Line::read)
}

fn address_of(text: &[u8], name: &str) -> Option<u64> {
    Some(lines_with(text, name.as_bytes()).find(|line| line.name() == name.as_bytes())?.start)
}

/// Lines of code in order of address, each with its ending. They are searched as they are, since
/// a table of them all would be half a report's work.
#[derive(Clone, Copy)]
struct Sorted<'a>(&'a [u8]);

impl<'a> Sorted<'a> {
    /// The lines whose addresses pass a test that only the lowest ones do, and the others.
    fn partition(self, is_low: impl Fn(u64) -> bool) -> (Self, Self) {
        let (mut low, mut high) = (0, self.0.len());
        while low < high {
            let line = line_around(self.0, low.midpoint(high));
            match Line::read(&self.0[line.clone()]).is_some_and(|line| is_low(line.start)) {
                true => low = self.0.len().min(line.end + 1),
                false => high = line.start,
            }
        }
        (Self(&self.0[..low]), Self(&self.0[low..]))
    }

    fn lines(self) -> impl Iterator<Item = Line<'a>> {
        lines(self.0).filter_map(Line::read)
    }

    /// The last symbol that starts at or before `address`, and the next, which gives it its size.
    fn neighbours(self, address: u64) -> [Option<Line<'a>>; 2] {
        let (before, after) = self.partition(|start| start <= address);
        let last = before.0.len().checked_sub(1).map(|end| &before.0[line_around(before.0, end)]);
        [last.and_then(Line::read), after.lines().next()]
    }

    /// Those around each address, with their aliases and the functions of any `.cold` parts.
    fn symbols_around(self, addresses: impl Iterator<Item = u64>) -> Vec<Symbol> {
        let around = |address| self.neighbours(address).into_iter().flatten().map(|it| it.start);
        let symbols_at = |starts: &BTreeSet<u64>| -> Vec<Symbol> {
            let aliases = starts.iter().flat_map(|&start| {
                let (_, onwards) = self.partition(|other| other < start);
                onwards.lines().take_while(move |line| line.start == start)
            });
            aliases.map(|line| line.symbol()).collect()
        };
        let mut starts: BTreeSet<u64> = addresses.flat_map(around).collect();
        let symbols = symbols_at(&starts);
        let parents: BTreeSet<&[u8]> = (symbols.iter())
            .filter_map(|symbol| Some(symbol.name.rsplit_once(".cold")?.0.as_bytes()))
            .collect();
        /// Up to this many, searching for each name is quicker than reading every line.
        const FEW: usize = 16;
        let lines: Vec<Line> = match parents.len() {
            0 => return symbols,
            1..=FEW => parents.iter().flat_map(|name| lines_with(self.0, name)).collect(),
            _ => self.lines().collect(),
        };
        let parents = lines.iter().filter(|line| parents.contains(line.name()));
        starts.extend(parents.flat_map(|line| around(line.start)));
        symbols_at(&starts)
    }
}

/// The code that a kallsyms file lists.
pub struct Kallsyms {
    /// The kernel's own lines, an empty one, and those of its modules.
    text: Bytes,
    /// Where the empty line is.
    divide: usize,
    /// What to add to its addresses, since each boot puts the kernel somewhere else.
    pub shift: u64,
}

impl Default for Kallsyms {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl Kallsyms {
    pub(super) fn new(listing: &[u8]) -> Self {
        let code = lines(listing).filter_map(|line| Some((Line::of_code(line)?.start, line)));
        let mut code: Vec<_> = code.collect();
        code.sort_by_key(|&(start, line)| (line.ends_with(b"]"), start));
        let own = code.partition_point(|(_, line)| !line.ends_with(b"]"));
        let mut text = Vec::with_capacity(listing.len() + 2);
        for &(_, line) in code[..own].iter().chain([&(0, &[][..])]).chain(&code[own..]) {
            text.extend_from_slice(line);
            text.push(b'\n');
        }
        Self::from_sorted(Box::new(text))
    }

    pub(super) fn from_sorted(text: Bytes) -> Self {
        let divide = memmem::find((*text).as_ref(), b"\n\n").map_or(0, |end| end + 1);
        Self { text, divide, shift: 0 }
    }

    /// For the boot in which the symbol `anchor` was at `address`. 0 means that the kernel hid it.
    pub fn anchored(listing: &[u8], anchor: &str, address: u64) -> Option<Self> {
        Self::new(listing).moved(address_of(listing, anchor)?, address)
    }

    /// The same for a listing that has been read.
    pub fn with_anchor(self, anchor: &str, address: u64) -> Option<Self> {
        let listed = address_of(self.core().0, anchor)?;
        self.moved(listed, address)
    }

    fn moved(self, from: u64, to: u64) -> Option<Self> {
        (to != 0).then(|| Self { shift: to.wrapping_sub(from), ..self })
    }

    pub(super) fn text(&self) -> &[u8] {
        (*self.text).as_ref()
    }

    fn core(&self) -> Sorted<'_> {
        Sorted(&self.text()[..self.divide])
    }

    fn modules(&self) -> Sorted<'_> {
        Sorted(self.text().get(self.divide + 1..).unwrap_or_default())
    }

    /// Where a symbol of the kernel's own code is.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(address_of(self.core().0, name)?.wrapping_add(self.shift))
    }

    /// Only the symbols that name `addresses`, to which the kernel has added `bias`.
    pub fn of_core(&self, addresses: &[ModuleAddress], bias: u64) -> Vec<Symbol> {
        let shift = self.shift.wrapping_sub(bias);
        let listed = addresses.iter().map(|address| address.0.wrapping_sub(shift));
        self.core().symbols_around(listed).into_iter().map(|it| it.moved(shift)).collect()
    }

    /// All the functions of a module, or without one of the kernel itself.
    pub fn symbols_of(&self, module: Option<&str>) -> Vec<Symbol> {
        let Some(name) = module else {
            return self.core().lines().map(|line| line.symbol().moved(self.shift)).collect();
        };
        // Another boot had its modules elsewhere.
        let name = format!("[{name}]");
        let lines = lines_with(self.modules().0, name.as_bytes()).filter(|_| self.shift == 0);
        lines.filter(|line| line.module() == name.as_bytes()).map(|line| line.symbol()).collect()
    }

    /// The lines of one module, which take far less memory than all.
    pub fn only_module(&self, name: &str) -> Self {
        let ending = format!("[{name}]");
        let own = lines(self.modules().0).filter(|line| line.ends_with(ending.as_bytes()));
        Self { shift: self.shift, ..Self::new(&Vec::from_iter(own).join(&b'\n')) }
    }

    /// The symbols that may name an address in the kernel or in any of its modules.
    pub fn around(&self, address: ModuleAddress) -> Vec<Symbol> {
        let around = |part: Sorted| part.symbols_around([address.0].into_iter());
        [self.core(), self.modules()].into_iter().flat_map(around).collect()
    }

    /// The code that the kernel has made, in order of address, each with whether it is BPF.
    pub fn generated(&self) -> Vec<(Symbol, bool)> {
        let lines = self.modules().lines().map(|line| (line.module() == b"[bpf]", line));
        let made =
            lines.filter(|(is_bpf, line)| *is_bpf || line.module().starts_with(b"[__builtin__"));
        made.map(|(is_bpf, line)| (line.symbol(), is_bpf)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::SymbolTable;

    #[test]
    fn an_excerpt_names_an_address_as_the_whole_list_does() {
        let text = "10 T _text\n10 t alias\n18 t __pfx_f\n20 T f\n28 D data\n\n48 T last\r\n30 t g\n38 t h\n40 t f.cold";
        let whole = SymbolTable::new(parse(text));
        let listing = Kallsyms::new(text.as_bytes());
        for address in (0..0x50).map(ModuleAddress) {
            let excerpt = SymbolTable::new(listing.of_core(&[address], 0));
            assert_eq!(excerpt.find(address), whole.find(address), "{address:?}");
        }
    }

    #[test]
    fn a_module_can_be_kept_without_the_rest() {
        let whole = Kallsyms::new(b"10 T core\n30 t g\t[snd]\n20 t f\t[snd]\n40 t h\t[usb_snd]\n");
        let part = whole.only_module("snd");
        assert_eq!(part.text(), b"\n20 t f\t[snd]\n30 t g\t[snd]\n");
        assert_eq!(part.symbols_of(Some("snd")), whole.symbols_of(Some("snd")));
    }

    #[test]
    fn many_cold_parts_find_their_functions() {
        let pair = |n| format!("{:x} t f{n}\n{:x} t f{n}.cold\n", 0x100 + 8 * n, 0x1000 + 8 * n);
        let listing = Kallsyms::new((0..40).map(pair).collect::<String>().as_bytes());
        let parts: Vec<_> = (0..40).map(|n| ModuleAddress(0x1000 + 8 * n)).collect();
        let excerpt = SymbolTable::new(listing.of_core(&parts, 0));
        for (n, &part) in parts.iter().enumerate() {
            assert_eq!(excerpt.find(part).unwrap().name, format!("f{n}"));
        }
    }
}

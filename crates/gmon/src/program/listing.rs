//! The output of `nm` as a source of symbols: in any order, with or without `-S` and `-C`.

use std::ops::Range;

use anyhow::{Result, ensure};
use arcprof_profile::{ModuleAddress, SymbolQuality};
use arcprof_symbols::table::{Binding, Symbol, SymbolKind};
use rustc_hash::FxHashSet;

use super::code::Code;
use super::formats::{drop_underscore, without_weak_mark};

/// How far the last function may reach when nothing marks the end of the code.
const LAST_FUNCTION_SIZE: u64 = 1 << 16;
/// The same for `_fini`, which ends an ELF file's code and is a few instructions long.
const FINI_SIZE: u64 = 32;

/// In a file's path. Trying every colon of a long line would take quadratic time.
const MOST_COLONS: usize = 8;

pub struct Listing {
    pub symbols: Vec<Symbol>,
    pub text: Range<ModuleAddress>,
    pub has_underscores: bool,
}

struct Line<'a> {
    address: u64,
    size: u64,
    letter: char,
    name: &'a str,
}

/// `nm -A` puts the file's path and a colon first.
fn line(text: &str) -> Option<Line<'_>> {
    bare_line(text).or_else(|| {
        text.match_indices(':').take(MOST_COLONS).find_map(|(at, _)| bare_line(&text[at + 1..]))
    })
}

fn bare_line(text: &str) -> Option<Line<'_>> {
    let mut rest = text;
    let mut word = || {
        let word;
        (word, rest) = rest.trim_start().split_once([' ', '\t'])?;
        Some(word)
    };
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let address = hex(word()?)?;
    let (size, letter) = match word()? {
        letter if letter.len() == 1 => (0, letter),
        size => (hex(size)?, word().filter(|letter| letter.len() == 1)?),
    };
    // `nm -l` and kallsyms add a field after a tab.
    let name = rest.trim_start().split('\t').next()?.trim_end();
    (!name.is_empty()).then_some(Line { address, size, letter: letter.chars().next()?, name })
}

fn symbol(line: &Line, descriptors: &FxHashSet<&str>) -> Option<Symbol> {
    let (binding, kind) = match line.letter {
        'T' => (Binding::Global, SymbolKind::Function),
        't' => (Binding::Local, SymbolKind::Function),
        'W' | 'w' => (Binding::Weak, SymbolKind::Function),
        'i' if !line.name.starts_with('.') => (Binding::Global, SymbolKind::Indirect),
        _ => return None,
    };
    // On PowerPC64, `nm --synthetic` lists the code of the descriptor `f` as `.f`.
    let entry = line.name.strip_prefix('.').filter(|name| descriptors.contains(name));
    let name = without_weak_mark(entry.unwrap_or(line.name));
    let is_marker = binding == Binding::Local && name.starts_with(['.', '$']);
    let start = ModuleAddress(line.address);
    let symbol =
        Symbol { name: name.into(), start, size: line.size, binding, kind, ..Symbol::default() };
    (!is_marker).then_some(symbol)
}

pub fn parse(text: &str) -> Result<Listing> {
    let lines: Vec<Line> = text.trim_start_matches('\u{feff}').lines().filter_map(line).collect();
    let data = || lines.iter().filter(|line| "BbDdRr".contains(line.letter));
    let descriptors = data().map(|line| line.name).collect();
    let mut symbols: Vec<_> = lines.iter().filter_map(|line| symbol(line, &descriptors)).collect();
    ensure!(
        !symbols.is_empty(),
        "no line of it names a function, as `0000000000001139 T main` does; make it with \
         `nm PROGRAM`, from a program that is not stripped"
    );

    let address_of =
        |name: &str| lines.iter().find(|line| line.name == name).map(|line| line.address);
    let has_underscores = address_of("main").is_none()
        && ["_main", "_WinMain@16", "_DllMainCRTStartup@12"]
            .map(address_of)
            .iter()
            .any(Option::is_some);
    let strong = || symbols.iter().filter(|symbol| symbol.binding != Binding::Weak);
    let last = strong().max_by_key(|symbol| symbol.start).unwrap_or(&symbols[0]);
    let end = if last.name == "_fini" {
        last.start.0.saturating_add(FINI_SIZE)
    } else {
        let data = data().map(|line| line.address).chain(address_of("data_start"));
        let next_data = data.filter(|&address| address > last.start.0).min();
        let reach = symbols.iter().map(|symbol| symbol.end().0).max().unwrap_or(0);
        let marked = ["etext", "_etext", "__etext"].into_iter().find_map(address_of);
        marked.or(next_data).unwrap_or(reach.saturating_add(LAST_FUNCTION_SIZE))
    };
    let start = symbols.iter().map(|symbol| symbol.start).min().unwrap_or_default();
    for symbol in &mut symbols {
        symbol.limit = ModuleAddress(end);
        if has_underscores {
            drop_underscore(symbol);
        }
    }
    Ok(Listing { symbols, text: start..ModuleAddress(end), has_underscores })
}

impl Listing {
    /// Whether it lists this binary, perhaps in part or under other names.
    pub fn describes(&self, code: Code) -> bool {
        let starts = || self.symbols.iter().map(|symbol| symbol.start);
        if code.module.symbols < SymbolQuality::Functions {
            let ends_alike =
                code.facts.ends.iter().any(|end| end.abs_diff(self.text.end.0) <= FINI_SIZE);
            return ends_alike
                && code.binary.is_some_and(|binary| starts().any(|start| start == binary.entry()));
        }
        let known = |start: &ModuleAddress| {
            code.table.symbols().binary_search_by_key(start, |symbol| symbol.start).is_ok()
        };
        let in_code = || starts().filter(|start| self.text.contains(start));
        in_code().filter(known).count() * 4 > in_code().count() * 3
    }

    /// Where the image may start: at 0, or on the boundary that linkers choose for a fixed address.
    pub fn starts(&self) -> Vec<u64> {
        vec![0, self.text.start.0 & !0x3f_ffff, self.text.start.0 & !0x7fff]
    }
}

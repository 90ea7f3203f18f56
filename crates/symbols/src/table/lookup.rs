//! Finds symbols by address and by name.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use arcprof_profile::ModuleAddress;
use rustc_hash::FxHashMap;

use super::directory::Directory;
use super::symbol::{Binding, Symbol};

#[derive(Default)]
pub struct SymbolTable {
    /// By address, and at one address the preferred name first.
    symbols: Vec<Symbol>,
    /// Disjoint and in order, each with the index of the symbol that owns it.
    owners: Vec<(Range<ModuleAddress>, usize)>,
    symbol_directory: Directory,
    owner_directory: Directory,
    by_name: OnceLock<FxHashMap<String, Vec<usize>>>,
}

impl SymbolTable {
    pub fn new(mut symbols: Vec<Symbol>) -> Self {
        symbols.sort_by_cached_key(|symbol| symbol.start);
        for aliases in symbols.chunk_by_mut(|a, b| a.start == b.start) {
            aliases.sort_by(|a, b| a.rank().cmp(&b.rank()));
        }
        symbols.dedup_by(|a, b| a.start == b.start && a.name == b.name);
        let owners = share_out(&mut symbols);
        let mut table = Self {
            symbol_directory: Directory::new(&symbols, |symbol| symbol.start.0),
            owner_directory: Directory::new(&owners, |(range, _)| range.start.0),
            symbols,
            owners,
            by_name: OnceLock::new(),
        };
        table.join_cold_parts();
        table
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The function that `address` is in; for a `.cold` part, the function that it came from.
    pub fn find(&self, address: ModuleAddress) -> Option<&Symbol> {
        Some(&self.symbols[self.position_of(address)?])
    }

    /// Where among [`Self::symbols`] the answer of [`Self::find`] is.
    pub fn position_of(&self, address: ModuleAddress) -> Option<usize> {
        let (range, owner) = &self.owners[self.owners_up_to(address).checked_sub(1)?];
        range.contains(&address).then_some(*owner)
    }

    /// Reads what looking up `address` will, without waiting on it, so that the cache misses of
    /// many such calls overlap. Returns the position of some symbol close by.
    #[inline]
    pub fn prefetch(&self, address: u64) -> Option<usize> {
        let near = self.owner_directory.around(address);
        let owner = |position| self.owners.get(position).map(|&(_, owner)| owner);
        std::hint::black_box([near.start.saturating_sub(1), near.end].map(owner))[0]
    }

    fn owners_up_to(&self, address: ModuleAddress) -> usize {
        let near = self.owner_directory.around(address.0);
        near.start + self.owners[near].partition_point(|(range, _)| range.start <= address)
    }

    /// How many of [`Self::symbols`] start at or before `address`.
    pub fn symbols_up_to(&self, address: ModuleAddress) -> usize {
        let near = self.symbol_directory.around(address.0);
        near.start + self.symbols[near].partition_point(|symbol| symbol.start <= address)
    }

    /// The parts of `range` that lie in functions, in order.
    pub fn parts_of(
        &self,
        range: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, &Symbol)> + Clone {
        let first = self.owners_up_to(ModuleAddress(range.start)).saturating_sub(1);
        let near =
            self.owners[first..].iter().take_while(move |(part, _)| part.start.0 < range.end);
        near.map(move |(part, owner)| {
            (part.start.0.max(range.start)..part.end.0.min(range.end), &self.symbols[*owner])
        })
        .filter(|(part, _)| !part.is_empty())
    }

    /// The symbols that start at `address`, the preferred name first.
    pub fn starting_at(&self, address: ModuleAddress) -> &[Symbol] {
        let near = &self.symbols[self.symbol_directory.around(address.0)];
        let from = &near[near.partition_point(|symbol| symbol.start < address)..];
        &from[..from.partition_point(|symbol| symbol.start == address)]
    }

    /// The code that `find` gives to the function at `start`, in order of address.
    pub fn ranges_of(&self, start: ModuleAddress) -> impl Iterator<Item = Range<ModuleAddress>> {
        let owned =
            self.owners.iter().filter(move |(_, owner)| self.symbols[*owner].start == start);
        owned.map(|(range, _)| range.clone())
    }

    /// Every symbol with this mangled name, aliases included.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Symbol> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for (index, symbol) in self.symbols.iter().enumerate() {
                by_name.entry(symbol.name.clone()).or_default().push(index);
            }
            by_name
        });
        by_name.get(name).into_iter().flatten().map(|&index| &self.symbols[index])
    }

    fn join_cold_parts(&mut self) {
        let symbols = &self.symbols;
        let mut functions: FxHashMap<&str, Vec<usize>> =
            symbols.iter().filter_map(Symbol::part_of).map(|name| (name, Vec::new())).collect();
        if functions.is_empty() {
            return;
        }
        for (index, symbol) in symbols.iter().enumerate().filter(|(_, symbol)| symbol.size > 0) {
            if let Some(candidates) = functions.get_mut(symbol.name.as_str()) {
                candidates.push(index);
            }
        }
        for (_, owner) in &mut self.owners {
            let part = &symbols[*owner];
            let Some(name) = part.part_of() else { continue };
            // A static of the same source file comes before a global of that name.
            let nearest =
                functions[name].iter().map(|&index| &symbols[index]).max_by_key(|function| {
                    let is_local = function.binding == Binding::Local;
                    (is_local && function.unit == part.unit, Reverse(is_local))
                });
            if let Some(function) = nearest {
                *owner = symbols.partition_point(|symbol| symbol.start < function.start);
            }
        }
    }
}

/// Gives each address one owner. A sized symbol keeps the labels inside it but yields to a sized
/// one; a symbol without a size reaches the next symbol or the end of its section.
fn share_out(symbols: &mut [Symbol]) -> Vec<(Range<ModuleAddress>, usize)> {
    let mut firsts: Vec<usize> = (0..symbols.len()).collect();
    firsts.dedup_by_key(|index| symbols[*index].start);
    let mut owners = Vec::with_capacity(firsts.len());
    let mut enclosing: Vec<usize> = Vec::new();
    for (position, &index) in firsts.iter().enumerate() {
        let next =
            firsts.get(position + 1).map_or(ModuleAddress(u64::MAX), |&next| symbols[next].start);
        let mut cursor = symbols[index].start;
        enclosing.retain(|&outer| symbols[outer].end() > cursor);
        let symbol = &mut symbols[index];
        if symbol.size == 0 && enclosing.is_empty() {
            symbol.size = next.min(symbol.limit).0.saturating_sub(cursor.0);
        }
        enclosing.push(index);
        while let Some(&owner) = enclosing.last().filter(|_| cursor < next) {
            let end = symbols[owner].end().min(next);
            if cursor < end {
                owners.push((cursor..end, owner));
                cursor = end;
            }
            if cursor < next {
                enclosing.pop();
            }
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn symbol(name: &str, start: u64, size: u64) -> Symbol {
        Symbol {
            name: name.into(),
            start: ModuleAddress(start),
            size,
            limit: ModuleAddress(100),
            ..Symbol::default()
        }
    }

    fn owners<const N: usize>(symbols: Vec<Symbol>, addresses: [u64; N]) -> [String; N] {
        let table = SymbolTable::new(symbols);
        addresses.map(|address| {
            table
                .find(ModuleAddress(address))
                .map_or("-".into(), |found| format!("{}@{}", found.name, found.start.0))
        })
    }

    #[test]
    fn a_symbol_without_a_size_reaches_the_next_or_its_sections_end() {
        let symbols = vec![symbol("bare", 10, 0), symbol("sized", 20, 5), symbol("last", 90, 0)];
        assert_eq!(
            owners(symbols, [9, 10, 19, 24, 25, 99, 100]),
            ["-", "bare@10", "bare@10", "sized@20", "-", "last@90", "-"]
        );
    }

    #[test]
    fn a_function_keeps_its_labels_and_yields_to_functions() {
        let symbols = vec![symbol("outer", 0, 50), symbol("label", 10, 0), symbol("inner", 20, 10)];
        assert_eq!(owners(symbols, [10, 20, 30, 50]), ["outer@0", "inner@20", "outer@0", "-"]);
    }

    /// The rules, spelled out slowly. No two symbols start at one address.
    fn expected_owner(symbols: &[Symbol], address: ModuleAddress) -> Option<&Symbol> {
        let sized_at = |at| symbols.iter().rfind(|it| it.start <= at && at < it.end());
        sized_at(address).or_else(|| {
            let nearest = symbols.iter().rfind(|symbol| symbol.start <= address)?;
            let is_free = nearest.size == 0 && sized_at(nearest.start).is_none();
            (is_free && address < nearest.limit).then_some(nearest)
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_table_follows_the_rules(
            sizes in prop::collection::btree_map(0..110u64, prop_oneof![Just(0), 1..40u64], 0..14),
        ) {
            let symbols: Vec<_> = sizes.iter().map(|(&start, &size)| symbol("f", start, size)).collect();
            let table = SymbolTable::new(symbols.iter().rev().cloned().collect());
            for address in (0..160).map(ModuleAddress) {
                let expected = expected_owner(&symbols, address).map(|owner| owner.start);
                prop_assert_eq!(table.find(address).map(|owner| owner.start), expected);
                let holds = |start: &ModuleAddress| table.ranges_of(*start).any(|it| it.contains(&address));
                let holders: Vec<_> = symbols.iter().map(|symbol| symbol.start).filter(holds).collect();
                prop_assert_eq!(holders, expected.as_slice());
            }
        }
    }

    #[test]
    fn the_public_alias_is_preferred() {
        let weak = Symbol { binding: Binding::Weak, ..symbol("write", 0, 9) };
        let local = Symbol { binding: Binding::Local, ..symbol("w", 0, 9) };
        assert_eq!(owners(vec![symbol("__write", 0, 9), local, weak], [3]), ["write@0"]);
    }

    #[test]
    fn a_cold_part_joins_the_static_of_its_own_file() {
        let local =
            |name, start, unit| Symbol { binding: Binding::Local, unit, ..symbol(name, start, 10) };
        let symbols = vec![
            local("f.cold", 0, 2),
            local("f.cold", 10, 3),
            local("f", 20, 1),
            local("f", 30, 2),
            symbol("f", 40, 10),
        ];
        assert_eq!(owners(symbols, [5, 15]), ["f@30", "f@40"]);
    }
}

//! Turns the addresses of one module's files into locations.

use std::hint::black_box;

use arcprof_profile::*;
use arcprof_symbols::{Locator, ModuleSymbols};

/// How many rows are fetched from memory together.
pub const BATCH: usize = 128;

/// How finely locations tell places apart. Each step finer takes much more time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// One location for each function.
    Functions,
    /// One for each address.
    Addresses,
    /// With source lines and inlined functions. Only here are arcs in order of address, so that the
    /// order of the files leaves no trace; otherwise they keep it, since gprof breaks ties by it.
    Lines,
}

pub struct Namer {
    locator: Locator,
    /// The module, if it has no symbols at all.
    nameless: Option<ModuleId>,
    detail: Detail,
    /// For each symbol, the location at its start.
    entries: Vec<Option<LocationId>>,
}

impl Namer {
    pub fn new(
        symbols: ModuleSymbols,
        is_known: bool,
        detail: Detail,
        builder: &mut ProfileBuilder,
    ) -> Self {
        let nameless = (!is_known).then(|| builder.module(symbols.module.clone()));
        let entries = vec![None; symbols.table.symbols().len()];
        Self { locator: Locator::new(symbols, builder), nameless, detail, entries }
    }

    pub fn into_symbols(self) -> ModuleSymbols {
        self.locator.symbols
    }

    pub fn locate(&mut self, builder: &mut ProfileBuilder, address: u64) -> LocationId {
        match self.detail {
            Detail::Functions => self.locate_entry(builder, address),
            _ => self.locate_exactly(builder, ModuleAddress(address)),
        }
    }

    /// The start of the function that holds `address`, or the address itself if none does.
    pub fn locate_entry(&mut self, builder: &mut ProfileBuilder, address: u64) -> LocationId {
        match self.locator.symbols.table.position_of(ModuleAddress(address)) {
            Some(symbol) => self.entry_of(builder, symbol),
            None => self.locate_exactly(builder, ModuleAddress(address)),
        }
    }

    /// Reads what locating these addresses will, in a loop so short that the cache misses overlap.
    pub fn prefetch(&self, addresses: impl Iterator<Item = u64>) {
        for address in addresses {
            black_box(self.locator.symbols.table.prefetch(address).map(|near| self.entries[near]));
        }
    }

    /// Names functions ahead of use in ascending order, since a large symbol table does not fit the cache.
    pub fn locate_entries(
        &mut self,
        builder: &mut ProfileBuilder,
        addresses: impl Iterator<Item = u64>,
    ) {
        let mut is_wanted = vec![false; self.entries.len()];
        let table = &self.locator.symbols.table;
        let symbols = addresses.filter_map(|address| table.position_of(ModuleAddress(address)));
        symbols.for_each(|symbol| is_wanted[symbol] = true);
        let wanted: Vec<_> = (0..is_wanted.len()).filter(|&symbol| is_wanted[symbol]).collect();
        for batch in wanted.chunks(BATCH) {
            let symbols = self.locator.symbols.table.symbols();
            batch.iter().for_each(|&symbol| _ = black_box(symbols[symbol].name.bytes().next()));
            batch.iter().for_each(|&symbol| _ = self.entry_of(builder, symbol));
        }
    }

    fn entry_of(&mut self, builder: &mut ProfileBuilder, symbol: usize) -> LocationId {
        let location = self.entries[symbol].unwrap_or_else(|| {
            let address = self.locator.symbols.table.symbols()[symbol].start;
            if self.detail != Detail::Functions || self.nameless.is_some() {
                return self.locate_exactly(builder, address);
            }
            // There are no lines to look up, and `entries` remembers the result.
            let function = self.locator.function(builder, address);
            let frame = Frame { function, source: SourceLine::default() };
            builder.location(Location { address, frame, inlined: Vec::new() })
        });
        *self.entries[symbol].insert(location)
    }

    fn locate_exactly(&mut self, builder: &mut ProfileBuilder, start: ModuleAddress) -> LocationId {
        if self.nameless.is_none() {
            return self.locator.locate(builder, start);
        }
        // Nothing says where a function ends, so each address stands alone.
        let (name, kind) = (format!("[{:#x}]", start.0), FunctionKind::Unnamed);
        let function = Function { module: self.nameless, name, start, kind, ..Function::default() };
        builder.bare_location(function, start)
    }
}

//! Turns the addresses of one module's files into locations.

use arcprof_profile::*;
use arcprof_symbols::{Locator, ModuleSymbols};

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
        for symbol in (0..is_wanted.len()).filter(|&symbol| is_wanted[symbol]) {
            self.entry_of(builder, symbol);
        }
    }

    fn entry_of(&mut self, builder: &mut ProfileBuilder, symbol: usize) -> LocationId {
        let location = self.entries[symbol].unwrap_or_else(|| {
            self.locate_exactly(builder, self.locator.symbols.table.symbols()[symbol].start)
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

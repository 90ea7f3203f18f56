//! A file of code, with its symbols and what is counted in it.

use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};

use super::selection::Selection;

pub struct CodeFile {
    pub binary: Arc<Binary>,
    symbols: Option<ModuleSymbols>,
    /// The thread that has the symbols meanwhile.
    indexing: Option<JoinHandle<ModuleSymbols>>,
    pub selection: Option<Rc<Selection>>,
}

impl CodeFile {
    pub fn new(binary: Arc<Binary>) -> Self {
        Self { binary, symbols: None, indexing: None, selection: None }
    }

    pub fn symbols(&mut self) -> &ModuleSymbols {
        let symbols = self.take_symbols();
        self.symbols.insert(symbols)
    }

    pub fn take_symbols(&mut self) -> ModuleSymbols {
        let load = || ModuleSymbols::load(self.binary.clone(), &DebugSearch::default());
        let indexed = || self.indexing.take()?.join().ok();
        self.symbols.take().or_else(indexed).unwrap_or_else(load)
    }

    /// Decompresses and indexes the debug information while the program runs.
    pub fn start_indexing(&mut self) {
        let Some(symbols) = self.symbols.take_if(|symbols| symbols.debug.is_some()) else { return };
        let start = self.binary.text().start;
        let index = move || {
            symbols.prepare([start]);
            symbols
        };
        self.indexing = std::thread::Builder::new().spawn(index).ok();
    }
}

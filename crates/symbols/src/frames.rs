//! The lines and inlined calls at an address, from DWARF or else from Go's own table.

use arcprof_profile::ModuleAddress;

use crate::dwarf::{Declaration, SourceFrame};
use crate::table::Symbol;
use crate::{ModuleSymbols, Wanted};

/// Stands for the unit in the key of a Go frame. DWARF has fewer units.
const GO_UNIT: usize = usize::MAX;

impl ModuleSymbols {
    /// That of the function at `start`, if it is wanted. One without a place of its own, as in
    /// assembly, gets that of its first line.
    pub(crate) fn declaration(&self, symbol: Option<&Symbol>, start: ModuleAddress) -> Declaration {
        let debug = self.debug_for_function(symbol);
        if debug.is_none() && self.debug.is_some() {
            return Declaration::default();
        }
        let declared = debug.and_then(|debug| debug.declaration(start));
        declared.filter(|declaration| declaration.file.is_some()).unwrap_or_else(|| {
            let mut declaration = Declaration::default();
            self.frames(start, |frame| {
                declaration = (frame.declaration)();
                if declaration.file.is_none() {
                    (declaration.file, declaration.line) =
                        (frame.file.map(str::to_owned), frame.line);
                }
            });
            declaration
        })
    }

    pub(crate) fn wanted_frames(&self, address: ModuleAddress, visit: impl FnMut(SourceFrame)) {
        if self.wanted == Wanted::Lines {
            self.frames(address, visit);
        }
    }

    /// Visits the frames at `address`, innermost first.
    pub fn frames(&self, address: ModuleAddress, mut visit: impl FnMut(SourceFrame)) {
        let mut is_described = false;
        if let Some(debug) = &self.debug {
            debug.frames(address, |frame| {
                is_described = true;
                visit(frame);
            });
        }
        let (false, Some(go), Some(binary)) = (is_described, &self.go, &self.binary) else {
            return;
        };
        for frame in go.frames(binary, address) {
            visit(SourceFrame {
                file: frame.file.as_deref(),
                line: frame.line,
                is_inlined: frame.inlined.is_some(),
                key: frame.inlined.map(|callee| (GO_UNIT, callee as usize)),
                declaration: &|| Declaration {
                    name: frame.name.as_deref().map(str::to_owned),
                    source_name: None,
                    file: frame.file.as_deref().map(str::to_owned),
                    line: frame.declared_line,
                },
            });
        }
    }
}

//! The lines and inlined calls at an address, from DWARF or else from Go's own table.

use arcprof_profile::ModuleAddress;

use crate::ModuleSymbols;
use crate::dwarf::{Declaration, SourceFrame};

/// Stands for the unit in the key of a Go frame. DWARF has fewer units.
const GO_UNIT: usize = usize::MAX;

impl ModuleSymbols {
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
